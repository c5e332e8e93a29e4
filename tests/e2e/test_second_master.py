"""Guarantee 3 at the endpoint: a node that is started there forms no second job."""

import shutil
import signal
from pathlib import Path

import pytest
from harness import live_processes, start, wait_until
from jobs import LEASE, WORKER, Job, Journal, sh

MAY_BE_RUNNING = "^muster: waiting: .*may still be running"


def marks(state_home):
    return list(Path(state_home, "muster/endpoints").glob("*"))


def test_an_endpoint_that_knows_the_job_starts_no_new_one_with_newcomers(muster, network):
    # With a slow heartbeat, n1 spends longer dialling the voters that it cannot reach than two
    # newcomers need to fill a job. Many voters have the same effect.
    conf = {"keep_alive_interval": 2, "keep_alive_max_attempt": 3}
    job = Job(muster, network, 5, "--nnodes=1:2", "--failover", **conf)
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    job.start_spare("n3")
    job.terminate("n1")
    workers = job.running_on("n2", "n3")
    job.start_spare("n1")

    cut_off = "n1", "n4", "n5"
    network.split_off(*(job.hosts[name] for name in cut_off))
    job.start("n4", "n5")
    job.assert_undisturbed(workers, seconds=16)  # A lease, and the time to dial both voters.
    for name in cut_off:
        job.hosts[name].heal()
    for name in ("n4", "n5"):
        job.nodes[name].wait_for_output("^muster: .*spare")
    job.power_off("n1")  # Nothing shows when it has found the job again.
    job.finish()


def lose_the_endpoint_behind_a_partition(muster, network):
    """Returns a job that has gone on without n1, which is still cut off, and its workers."""
    job = Job(muster, network, 3, "--nnodes=1:3", "--failover")
    job.start(*job.hosts)
    job.running_on(*job.hosts)
    job.hosts["n1"].cut_off()
    job.power_off("n1")
    return job, job.running_on("n2", "n3")


def test_an_endpoint_that_is_started_again_behind_a_partition_waits(muster, network):
    job, workers = lose_the_endpoint_behind_a_partition(muster, network)
    job.start("n1")
    job.assert_undisturbed(workers, seconds=3 * LEASE)  # A new job would start after two.
    job.nodes["n1"].wait_for_output(MAY_BE_RUNNING)
    job.hosts["n1"].heal()
    job.running_on(*job.hosts)
    job.finish()
    assert marks(job.hosts["n1"].state_home) == []


def test_a_job_with_another_id_leaves_the_mark_alone(muster, network):
    job, _ = lose_the_endpoint_behind_a_partition(muster, network)
    endpoint = job.hosts["n1"]
    kept = marks(endpoint.state_home)
    flags = f"--rdzv-endpoint={kept[0].name.partition('-')[0]}", "--rdzv-conf=last_call_timeout=0"
    other = "--rdzv-backend=c10d", "--rdzv-id=other", "--nnodes=1:3", "--no-python", "true"
    assert endpoint.start(muster, "run", *flags, *other).wait() == 0
    assert marks(endpoint.state_home) == kept
    job.start("n1")
    job.nodes["n1"].wait_for_output(MAY_BE_RUNNING)
    endpoint.heal()
    job.running_on(*job.hosts)
    job.finish()


def test_a_mark_that_cannot_be_written_is_reported(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", "--failover")
    folder = Path(job.hosts["n1"].state_home, "muster")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "endpoints").touch()
    job.start("n1", "n2")
    job.nodes["n1"].wait_for_output("^muster: warning: cannot write .*Set XDG_STATE_HOME")
    job.running_on("n1", "n2")
    job.finish()


