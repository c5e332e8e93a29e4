"""The suite in tests/workers/conformance, on Gloo and on the CPU double."""

import os
import re

import pytest
from harness import run, sanitizer

LARGE = "--gtest_also_run_disabled_tests"
SECONDS = 200 * sanitizer.SLOWNESS

pytestmark = pytest.mark.timeout(SECONDS + 20)


@pytest.fixture
def suite(muster, built, double):
    """Runs the suite, and returns how many of its tests passed and were skipped."""

    def run_suite(ranks, device, *flags, env=None):
        program = built("workers/conformance/conformance")
        env = double.env | {"OMP_NUM_THREADS": 1} | (env or {})
        command = [muster, "run", "--nproc-per-node", ranks, "--no-python", program, device]
        job = run(*command, *flags, env=env, timeout=SECONDS)
        assert job.stderr == ""
        passed, skipped = re.fullmatch(r"(\d+) passed, (\d+) skipped\n", job.stdout).groups()
        return int(passed), int(skipped)

    return run_suite


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_suite(suite, ranks, device):
    passed, skipped = suite(ranks, device, env={"DOUBLE_SEED": ranks, "MUSTER_SHARED_MEMORY": 0})
    assert passed > skipped
    if ranks == 5:
        # Those about the other back end, and the example for eight ranks.
        assert skipped == {"cpu": 7, "gpu": 1}[device]


@pytest.mark.parametrize("ranks", [2, 5])
def test_suite_through_shared_memory(suite, ranks):
    passed, skipped = suite(ranks, "cpu")
    assert passed > skipped


def test_the_examples_on_eight_ranks(suite):
    passed, skipped = suite(8, "cpu", "--gtest_filter=Examples.*")
    assert passed > 0 and skipped == 0


@pytest.mark.parametrize(
    "env",
    [{"NCCL_COMM_BLOCKING": 1}, {"DOUBLE_NCCL_VERSION": 21400}, {"DOUBLE_CONNECT": "lazily"}],
    ids=["blocking", "oldest", "lazy-connections"],
)
def test_other_kinds_of_nccl(suite, env):
    only = "--gtest_filter=Asynchronous.*:Streams.*:Transfers.*"
    assert suite(2, "gpu", only, env=env)[0] > 0


@pytest.mark.parametrize(
    "version, unused_init",
    [(22809, "ncclCommInitRankConfig"), (22203, "ncclCommInitRankScalable")],
)
def test_several_nccl_ids_where_nccl_takes_them(suite, version, unused_init):
    env = {
        "MUSTER_RANKS_PER_NCCL_ID": 2,
        "DOUBLE_NCCL_VERSION": version,
        "DOUBLE_FAIL": f"{unused_init}:1",
    }
    only = "--gtest_filter=Groups.OutsidersTakeNoPart*:Split.ANegativeColor*"
    assert suite(5, "gpu", only, env=env) == (2, 0)


def test_objects_that_take_several_rounds_through_the_gpu(suite):
    assert suite(3, "gpu", LARGE, "--gtest_filter=*.MoreRounds*") == (1, 0)


@sanitizer.skip("its shadow memory would take many GiB")
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_object_of_over_2_gib(suite, device):
    if device == "gpu" and not os.environ.get("MUSTER_SLOW_TESTS"):
        pytest.skip("the double is slow at this; MUSTER_SLOW_TESTS=1 runs it")
    assert suite(2, device, LARGE, "--gtest_filter=*Over2GiB") == (1, 0)


def test_the_suite_on_the_gpus_of_two_hosts(muster, built, double, network):
    worker = ["--no-python", built("workers/conformance/conformance"), "gpu"]
    job = [muster, "run", "--nnodes=2", "--nproc-per-node=2", "--master-addr=a"]
    env = double.env | {"DOUBLE_CONNECT": "lazily", "OMP_NUM_THREADS": 1}
    hosts = enumerate(network.add_hosts("a", "b"))
    nodes = [host.start(*job, f"--node-rank={rank}", *worker, env=env) for rank, host in hosts]
    assert [node.wait(timeout=SECONDS) for node in nodes] == [0, 0]
    assert re.fullmatch(r"\d\d+ passed, \d skipped\n", nodes[0].stdout)
