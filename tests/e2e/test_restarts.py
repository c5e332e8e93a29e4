"""Restarts: their count, what a new generation gets, and which nodes it runs on."""

import itertools
import os
import re
import signal
from pathlib import Path

import pytest
from harness import run, start, wait_until
from jobs import IGNORE_SIGTERM, Job, account, run_sh


def hosts(workers):
    return [worker.host for worker in workers]


def test_restarts_are_one_count_for_the_job(muster, network):
    """Guarantees 1 and 5."""
    job = Job(muster, network, 3, "--nnodes=3", "--nproc-per-node=2", "--max-restarts=2")
    job.start(*job.hosts)
    workers = []
    for restarts, rank in enumerate([0, 3, 5]):
        workers = job.running_on(*job.hosts, after=workers)
        assert [worker.restarts for worker in workers] == [restarts] * 6
        workers[rank].fail()
    verdict = job.verdict(7)
    assert "in generation 3 (2 of 2 restarts used)" in verdict
    assert "First failure: rank 5 " in verdict
    for node in job.nodes.values():
        assert re.findall(r"restart (\d) of 2 follows", node.stderr) == ["1", "2"]


def test_failures_on_all_nodes_at_once_cost_one_restart(muster, network):
    job = Job(muster, network, 3, "--nnodes=3", "--max-restarts=1")
    job.start(*job.hosts, setup="[ $TORCHELASTIC_RESTART_COUNT = 1 ] || exit 3")
    assert {worker.generation for worker in job.running_on(*job.hosts)} == {2}
    job.finish()


