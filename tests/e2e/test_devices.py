"""Worker counts, GPU lists and CPU binding, on the double's GPUs."""

import os
from pathlib import Path

import pytest
from harness import run, start
from probes import results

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

    def launch(flags, script, *, gpus, visible=None, cpus=None, status=0, **more):
        env = double.env | {
            "DOUBLE_GPUS": gpus,
            "CUDA_VISIBLE_DEVICES": visible,
            "HWLOC_XMLFILE": TOPOLOGY,
            **more,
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


def uuid(gpu):
    return f"GPU-a000000{gpu}-0000-0000-0000-000000000000"


@pytest.mark.parametrize(
    ("visible", "more", "gpus"),
    [
        (None, {}, [0, 1]),
        ("5,4,3", {}, [5, 4]),
        ("GPU-a0000002,GPU-a0000000", {}, [2, 0]),
        ("0,1", {"DOUBLE_WITHHELD_GPUS": "0,1,3"}, [2, 4]),
        ("0,1", {"DOUBLE_FAST_GPU": 3}, [3, 0]),
        ("0,1", {"DOUBLE_FAST_GPU": 3, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [0, 1]),
    ],
)
def test_virtual_local_rank_gives_each_worker_one_uuid(launch, visible, more, gpus):
    flags = "--nproc-per-node 2 --virtual-local-rank"
    job = launch(flags, SHOW_GPUS, gpus=6, visible=visible, **more)
    assert lines(job) == [f"{rank} 0 {uuid(gpu)}" for rank, gpu in enumerate(gpus)]


def test_virtual_local_rank_without_a_driver_takes_the_entries(launch):
    flags = "--nproc-per-node 2 --virtual-local-rank"
    assert lines(launch(flags, SHOW_GPUS, gpus=0)) == ["0 0 0", "1 0 1"]
    assert lines(launch(flags, SHOW_GPUS, gpus=0, visible="5, 4,3")) == ["0 0 5", "1 0 4"]


@pytest.mark.parametrize(
    ("nodes", "devices"),
    [
        # As under Slurm's device cgroups.
        ([("0,1", "2,3"), ("0,1", "0,1")], [0, 1, 0, 1]),
        ([(None, ""), ("0,1,2,3", "")], [0, 1, 2, 3]),
        ([("2,3", ""), ("3,2,1,GPU-a0000000", "")], [0, 1, 2, 3]),
    ],
    ids=["equal-lists", "equal-gpus", "overlap"],
)
def test_nodes_of_one_machine_share_its_gpus_by_uuid(probe, nodes, devices):
    job = [probe.muster, "run", "--nnodes=2", "--nproc-per-node=2", "--insecure"]
    worker = ["--no-python", probe.program, "init", "device", "sum=gpu"]
    started = []
    for rank, (visible, withheld) in enumerate(nodes):
        env = {"DOUBLE_GPUS": 4, "CUDA_VISIBLE_DEVICES": visible, "DOUBLE_WITHHELD_GPUS": withheld}
        started.append(start(*job, f"--node-rank={rank}", *worker, env=probe.env | env))
    assert [node.wait() for node in started] == [0, 0]
    assert results(started[0], "device") | results(started[1], "device") == {
        rank: str(device) for rank, device in enumerate(devices)
    }


def test_virtual_local_rank_leaves_a_machines_other_node_its_gpus(muster, double):
    job = [muster, "run", "--nnodes=2", "--nproc-per-node=2", "--insecure", "--virtual-local-rank"]
    worker = ["--no-python", "sh", "-c", SHOW_GPUS]
    nodes = [start(*job, f"--node-rank={rank}", *worker, env=double.env) for rank in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert lines(nodes[0]) + lines(nodes[1]) == [f"{rank} 0 {uuid(rank)}" for rank in range(4)]


def test_ranks_with_agents_of_their_own_do_so_too(probe):
    both = {"DOUBLE_GPUS": 4, "CUDA_VISIBLE_DEVICES": "0,1"}
    cgroups = enumerate(["2,3", "0,1"])
    ranks = [probe.rank(r, 2, "device", both | {"DOUBLE_WITHHELD_GPUS": w}) for r, w in cgroups]
    for number, rank in enumerate(ranks):
        assert rank.wait() == 0
        assert results(rank, "device") == {number: "0"}


@pytest.fixture
def amd_gpus():
    """What ROCm's driver shows of two CPUs and five GPUs, of which the second is not ours."""
    Path("cover/dev/dri").mkdir(parents=True)
    for name in "null", "urandom":
        Path("cover/dev", name).touch()
        run("mount", "--bind", f"/dev/{name}", f"cover/dev/{name}")
    Path("cover/dev/kfd").touch()
    for node in range(7):
        folder = Path(f"cover/class/kfd/kfd/topology/nodes/{node}")
        folder.mkdir(parents=True)
        simds, minor = (1216, 126 + node) if node >= 2 else (0, 0)
        (folder / "properties").write_text(
            f"cpu_cores_count {0 if simds else 48}\nsimd_count {simds}\nlocation_id {node << 8}\n"
            f"domain 0\ndrm_render_minor {minor}\nunique_id {0xF00000000000ABC0 + node}\n"
        )
        if simds and node != 3:
            Path(f"cover/dev/dri/renderD{minor}").touch()
    run("mount", "--rbind", "cover/class", "/sys/class")
    run("mount", "--rbind", "cover/dev", "/dev")


@pytest.mark.parametrize("word", ["gpu", "auto"])
def test_amd_gpus_are_counted(launch, amd_gpus, word):
    for more, count in [
        ({}, 4),
        ({"visible": "3,1,7,0"}, 2),
        ({"visible": "0", "HIP_VISIBLE_DEVICES": "0,1,3"}, 3),
        ({"ROCR_VISIBLE_DEVICES": "GPU-f00000000000abc6,0,1"}, 3),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1,2"}, 1),
    ]:
        job = launch(f"--nproc-per-node {word}", SHOW_COUNT, gpus=0, **more)
        assert lines(job) == [str(count)] * count
    launch("--nproc-per-node gpu", SHOW_COUNT, gpus=0, HIP_VISIBLE_DEVICES="", status=2)


def test_amd_gpus_are_narrowed(launch, amd_gpus):
    flags = "--nproc-per-node gpu --virtual-local-rank"
    show = f"{SHOW_GPUS} $HIP_VISIBLE_DEVICES"
    job = launch(flags, show, gpus=0, visible="0", HIP_VISIBLE_DEVICES="3,1")
    assert lines(job) == ["0 0 3 3", "1 0 1 1"]
    assert lines(launch(flags, show, gpus=0, ROCR_VISIBLE_DEVICES="2,3")) == ["0 0 0", "1 0 1"]


def test_the_check_says_that_it_leaves_amd_gpus_out(muster, double, amd_gpus):
    check = run(muster, "check", env=double.env | {"DOUBLE_GPUS": 0})
    assert "no collectives on AMD GPUs" in check.stderr
    assert "using CPUs" in check.stdout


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
    assert lines(launch(flags, SHOW_CPUS, gpus=2, DOUBLE_FAST_GPU=1)) == ["0 1", "1 0"]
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

    # NVML may have been loaded in the background by then, to watch for faults.
    assert loaded() in ([], ["nvidia-ml"])
    assert loaded("--nproc-per-node", "gpu") == ["nvidia-ml"]
