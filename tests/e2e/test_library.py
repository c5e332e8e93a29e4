"""The worker library, driven through tests/workers/probe.cc. "gpu" means the CPU double."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import run, sanitizer, wait_until
from probes import (
    ABORTED,
    INVALID_ARGUMENT,
    INVALID_STATE,
    TIMED_OUT,
    UNAVAILABLE,
    error_of,
    results,
    wait_for_agents,
)

ROOT = Path(__file__).resolve().parents[2]

each_memory = pytest.mark.parametrize("memory", ["host", "gpu"])


# Collectives


def test_ranks_learn_their_place(probe):
    job = probe.launch(3, "device")
    assert results(job, "init") == {r: f"of 3, local {r} of 3, generation 1" for r in range(3)}
    assert results(job, "device") == {0: "0", 1: "1", 2: "2"}


def test_a_cpu_job_never_loads_cuda(probe):
    job = probe.launch(2, "sum=host loaded=libcudart sum=gpu loaded=libnccl")
    assert results(job, "loaded=libcudart") == {0: "no", 1: "no"}
    assert results(job, "loaded=libnccl") == {0: "yes", 1: "yes"}


def test_a_gpu_job_never_connects_gloo(probe):
    job = probe.launch(2, "sum=gpu try-sum=host", env={"GLOO_SOCKET_IFNAME": "absent0"})
    assert results(job, "sum=gpu") == {0: "3", 1: "3"}
    assert "Gloo cannot listen on 'absent0'" in results(job, "sum=host")[0]


@each_memory
def test_init_works_again_after_finalize(probe, memory):
    job = probe.launch(3, f"sum={memory} finalize init barrier sum={memory}")
    assert job.stdout.count(f"sum={memory}: 6\n") == 6


def test_a_forked_child_is_outside_the_job(probe):
    # The child lacks the threads that own some memory.
    env = {"LSAN_OPTIONS": "detect_leaks=0"}
    job = probe.launch(2, "sum=host fork barrier sum=host", env=env)
    assert results(job, "fork") == {0: "child's status 0", 1: "child's status 0"}
    assert job.stdout.count("sum=host: 3\n") == 4


# NCCL's set-up


def test_each_generation_gets_a_fresh_nccl_id(probe):
    # The double's ids work once, and it rejects NCCL_COMM_ID, which would fix the id.
    steps = "sum=gpu barrier 1@fail-in-generation=1 barrier"
    job = probe.launch(2, steps, "--max-restarts", 1, env={"NCCL_COMM_ID": "127.0.0.1:29600"})
    assert set(results(job, "init").values()) == {
        f"of 2, local {rank} of 2, generation 2" for rank in range(2)
    }
    assert job.stdout.count("sum=gpu: 3\n") == 4


@pytest.mark.parametrize(
    "env, words",
    [
        ({"DOUBLE_NCCL_VERSION": 22703}, r"2\.27\.3 in rank 1 .*2\.28\.9 in rank 0"),
        ({"CUDA_VISIBLE_DEVICES": 0}, "ranks 0 and 1 both use GPU"),
        ({"DOUBLE_GPUS": 0}, "rank 1 .*CUDA could not find a GPU"),
        ({"DOUBLE_NCCL_VERSION": 21304}, r"rank 1 .*needs 2\.14 or later"),
        ({"DOUBLE_MISSING": "ncclCommAbort"}, "rank 1 .*NCCL lacks ncclCommAbort"),
    ],
    ids=["versions-differ", "shared-gpu", "no-driver", "too-old", "symbol-missing"],
)
def test_one_unfit_rank_fails_nccl_on_all(probe, env, words):
    # The host's back end still works. The last step keeps rank 0's unused id from being a leak.
    steps = "try-sum=gpu sum=host barrier finalize exit=1"
    for rank in [probe.rank(0, 2, steps), probe.rank(1, 2, steps, env)]:
        assert re.search(words, error_of(rank, "sum=gpu", INVALID_STATE))
        assert list(results(rank, "sum=host").values()) == ["3"]


def test_more_workers_than_gpus(probe):
    job = probe.launch(3, "sum=gpu", env={"DOUBLE_GPUS": 2}, status=1)
    assert re.search("rank 2 .*needs GPU 2, but only 2 are visible", job.stdout)


@pytest.mark.parametrize(
    "function",
    ["ncclGetUniqueId", "ncclCommInitRankConfig", "ncclAllReduce", "cudaStreamWaitEvent"],
)
def test_a_failing_call_is_reported_and_cleaned_up(probe, double, function):
    process = probe.alone("try-sum=gpu finalize init sum=gpu", {"DOUBLE_FAIL": f"{function}:1"})
    assert process.wait() == 0
    first, second = re.findall("sum=gpu: (.*)", process.stdout)
    assert re.match(r"error \d: muster_\w+: (NCCL|CUDA) could not", first)
    assert second == "1"
    if function == "ncclCommInitRankConfig":  # NCCL cannot take back an id.
        assert double.take_reports().strip().endswith("leak: an id that no rank used")


# Failures and deadlines


@pytest.mark.parametrize(
    "step, env",
    [
        ("barrier", {}),
        ("sum=host", {}),
        ("sum=host", {"MUSTER_SHARED_MEMORY": 0}),
        ("sum=gpu", {"DOUBLE_PEER_DEATH": "error"}),
        ("sum=gpu", {"DOUBLE_PEER_DEATH": "hang"}),
    ],
    ids=["barrier", "shared-memory", "gloo", "nccl-notices", "nccl-hangs"],
)
def test_a_dead_peer_ends_the_call_and_is_named(probe, step, env):
    ranks = probe.ranks(3, f"{step} barrier 1@await-file=never {step}", env)
    for rank in ranks:
        rank.wait_for_output("barrier: ok", count=2 if step == "barrier" else 1)
    ranks[1].kill()
    for survivor in (ranks[0], ranks[2]):
        assert "rank 1" in error_of(survivor, step, ABORTED).lower()


def test_a_lingering_child_does_not_hide_a_death(probe):
    # The child keeps Gloo's sockets open, so only the agent's notice can end the call.
    ranks = probe.ranks(2, "sum=host barrier 1@fork-and-linger 1@die sum=host")
    assert "rank 1" in error_of(ranks[0], "sum=host", ABORTED).lower()
    os.kill(int(results(ranks[1], "fork-and-linger")[1]), signal.SIGKILL)


@pytest.mark.parametrize(
    "before, step, words",
    [
        ("", "barrier", "rank 1 on testhost did not reach 'barrier'"),
        ("", "sum=host", "rank 1 on testhost did not reach 'gloo'"),
        ("sum=host", "sum=host", "still waiting for rank 1 after 300ms"),
        ("sum=gpu", "sum=gpu", "NCCL could not .* in 300ms"),
    ],
    ids=["barrier", "connecting", "gloo", "nccl"],
)
def test_waiting_for_an_absent_rank_times_out(probe, before, step, words):
    waiter, absent = probe.ranks(2, f"{before} 1@await-file=never 0@timeout-ms=300 0@{step}")
    assert re.search(words, error_of(waiter, step, TIMED_OUT))
    absent.kill()


def test_the_timeout_variable_and_a_back_end_that_stays_failed(probe):
    steps = "sum=host 1@await-file=never try-sum=host sum=host"
    waiter = probe.rank(0, 2, steps, {"MUSTER_TIMEOUT": 3.5})
    absent = probe.rank(1, 2, steps)
    message = error_of(waiter, "sum=host", TIMED_OUT)
    assert re.search("An earlier call failed: .* after 3.5s", message)
    absent.kill()


def test_a_hanging_abort_ends_the_process(probe):
    env = {"DOUBLE_ABORT": "hang", "MUSTER_TIMEOUT": 5}
    waiter, absent = probe.ranks(2, "sum=gpu 1@await-file=never timeout-ms=300 sum=gpu", env)
    assert waiter.wait() == 124
    assert "rank 0 is stuck in NCCL" in waiter.stderr
    absent.kill()


def test_a_rank_that_has_finished_is_named_at_a_barrier(probe):
    waiter, finished = probe.ranks(2, "0@barrier", {"MUSTER_TIMEOUT": 20})
    assert finished.wait() == 0
    assert "rank 1" in error_of(waiter, "barrier", ABORTED)


@pytest.mark.parametrize("shares", [1, 0])
def test_a_rank_that_has_finished_is_named_in_an_all_reduce(probe, shares):
    env = {"MUSTER_TIMEOUT": 20, "MUSTER_SHARED_MEMORY": shares}
    waiter, finished = probe.ranks(2, "sum=host 0@loaded=memfd:muster 0@sum=host", env)
    assert finished.wait() == 0
    assert "rank 1" in error_of(waiter, "sum=host", ABORTED)
    assert results(waiter, "loaded=memfd:muster") == {0: "yes" if shares else "no"}


def test_ranks_on_two_hosts_share_no_memory(probe, network):
    env = probe.env | {"MASTER_ADDR": "a", "MASTER_PORT": 29500, "WORLD_SIZE": 3}
    a, b = network.add_hosts("a", "b")
    steps = ("init", "sum=host", "loaded=memfd:muster")
    for rank in [
        h.start(probe.program, *steps, env=env | {"RANK": r}) for r, h in enumerate((a, a, b))
    ]:
        assert rank.wait() == 0
        assert re.search("sum=host: 6\n.*: no\n", rank.stdout)


@each_memory
def test_muster_check_names_the_rank_that_differs(probe, memory):
    steps = f"sum={memory} 0@try-sum={memory} 1@try-barrier 2@try-sum={memory} sum={memory}"
    job = probe.launch(3, steps, env={"MUSTER_CHECK": 1})
    disagreement = "rank 1 called barrier; ranks 0,2 called broadcast of 0 int32 on the"
    assert len(re.findall(f"error {INVALID_STATE}: .*{disagreement}", job.stdout)) == 3
    assert results(job, f"sum={memory}") == dict.fromkeys(range(3), "6")


# Without a launcher


@each_memory
def test_no_variables_make_a_job_of_one(probe, memory):
    process = probe.alone(f"sum={memory}", {"MUSTER_BINARY": "/absent"})
    assert process.wait() == 0
    assert results(process, "init") == {0: "of 1, local 0 of 1, generation 1"}


@each_memory
def test_four_variables_make_a_job(probe, memory):
    steps = f"sum={memory} finalize init sum={memory}"
    for rank in [probe.rank(rank, 3, steps) for rank in (2, 1, 0)]:
        assert rank.wait() == 0
        assert rank.stdout.count(f"sum={memory}: 6\n") == 2
        assert rank.stderr == ""


def test_ranks_on_one_host_get_different_gpus(probe):
    for number, rank in enumerate(probe.ranks(2, "device sum=gpu", {"CUDA_VISIBLE_DEVICES": None})):
        assert rank.wait() == 0
        assert results(rank, "device") == {number: str(number)}


def test_rank_0_may_finish_first(probe):
    first, last = probe.ranks(2, "sum=host 1@await-file=go 1@finalize")
    assert first.wait() == 0
    Path("go").touch()
    assert last.wait() == 0
    wait_for_agents()
    assert first.stderr + last.stderr == ""


@pytest.mark.parametrize(
    "env, words",
    [
        ({"MASTER_PORT": None}, "MASTER_PORT is not set"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE is 'two'"),
        ({"MASTER_PORT": 70000}, "MASTER_PORT is '70000'"),
        ({"RANK": 2}, "RANK is 2, but WORLD_SIZE is 2"),
        ({"RANK": -1}, "RANK is '-1'"),
    ],
)
def test_a_bad_variable_is_named(probe, env, words):
    assert words in error_of(probe.rank(0, 2, "", env), "init", INVALID_ARGUMENT)


def test_a_repeated_rank_names_both_claimants(probe, network):
    env = probe.env | {"MASTER_ADDR": "a", "MASTER_PORT": 29500, "WORLD_SIZE": 3}
    hosts = network.add_hosts("a", "twin1", "twin2")
    first, *twins = (
        host.start(probe.program, "init", "sum=host", env=env | {"RANK": rank})
        for host, rank in zip(hosts, (0, 1, 1), strict=True)
    )
    (refused,) = wait_until(lambda: [t for t in twins if t.returncode is not None], "a refusal")
    assert refused.returncode == 1
    assert re.search("rank 1 .*(twin1.*twin2|twin2.*twin1)", results(refused, "init")[-1], re.I)

    # The job goes on without the offender.
    twins.remove(refused)
    last = hosts[0].start(probe.program, "init", "sum=host", env=env | {"RANK": 2})
    for process in (first, *twins, last):
        assert process.wait() == 0
        assert "sum=host: 6" in process.stdout


def test_init_times_out_naming_the_missing_rank(probe):
    process = probe.rank(0, 2, "", {"MUSTER_TIMEOUT": 1})
    assert "could not form" in error_of(process, "init", UNAVAILABLE)
    assert re.search("Missing: .*rank 1", process.stdout)


def test_the_binary_is_found_by_variable_or_path(probe, prefix, tmp_path):
    (tmp_path / "lib").mkdir()
    shutil.copy(prefix / "lib/libmuster.so", tmp_path / "lib")
    moved = {"LD_LIBRARY_PATH": tmp_path / "lib"}
    assert "MUSTER_BINARY" in error_of(probe.rank(0, 1, "", moved), "init", UNAVAILABLE)
    for hint in ({"MUSTER_BINARY": probe.muster}, {"PATH": probe.muster.parent}):
        assert probe.rank(0, 1, "barrier", moved | hint).wait() == 0
        wait_for_agents()


def test_glog_logtostderr_and_v(probe):
    def log_lines(env):
        process = probe.rank(0, 1, "barrier", env)
        assert process.wait() == 0
        wait_for_agents()
        return len(re.findall(r"^I\d+ \d\d:\d\d:\d\d", process.stderr, re.MULTILINE))

    assert log_lines({}) == 0
    assert 0 < log_lines({"GLOG_logtostderr": 1}) < log_lines({"GLOG_logtostderr": 1, "GLOG_v": 2})


def test_glog_log_dir_and_logbuflevel(probe, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    process = probe.rank(0, 1, "await-file=go", {"GLOG_log_dir": logs, "GLOG_logbuflevel": -1})
    process.wait_for_output("init: of 1")

    # glog flushes its first line by itself, and would hold the others back for 30 s.
    def lines():
        text = "".join(path.read_text() for path in logs.iterdir() if not path.is_symlink())
        return re.findall(r"^I\d+ ", text, re.MULTILINE)

    wait_until(lambda: len(lines()) > 1, "log lines while the job runs", timeout=15)
    Path("go").touch()
    assert process.wait() == 0
    assert process.stderr == ""


# The installed files


def test_only_the_c_interface_is_exported(prefix):
    library = prefix / "lib/libmuster.so"
    exported = set(run("nm", "-D", "--defined-only", "-j", library).stdout.split())
    header = re.sub("//.*", "", "".join(h.read_text() for h in prefix.glob("include/muster/*.h")))
    assert exported == set(re.findall(r"\b(muster_\w+)\(", header))
    assert not re.search("grpc|glog|cuda|nccl", run("ldd", library).stdout)


def test_the_c_header_is_c(prefix):
    flags = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only")
    run("gcc", *flags, f"-I{prefix}/include", "-x", "c", prefix / "include/muster/muster.h")


def test_the_example_builds_against_the_installation(prefix, muster):
    run(
        *("g++", "-std=c++20", "-Wall", "-Wextra", "-Werror", ROOT / "examples/train.cc"),
        *("-o", "train", f"-I{prefix}/include", f"-L{prefix}/lib", "-lmuster"),
        *sanitizer.compiler_flags(),
    )
    env = {"LD_LIBRARY_PATH": prefix / "lib"}
    alone = run("./train", env=env).stdout
    assert alone.endswith("step 200: loss 0.000000\nweights 2.0000 -3.0000 0.5000\n")
    job = run(muster, "run", "--nproc-per-node", 3, "--no-python", "./train", env=env)
    assert job.stdout == alone
