"""Which rank is named when an unchanged PyTorch script hangs, differs or lags."""

import json
import os
import re
import signal
import urllib.request
from pathlib import Path

import pytest
from harness import impairments, run, start, wait_until
from jobs import Job, account

WORKERS = Path(__file__).with_name("python_workers")
FAULTY = WORKERS / "faulty.py"


SETUP = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, data = dist.get_rank(), torch.ones(1)
"""
# Only rank 0 prints, and each lasts for twice the timeout.
TRAININGS = {
    "transfers": """
for step in range(30):
    if rank == 0: time.sleep(0.2); dist.send(data, 1); print(step, flush=True)
    if rank == 1: dist.recv(data, 0)
if rank: (dist.send if rank == 1 else dist.recv)(data, 3 - rank)
os._exit(0)
""",
    "overlap": """
work = rank == 0 and dist.all_reduce(data, async_op=True)
for step in range(5):
    time.sleep(1.5)
    if rank == 0: print(step, flush=True)
(work or dist.all_reduce(data, async_op=True)).wait()
dist.barrier()
os._exit(0)
""",
}
PIPELINE = """
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
while True:
    if rank > 0: dist.recv(data, rank - 1)
    time.sleep(0.15 if rank == 1 else 0.05)
    if rank < 2: dist.send(data, rank + 1)
    optimizer.step()
