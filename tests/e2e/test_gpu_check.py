"""The folder of `./dev gpu-check`, moved elsewhere and run against the CPU double."""

import re
import shutil
from pathlib import Path

import pytest
from harness import needs_system_libraries, run, sanitizer

CHECKOUT = Path(__file__).resolve().parents[2]
OPERATIONS = 9

pytestmark = sanitizer.skip("the folder is packed from the usual build")


def pack(folder, **options):
    script = 'die() { echo "$*" >&2; exit 1; }; source tools/gpu_check.sh; pack_gpu_check "$1"'
    return run("bash", "-euc", script, "-", folder, cwd=CHECKOUT, **options)


@pytest.fixture
def gpu_check(built, tmp_path):
    built("workers/conformance/conformance")
    pack(tmp_path / "made")
    return (tmp_path / "made").rename(tmp_path / "moved: here") / "run"


def test_one_gpu_with_the_libraries_of_wheels_and_the_folders_own_glibc(gpu_check, double):
    wheels = Path("venv/lib/python3.12/site-packages/nvidia").absolute()
    for file, wheel in [("libnccl.so.2", "nccl"), ("libcudart.so.13", "cu13")]:
        (wheels / wheel / "lib").mkdir(parents=True)
        shutil.copy(Path(double.env["LD_LIBRARY_PATH"], file), wheels / wheel / "lib")
    Path("driver").mkdir()
    shutil.copy(Path(double.env["LD_LIBRARY_PATH"], "libcuda.so.1"), "driver")
    env = double.env | {
        "LD_LIBRARY_PATH": Path("driver").absolute(),
        "VIRTUAL_ENV": Path("venv").absolute(),
        "DOUBLE_GPUS": 1,
    }

    output = run(gpu_check, "--quick", "--ranks", 1, "--own-runtime", env=env, timeout=110).stdout

    assert f"NCCL 2.28.9: {wheels}/nccl/lib/libnccl.so.2\n" in output
    assert "Runs on this folder's glibc" in output
    assert re.findall("^== (.*)", output, re.MULTILINE) == [
        "Conformance, 1 rank",
        "Several NCCL ids, 3 ranks sharing GPUs through NCCL_HOSTID",
        "muster check, 2 ranks sharing GPUs through NCCL_HOSTID",
        "A restart, 2 ranks sharing GPUs through NCCL_HOSTID",
        "An exit after a timeout, 2 ranks sharing GPUs through NCCL_HOSTID",
        "An exit amid calls, 2 ranks sharing GPUs through NCCL_HOSTID",
        "Bandwidth, 1 rank",
        "Bandwidth, 2 ranks sharing GPUs through NCCL_HOSTID",
    ]
    assert "All 40 checks passed on 2 ranks, using GPUs." in output
    assert "SKIPPED: PyTorch" in output
    table = output.split("==")[-1].splitlines()
    rows = [line.split() for line in table if re.match(r"\S+ +65536 ", line)]
    assert len(rows) == OPERATIONS
    for name, _, *numbers, unit, verdict in rows:
        ours, plain, _, algbw, busbw, extra = map(float, numbers)
        factor = 1 if name in ("all-reduce", "reduce", "broadcast", "send/receive") else 0.5
        assert algbw == pytest.approx(65.536 / ours, abs=0.002)
        assert busbw == pytest.approx(algbw * factor, abs=0.002)
        assert (extra, unit) == (pytest.approx(ours - plain, abs=0.2), "us")
        assert verdict == ("met" if extra < 5 else "MISSED") or extra == 5
    assert "the speeds mean nothing" in output
    assert output.endswith(
        "All that ran passed, on the CPU double, which says nothing about a GPU.\n"
    )


@needs_system_libraries
def test_the_folder_is_small(gpu_check):
    assert int(run("du", "-sm", gpu_check.parent).stdout.split()[0]) < 60


def test_a_step_that_fails_is_named(gpu_check, double):
    env = double.env | {"DOUBLE_GPUS": 2, "DOUBLE_FAIL": "ncclAllReduce:1"}
    output = run(gpu_check, "--quick", "--ranks", 2, env=env, status=1).stdout
    assert "\nFAILED: Conformance, 2 ranks\n" in output
    assert "All that ran passed" not in output


def test_the_pytorch_step_on_the_cpu(python, each_torch_python):
    script = CHECKOUT / "tools/gpu_check/torch_tensors.py"
    job = python.run(script, "cpu", ranks=2, python=each_torch_python)
    assert job.stdout.startswith("2 passed, with PyTorch")


def test_without_a_gpu_nothing_passes(gpu_check, double):
    check = run(gpu_check, env=double.env | {"CUDA_VISIBLE_DEVICES": ""}, status=1)
    assert "nothing was tested" in check.stderr
    assert "libcudart.so.13: no CUDA-capable device is detected" in check.stderr
    assert check.stdout == ""


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mine").touch()
    assert "is in use" in pack(tmp_path, status=1).stderr
    assert (tmp_path / "bin/mine").exists()
