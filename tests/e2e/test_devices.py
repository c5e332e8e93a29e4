"""Worker counts, GPU lists and CPU binding, on the double's GPUs."""

import os
from pathlib import Path

import pytest
from harness import run

TOPOLOGY = Path(__file__).parent / "data/two_sockets.xml"

SHOW_COUNT = "echo $LOCAL_WORLD_SIZE"
SHOW_GPUS = "echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES"
SHOW_CPUS = "echo $RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)"

needs_cpus_0_and_1 = pytest.mark.skipif(
    not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1"
)


@pytest.fixture
def launch(muster, double):
    """Runs a shell command in each worker, on a node with `gpus` GPUs."""

    def launch(flags, script, *, gpus, visible=None, cpus=None, status=0):
        env = double.env | {
            "DOUBLE_GPUS": gpus,
            "CUDA_VISIBLE_DEVICES": visible,
            "HWLOC_XMLFILE": TOPOLOGY,
        }
        confine = (lambda: os.sched_setaffinity(0, cpus)) if cpus else None
        command = [muster, "run", *flags.split(), "--no-python", "sh", "-c", script]
        return run(*command, env=env, status=status, preexec_fn=confine)

    return launch


def lines(job):
    return sorted(job.stdout.splitlines())


@pytest.mark.parametrize("word", ["gpu", "auto"])
def test_one_worker_per_visible_gpu(launch, word):
    for visible, count in [(None, 5), ("3,1", 2), ("0,2,-1,1", 2), ("GPU-a0000004", 1)]:
        job = launch(f"--nproc-per-node {word}", SHOW_COUNT, gpus=5, visible=visible)
        assert lines(job) == [str(count)] * count


@needs_cpus_0_and_1
@pytest.mark.parametrize(
    ("word", "gpus", "visible"), [("cpu", 5, None), ("auto", 0, None), ("auto", 5, "")]
)
def test_one_worker_per_usable_cpu(launch, word, gpus, visible):
    for cpus in [{1}, {0, 1}]:
        job = launch(f"--nproc-per-node {word}", SHOW_COUNT, gpus=gpus, visible=visible, cpus=cpus)
        assert lines(job) == [str(len(cpus))] * len(cpus)


def test_gpu_count_of_zero_is_refused(launch):
    job = launch("--nproc-per-node gpu", SHOW_COUNT, gpus=0, status=2)
    assert "GPU" in job.stderr
    assert job.stdout == ""


def test_gpu_list_passes_through_by_default(launch):
    job = launch("--nproc-per-node 2", SHOW_GPUS, gpus=6, visible="4,5")
    assert lines(job) == ["0 0 4,5", "1 1 4,5"]


@pytest.mark.parametrize(
    ("visible", "entries"),
    [(None, ["0", "1"]), ("5,4,3", ["5", "4"]), ("GPU-a0000002,GPU-a0000000", None)],
)
def test_virtual_local_rank_gives_each_worker_one_entry(launch, visible, entries):
    job = launch("--nproc-per-node 2 --virtual-local-rank", SHOW_GPUS, gpus=6, visible=visible)
    first, second = entries or visible.split(",")
    assert lines(job) == [f"0 0 {first}", f"1 0 {second}"]


def test_virtual_local_rank_needs_an_entry_for_each_worker(launch):
    flags = "--nproc-per-node 2 --virtual-local-rank"
    job = launch(flags, SHOW_GPUS, gpus=6, visible="4", status=2)
    assert "CUDA_VISIBLE_DEVICES" in job.stderr
    assert job.stdout == ""


@needs_cpus_0_and_1
@pytest.mark.parametrize("binding", ["node", "socket", "exclusive", "core-complex"])
def test_workers_run_next_to_their_gpus(launch, binding):
    flags = f"--nproc-per-node 2 --numa-binding {binding}"
    assert lines(launch(flags, SHOW_CPUS, gpus=2)) == ["0 0", "1 1"]
    assert lines(launch(flags, SHOW_CPUS, gpus=2, visible="1,0")) == ["0 1", "1 0"]
    assert lines(launch(f"{flags} --virtual-local-rank", SHOW_CPUS, gpus=2)) == ["0 0", "1 1"]


@needs_cpus_0_and_1
def test_binding_that_cannot_be_met_starts_nothing(launch):
    flags = "--nproc-per-node 2 --numa-binding node"
    for node, message in [
        ({"gpus": 1}, "needs a GPU for each worker"),
        ({"gpus": 2, "cpus": {0}}, "none of the CPUs near the GPU of local rank 1"),
    ]:
        job = launch(flags, SHOW_CPUS, **node, status=2)
        assert message in job.stderr
        assert job.stdout == ""


def test_device_libraries_are_loaded_only_when_needed(muster, double):
    def loaded(*flags):
        env = double.env | {"DOUBLE_GPUS": 1, "HWLOC_XMLFILE": TOPOLOGY, "LD_DEBUG": "files"}
        log = run(muster, "run", *flags, "--no-python", "true", env=env).stderr
        return [name for name in ("nvidia-ml", "hwloc", "cuda") if f"file=lib{name}" in log]

    assert loaded() == []
    assert loaded("--nproc-per-node", "gpu") == ["nvidia-ml"]