"""


@pytest.fixture
def launch(muster, torch_python):
    """Starts faulty.py on one node. Preloading saves three imports of PyTorch."""

    def begin(words, *flags, ranks=4):
        flags = f"--nproc-per-node={ranks}", "--preload=torch", "--report=report.json", *flags
        env = {"PYTHON_EXEC": torch_python, "OMP_NUM_THREADS": 1}
        return start(muster, "run", *flags, FAULTY, *words.split(), env=env)

    return begin


def status(muster):
    return json.loads(run(muster, "status", "--json").stdout)


def diagnosis():
    return json.loads(Path("report.json").read_text())["diagnosis"]


def events(name):
    lines = Path("events").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == name]


def metrics():
    with urllib.request.urlopen("http://127.0.0.1:9400/metrics", timeout=30) as page:
        return page.read().decode()


def finish(job):
    Path("resume").touch()
    Path("done").touch()
    assert job.wait() == 0


def test_a_wait_is_shown_at_once_and_told_later_and_ends_no_job(muster, launch):
    job = launch("stuck", "--wait-warning=4", "--events=events", "--metrics-addr=127.0.0.1:9400")
    wait_until(Path("stuck").exists, "the fault")
    wait = wait_until(lambda: status(muster)["wait"], "the wait")
    assert (wait["kind"], wait["culprits"]["ranks"]) == ("absent", [2])
    text = r"ranks 0-1,3 have waited \d+ s in all-reduce 6 for rank 2 on testhost"
    assert re.search(text, run(muster, "status").stdout)
    job.wait_for_output(f"^muster: {text}$")
    job.wait_for_output(r"^muster: stack of rank 2:\n  load_batch \(faulty.py:\d+\)\n  <module>")
    assert re.search(r'^muster_awaited_rank\{.*rank="2"\} 1$', metrics(), re.MULTILINE)
    Path("resume").touch()
    job.wait_for_output("^muster: that wait has ended$")
    assert status(muster)["wait"] is None
    finish(job)
    assert [bool(event["wait"]) for event in events("ranks_waiting")] == [True, False]


def test_it_is_a_hang_though_another_rank_logs(muster, network, torch_python):
    flags = "--nnodes=2", "--nproc-per-node=2", "--hang-timeout=3"
    job = Job(muster, network, 2, *flags, command=(torch_python, FAULTY, "stuck", "logs"))
    job.start("n1", "n2")
    wait_until(Path("stuck").exists, "the fault")
    lines = job.verdict(124).splitlines()
    cause = r"Cause: ranks 0-1,3 have waited \d+ s in all-reduce 6 for rank 2 on n2"
    assert re.fullmatch(cause, lines[1])
    assert lines[2] == "Stack of rank 2:"
    assert "load_batch" in lines[3]


@pytest.mark.parametrize("work", ["evaluates", "overlaps"])
def test_a_rank_at_work_is_no_hang_though_the_others_cannot_beat(launch, work):
    job = launch(f"{work} beats", "--hang-timeout=3", "--wait-warning=7")
    job.wait_for_output("^muster: ranks 0-1,3 have waited")
    finish(job)


@pytest.mark.parametrize("kind", TRAININGS)
def test_a_rank_that_makes_progress_quietly_is_no_hang(muster, torch_python, kind):
    Path("train.py").write_text(SETUP + TRAININGS[kind])
    flags = "--nproc-per-node=3", "--preload=torch", "--hang-timeout=3"
    run(muster, "run", *flags, "train.py", env={"PYTHON_EXEC": torch_python})


def test_the_slow_stage_of_a_pipeline_is_named(muster, torch_python):
    Path("train.py").write_text(SETUP + PIPELINE)
    flags = "--nproc-per-node=3", "--preload=torch"
    job = start(muster, "run", *flags, "train.py", env={"PYTHON_EXEC": torch_python})
    assert job.wait_for_output("^muster: (.*) on testhost (is|are) slow")[1] == "rank 1"
    job.signal(signal.SIGINT)
    assert job.wait() == 130


def test_a_frozen_rank_is_named(muster, launch):
    job = launch("none logs", "--hang-timeout=3")
    job.wait_for_output("^step 2 of rank 1$")
    os.kill(status(muster)["ranks"][1]["pid"], signal.SIGSTOP)
    assert job.wait() == 124
    assert diagnosis()["culprits"]["ranks"] == [1]


@pytest.mark.parametrize(
    ("layout", "call"),
    [("pairs", r"all-reduce 6( of ranks 2-3)?"), ("pipeline", "a (receive|send)|all-reduce 6")],
)
def test_waits_are_followed_through_groups_and_transfers(launch, layout, call):
    job = launch(f"stuck logs {layout}", "--hang-timeout=3")
    assert job.wait() == 124
    assert diagnosis()["culprits"]["ranks"] == [2]
    assert re.search(f"in ({call}) for rank 2 on testhost; .* in other calls", account(job))


def test_ranks_in_different_groups_are_a_deadlock(launch):
    job = launch("skips logs pairs", "--hang-timeout=3")
    assert job.wait() == 124
    assert diagnosis()["kind"] == "deadlock"
    assert diagnosis()["culprits"]["ranks"] == [2, 3]
    assert "rank 3 on testhost in all-reduce 6 of ranks 2-3" in account(job)


def test_a_rank_in_another_collective_is_named(launch):
    job = launch("barrier logs", "--hang-timeout=3")
    assert job.wait() in (124, 128 + signal.SIGABRT)
    assert "Cause: in collective 6, rank 2 on testhost calls barrier, but ranks 0-1,3" in job.stderr


@pytest.mark.parametrize(("ranks", "named"), [(4, [2]), (2, [0, 1])])
def test_the_rank_with_another_shape_is_named_and_not_the_one_that_aborts(launch, ranks, named):
    """Gloo aborts one of two ranks. Four of them hang, which ends the job with no flag."""
    job = launch("shape", "--wait-warning=3", ranks=ranks)
    assert job.wait() in (124, 128 + signal.SIGABRT)
    assert diagnosis()["culprits"]["ranks"] == named
    shapes = {call["argument"]: call["ranks"] for call in diagnosis()["calls"]}
    assert shapes.keys() == {"float32[4]", "float32[8]"}
    assert shapes["float32[8]"] == named[-1:]
    assert "\nCause: in collective 6, " in account(job)
    assert "First failure" not in account(job)


def test_a_rank_that_exits_early_is_named(launch):
    job = launch("exits")
    assert job.wait() == 1
    assert "for rank 2 on testhost, which exited without that call" in account(job)


def test_a_victim_that_is_slow_to_exit_is_not_named(muster, torch_python):
    Path("train.py").write_text(
        SETUP + "class Teardown:\n"
        "    def __del__(self, sleep=time.sleep): sleep(999)\n"
        "dist.all_reduce(data); time.sleep(1.5)\n"
        "if rank == 2: os._exit(0)\n"
        "if rank == 1: dist.keep = Teardown()\n"
        "dist.recv(data, rank + 1)"
    )
    flags = "--nproc-per-node=3", "--preload=torch", "--wait-warning=2"
    job = start(muster, "run", *flags, "train.py", env={"PYTHON_EXEC": torch_python})
    assert job.wait_for_output(r"^muster: .* waited .* for (rank \d)")[1] == "rank 2"
    job.signal(signal.SIGINT)
    assert job.wait() == 130


def test_a_job_that_is_only_silent_names_no_rank(launch):
    assert launch("slow", "--hang-timeout=2").wait() == 124
    assert diagnosis() is None


def test_a_slow_rank_is_named_until_it_recovers(muster, launch):
    job = launch("slow ddp beats", "--events=events", "--metrics-addr=127.0.0.1:9400")
    job.wait_for_output(r"^muster: rank 2 on testhost is slow: the others wait for \d\d% of")
    seen = status(muster)
    assert [rank["rank"] for rank in seen["ranks"] if rank["state"] == "slow"] == [2]
    assert seen["slow"]["ranks"] == [2]
    assert "rank 2 on testhost is slow" in run(muster, "status").stdout
    assert re.search(r'^muster_slow_rank_wait_ratio\{.*rank="2"\} 0\.\d', metrics(), re.MULTILINE)
    Path("resume").touch()
    job.wait_for_output("^muster: the others no longer wait for rank 2$")
    finish(job)
    assert [event["slow"] and event["slow"]["ranks"] for event in events("ranks_slow")] == [
        [2],
        None,
    ]


def test_a_rank_that_is_late_for_most_of_the_time_but_in_few_steps_is_not_slow(launch):
    job = launch("uneven ddp prints")
    job.wait_for_output("^step 125 of rank 0$")
    finish(job)
    assert "muster:" not in job.stderr


def test_survivors_that_wait_for_a_dead_node_get_no_grace(muster, network, torch_python):
    flags = "--nnodes=2", "--nproc-per-node=2", "--shutdown-timeout=1h"
    job = Job(muster, network, 2, *flags, command=(torch_python, FAULTY, "none", "handler"))
    job.start("n1", "n2")
    job.nodes["n1"].wait_for_output("^step 2 of rank 0$")
    job.hosts["n2"].cut_off()
    job.power_off("n2")
    assert "ranks 0-1 waited in a call that could not end" in job.verdict(69)


def test_a_handler_that_can_run_keeps_its_grace(muster, launch):
    job = launch("stuck handler")
    wait_until(Path("stuck").exists, "the fault")
    os.kill(status(muster)["ranks"][0]["pid"], signal.SIGKILL)
    assert job.wait() == 137
    assert Path("saved.2").exists()


def test_a_broken_link_is_named_and_a_spare_replaces_one_end(muster, network, torch_python):
    flags = "--nnodes=3", "--hang-timeout=5", "--max-restarts=1"
    job = Job(muster, network, 4, *flags, command=(torch_python, FAULTY, "none", "prints"))
    job.start("n1", "n2", "n3")
    first = job.nodes["n1"]
    first.wait_for_output("^step 2 of rank 0$")
    job.start_spare("n4")
    impairments.drop(1, job.hosts["n2"], job.hosts["n3"])
    first.wait_for_output("^muster: n3 becomes a spare: its link to n2 is bad$")
    job.nodes["n4"].wait_for_output("^step 2 of rank 2$")
    job.finish()
    assert re.search("follows\nCause: the link between n2 and n3 is bad: no answer", first.stderr)
    assert "Stack of" not in first.stderr


def test_the_librarys_calls_are_compared_too(muster, prefix):
    Path("train.py").write_text(
        "import muster, numpy, time\n"
        "job = muster.init()\n"
        "muster.all_reduce(numpy.ones(4))\n"
        "while job.rank == 2: time.sleep(1)\n"
        "muster.all_reduce(numpy.ones(4))\n"
    )
    flags = "--nproc-per-node=4", "--wait-warning=2"
    job = start(muster, "run", *flags, "train.py", env={"PYTHONPATH": prefix / "lib/python"})
    job.wait_for_output(r"^muster: ranks 0-1,3 have waited \d+ s in all-reduce \d+ for rank 2 ")
    job.signal(signal.SIGINT)
    assert job.wait() == 130


def test_another_framework_is_asked_through_nccls_ras(muster):
    """With a stand-in for NCCL."""
    flags = "--nproc-per-node=4", "--wait-warning=2"
    env = {"NCCL_RAS_ADDR": "127.0.0.1:28028"}
    job = start(muster, "run", *flags, WORKERS / "ras_worker.py", 2, env=env)
    job.wait_for_output(r"^muster: ranks 0-1,3 have waited \d+ s in all-reduce 812 for rank 2 ")
    finish(job)
