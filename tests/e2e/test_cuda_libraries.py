"""Which of NVIDIA's libraries are found. Copies of the CPU double stand for other releases."""

import re
import shutil
from pathlib import Path

import pytest
from harness import run

DRIVER = ["libcuda.so.1", "libnvidia-ml.so.1"]


@pytest.fixture
def place(double):
    """Fills a folder, and returns its path."""

    def place(folder, *names):
        folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            source = re.sub(r"cudart\.so\..*", "cudart.so.13", name)
            shutil.copy(Path(double.env["LD_LIBRARY_PATH"], source), folder / name)
        return folder

    return place


@pytest.fixture
def found(muster):
    """The file that `muster --version` names for a library."""

    def found(library, env):
        text = run(muster, "--version", env=env).stdout
        return Path(re.search(rf"^{library}: .*\((.*)\)$", text, re.MULTILINE)[1])

    return found


def test_the_users_order_beats_a_newer_release(place, found):
    old, new = place("old/lib64", "libcudart.so.12"), place("new", "libcudart.so.13")
    assert found("CUDA runtime", {"LD_LIBRARY_PATH": f"{old}:{new}"}).parent == old
    assert found("CUDA runtime", {"LD_LIBRARY_PATH": f"{new}:{old}"}).parent == new
    wheel = place("venv/lib/python3.12/site-packages/nvidia/cu13/lib", "libcudart.so.13")
    env = {"CUDA_HOME": old.parent, "VIRTUAL_ENV": wheel.parents[5]}
    assert found("CUDA runtime", env).parent == old
    assert found("CUDA runtime", env | {"CUDA_HOME": None}).parent == wheel


def test_what_is_too_new_for_the_driver_is_passed_over(muster, double, place, found):
    new = place("new", "libcudart.so.13", "libnccl.so.2", *DRIVER)
    old = place("old", "libcudart.so.12", "libnccl.so.2")
    env = double.env | {"LD_LIBRARY_PATH": f"{new}:{old}", "DOUBLE_DRIVER_VERSION": 12040}
    assert found("CUDA runtime", env).parent == old
    assert found("NCCL", env).parent == old
    assert "using GPUs" in run(muster, "check", "--nproc-per-node=2", env=env).stdout


@pytest.mark.parametrize(
    "env, reason",
    [
        ({"DOUBLE_CUDA_ERROR": 802}, "system not yet initialized"),
        ({"DOUBLE_DRIVER_VERSION": 10020}, "runtime that the driver supports, which is 10.2"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--nproc-per-node=1"]])
def test_the_check_fails_where_cuda_cannot_use_the_gpus(muster, double, env, reason, flags):
    check = run(muster, "check", *flags, env=double.env | {"DOUBLE_GPUS": 2} | env, status=1)
    assert reason in check.stderr
    assert "The driver shows GPUs, but CUDA cannot use them" in check.stderr
    assert check.stdout == ""


def test_hidden_gpus_are_not_missed(muster, double):
    env = double.env | {"DOUBLE_CUDA_ERROR": 802, "CUDA_VISIBLE_DEVICES": ""}
    assert "using CPUs" in run(muster, "check", env=env).stdout


@pytest.mark.parametrize("hint", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH", "PYTHONPATH", "prefix"])
def test_the_check_finds_wheels_and_a_driver_off_the_linkers_path(prefix, double, place, hint):
    venv = Path("a [venv]").absolute()
    packages = venv / "lib/python3.12/site-packages"
    place(packages / "nvidia/cuda_runtime/lib", "libcudart.so.12")
    place(packages / "nvidia/nccl/lib", "libnccl.so.2")
    if hint == "prefix":
        shutil.copytree(prefix, venv, dirs_exist_ok=True)
        prefix = venv
    (venv / "bin").mkdir(exist_ok=True)
    (venv / "bin/python3").symlink_to("/bin/true")
    local = place("local/nvidia/lib64", *DRIVER).parents[1]
    run("mount", "--bind", local, "/usr/local")
    value = {"PATH": venv / "bin", "PYTHONPATH": packages}.get(hint, venv)
    env = double.env | {"LD_LIBRARY_PATH": None, "DOUBLE_GPUS": 3, hint: value}
    assert "on 3 ranks, using GPUs" in run(prefix / "bin/muster", "check", env=env).stdout