def test_a_rank_that_had_succeeded_is_restarted_with_the_rest(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1")
    job.start("n1")
    job.start("n2", setup="[ $MUSTER_GENERATION = 2 ] || { note start; exit 0; }")
    first = job.running_on("n1", "n2")
    first[0].fail()
    job.running_on("n1", "n2", after=first)
    job.finish()


def test_a_generation_starts_only_when_the_last_one_is_gone(muster, network):
    """Guarantees 2 and 3, with a worker and a daemon that ignore SIGTERM."""
    daemon = "setsid sh -c 'until [ -e done ]; do echo $0 $@ $$ >>journal; sleep 0.02; done'"
    daemon += " daemon $MUSTER_GENERATION $host 0 0 0 &"
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1", "--shutdown-timeout=0.5")
    job.start("n1")
    job.start("n2", setup=f"{IGNORE_SIGTERM}; {daemon}")
    first = job.running_on("n1", "n2")
    wait_until(lambda: job.journal.who("daemon"), "the daemon")
    first[0].fail()
    job.assert_undisturbed(job.running_on("n1", "n2", after=first), seconds=0.2)
    job.finish()


STORE_USER = """
import os, sys
from torch.distributed import TCPStore
store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
print("visits:", store.add("visits", 1), flush=True)
sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
"""


def test_each_generation_has_an_empty_store(muster, torch_python):
    """Guarantee 2."""
    node = run(muster, "run", "--max-restarts=1", "--no-python", torch_python, "-c", STORE_USER)
    assert node.stdout == "visits: 1\n" * 2


def test_survivors_keep_their_ranks_when_a_node_is_replaced(muster, network):
    job = Job(muster, network, 4, "--nnodes=3", "--nproc-per-node=2", "--max-restarts=1")
    job.start("n1", "n2", "n3")
    assert hosts(job.running_on("n1", "n2", "n3")[::2]) == ["n1", "n2", "n3"]
    job.power_off("n2")
    job.start("n4")
    assert hosts(job.running_on("n1", "n3", "n4")[::2]) == ["n1", "n4", "n3"]
    job.finish()


@pytest.mark.parametrize(
    ("ending", "status", "starts"),
    [("exit 2", 2, 1), ("exit 78", 78, 1), ("kill -KILL $$", 137, 1), ("exit 79", 79, 3)],
)
def test_no_restart_on_ends_the_job_at_once(muster, ending, status, starts):
    flags = "--max-restarts=2", "--no-restart-on=2,64-78,137"
    node = run_sh(muster, f"echo started; {ending}", *flags, status=status)
    assert node.stdout.count("started") == starts
    assert ("--no-restart-on" in account(node)) == (starts == 1)


def test_no_restart_on_ends_an_elastic_job_on_every_node(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", "--max-restarts=5", "--no-restart-on=7")
    job.start("n1", "n2")
    job.running_on("n1", "n2")[1].fail()
    assert "0 of 5 restarts used" in job.verdict(7)


@pytest.mark.parametrize("statuses", ["0", "256", "9-3", "SIGKILL", "1,,2", ""])
def test_no_restart_on_refuses_what_is_no_status(muster, statuses):
    node = run_sh(muster, "echo started", f"--no-restart-on={statuses}", status=2)
    assert "--no-restart-on" in node.stderr
    assert node.stdout == ""


def test_a_missing_command_is_not_restarted(muster):
    node = run(muster, "run", "--max-restarts=3", "--no-python", "no-such-program", status=127)
    assert "0 of 3 restarts used" in account(node)


def test_quick_failures_back_off_as_announced(muster):
    flags = "--max-restarts=6", "--max-restart-delay=0.5"
    node = run_sh(muster, "date +%s.%N; exit 3", *flags, status=3)
    announced = re.findall(r"restart \d of 6 follows(?: in ([\d.]+)s)?$", node.stderr, re.MULTILINE)
    delays = [float(delay or 0) for delay in announced]
    assert delays[0] == 0 < delays[1] < delays[2] <= delays[-1] == max(delays) == 0.5
    starts = [float(line) for line in node.stdout.split()]
    for delay, (before, after) in zip(delays, itertools.pairwise(starts), strict=True):
        assert after - before >= delay


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_back_off_ends_the_job(muster, number):
    node = start(muster, "run", "--max-restarts=99", "--no-python", "false")
    node.wait_for_output("restart 5 of 99 follows in")
    node.signal(number)
    assert node.wait() == 128 + number


def test_preflight_runs_before_each_generation(muster):
    flags = "--max-restarts=1", "--nproc-per-node=2", "--preflight=sleep 0.1; echo check >>log"
    code = "echo work >>log; until [ $(($(wc -l <log) % 3)) = 0 ]; do sleep 0.01; done; exit 3"
    run_sh(muster, code, *flags, status=3)
    assert Path("log").read_text().split() == ["check", "work", "work"] * 2


def test_a_failed_preflight_ends_a_job_that_needs_the_node(muster, network):
    job = Job(muster, network, 2, "--nnodes=2")
    job.start("n1")
    job.start("n2", flags=["--preflight=echo GPU 3 is gone; exit 5"])
    assert re.search("n2 .*preflight .*status 5.*GPU 3 is gone", job.verdict(69))
    assert job.journal.entries() == []


@pytest.mark.parametrize("sick", ["n1", "n2"], ids=["the-masters-node", "another"])
def test_a_spare_takes_the_place_of_a_node_that_fails_preflight(muster, network, sick):
    preflight = "--preflight=! test -e $(hostname).sick"
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1", preflight)
    job.start("n1", "n2")
    first = job.running_on("n1", "n2")
    job.start_spare("n3")
    Path(f"{sick}.sick").touch()
    first[0].fail()
    second = job.running_on(*job.hosts.keys() - {sick})
    assert second[0].restarts == 1
    job.nodes["n3"].wait_for_output(f"^muster: {sick} is kept out: .*preflight")
    if sick == "n2":
        assert job.nodes.pop("n2").wait() == 69
    job.finish()


def test_a_preflight_that_hangs_is_named_and_ended(muster, network):
    """Guarantees 4 and 6."""
    job = Job(muster, network, 2, "--nnodes=2", join_timeout=2)
    job.start("n1")
    job.start("n2", flags=["--preflight=sleep 999"])
    assert re.search("n2.*preflight", job.verdict(69))


@pytest.mark.parametrize("arrives", [True, False], ids=["on-arrival", "at-a-restart"])
def test_a_preflight_that_hangs_does_not_end_a_job_that_has_enough_nodes(muster, network, arrives):
    job = Job(muster, network, 2, "--nnodes=1:2", "--max-restarts=1", join_timeout=2)
    job.start("n1")
    job.running_on("n1")
    if arrives:
        Path("sick").touch()
    job.start("n2", flags=["--preflight=! test -e sick || sleep 999"])
    if not arrives:
        workers = job.running_on("n1", "n2")
        Path("sick").touch()
        workers[0].fail()
    assert job.nodes.pop("n2").wait(timeout=20) == 69
    job.running_on("n1")
    job.finish()


def test_a_node_that_keeps_failing_first_is_swapped_for_a_spare(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=5")
    job.start("n1")
    job.start("n2", setup="[ $MUSTER_GENERATION = 1 ] || exit 3")
    first = job.running_on("n1", "n2")
    job.start_spare("n3")
    os.kill(first[1].pid, signal.SIGKILL)
    assert hosts(job.running_on("n1", "n3")) == ["n1", "n3"]
    job.finish()
    report = job.report("n1")
    assert [past["first_failure"]["host"] for past in report["earlier"]] == ["n2", "n2"]
    assert re.search("n2.*(swap|spare|replace)", job.nodes["n1"].stderr), "nobody was told"


def test_one_failure_does_not_cost_a_node_its_place(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1")
    job.start("n1", "n2")
    first = job.running_on("n1", "n2")
    job.start_spare("n3")
    first[1].fail()
    job.running_on("n1", "n2", after=first)
    job.finish()