def test_an_early_replacement_becomes_master_without_failover(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=3")
    job.start("n1", "n2")
    first = job.running_on("n1", "n2")
    old = job.nodes["n1"]
    job.start_spare("n1")
    old.signal(signal.SIGTERM)
    assert old.wait() == 143
    assert job.report("n1")["generation"] == 1
    job.running_on("n1", "n2", after=first)
    job.finish()


def test_without_its_mark_it_starts_a_job_that_yields_to_the_older(muster, network):
    job, older = lose_the_endpoint_behind_a_partition(muster, network)
    shutil.rmtree(job.hosts["n1"].state_home, ignore_errors=True)
    # The younger job stays out of the journal, which allows only one.
    job.start("n1", setup="[ $MUSTER_GENERATION != 1 ] || { echo younger $$; exec sleep 999; }")
    younger = int(job.nodes["n1"].wait_for_output(r"^younger (\d+)$")[1])
    job.hosts["n1"].heal()
    job.nodes["n1"].wait_for_output("^muster: .*an older job with the same id")
    assert job.running_on(*job.hosts)[0].generation > older[0].generation
    assert younger not in live_processes()
    job.finish()


def kill_a_whole_job(muster, network, *flags, **conf):
    """Returns a job of three nodes that have all been killed, with an empty journal."""
    job = Job(muster, network, 3, *flags, **conf)
    job.start(*job.hosts)
    job.running_on(*job.hosts)
    for name in job.hosts:
        job.power_off(name)
    assert marks(job.hosts["n1"].state_home)
    Path("journal").unlink()
    job.journal = Journal(Path("journal"))
    return job


@pytest.mark.parametrize(
    "flags", ["--nnodes=3 --max-restarts=1", "--nnodes=1:3", "--nnodes=1:3 --failover"]
)
def test_the_same_hosts_form_a_new_job_without_waiting_for_the_join_timeout(muster, network, flags):
    job = kill_a_whole_job(muster, network, *flags.split(), join_timeout=3600)
    job.start(*job.hosts)
    first = job.running_on(*job.hosts)[0]
    assert (first.generation, first.restarts) == (1, 0)
    job.finish()


def test_a_mark_holds_the_endpoint_back_only_for_the_join_timeout(muster, network):
    """Guarantee 4."""
    job = kill_a_whole_job(muster, network, "--nnodes=1:3", "--failover", join_timeout=4 * LEASE)
    job.start("n1")
    job.nodes["n1"].wait_for_output(MAY_BE_RUNNING)
    assert job.running_on("n1")[0].generation == 1
    job.finish()


@pytest.mark.parametrize("status", [0, 7, 130])
def test_the_mark_goes_with_the_final_verdict(muster, network, status):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1", "--no-restart-on=7")
    job.start("n1", "n2")
    workers = job.running_on("n1", "n2")
    assert [len(marks(host.state_home)) for host in job.hosts.values()] == [1, 0]
    if status == 0:
        Path("done").touch()
    elif status == 7:
        workers[1].fail()
    else:
        job.nodes["n2"].signal(signal.SIGINT)
    job.wait(status)
    assert marks(job.hosts["n1"].state_home) == []


@pytest.mark.parametrize(
    ("nodes", "restarts", "expected"),
    [(2, 1, 1), (2, 0, 0), (1, 1, 0)],
    ids=["can-restart", "cannot-restart", "one-node"],
)
def test_only_a_job_that_can_outlive_its_endpoint_has_a_mark(muster, nodes, restarts, expected):
    journal = Journal(Path("journal"))
    flags = f"--nnodes={nodes}", f"--max-restarts={restarts}", "--no-python", *sh(WORKER)
    env = {"HOME": Path.cwd(), "XDG_STATE_HOME": None}
    job = [start(muster, "run", f"--node-rank={rank}", *flags, env=env) for rank in range(nodes)]
    wait_until(journal.latest, "the workers")
    assert len(marks(".local/state")) == expected
    Path("done").touch()
    assert [node.wait() for node in job] == [0] * nodes


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_a_replacement_takes_the_endpoint_once_the_old_master_has_freed_it(muster, network, number):
    job = Job(muster, network, 4, "--nnodes=2:3", "--failover")
    job.start("n1", "n2", "n3")
    first = job.running_on("n1", "n2", "n3")
    old = job.nodes["n1"]
    job.start_spare("n1")
    old.signal(number)
    old.wait()
    job.running_on("n1", "n2", "n3", after=first)
    job.start_spare("n4")
    job.finish()
