"""A job that is stopped as a whole goes on. test_slurm.py has `scontrol suspend`."""

import signal
import time
from pathlib import Path

import pytest
from harness import live_processes, wait_until
from jobs import LEASE, LONG_LEASE, Job, processes_on, signal_all, suspend
from test_daemon import Daemon

# Beats at each step, but not from SIGUSR2 until ten steps after a resume.
BEATING = """
skip=0; trap 'skip=999999' USR2; trap 'skip=10' CONT
sleep() { [ $((skip -= 1)) -ge 0 ] || : >"$MUSTER_HEARTBEAT_FILE"; command sleep "$@"; }
"""
# A thawed worker may run before its keeper does, so this one notes no steps.
STUBBORN = "trap '' TERM; note start; until [ -e done ]; do sleep 0.05; done; exit"


def assert_it_survives_a_suspension(job, workers, find=live_processes, *, order=sorted):
    job.assert_undisturbed(workers, seconds=0.5)
    stopped = suspend(find)
    time.sleep(2.5 * LEASE)  # Longer than a vote under --failover lasts, too.
    signal_all(order(stopped), signal.SIGCONT)
    job.assert_undisturbed(workers, seconds=2.5 * LEASE)
    job.finish()
    for name in job.nodes:
        assert (job.report(name)["generation"], job.report(name)["restarts_used"]) == (1, 0)


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("--nnodes=3", sorted),
        ("--nnodes=3 --max-restarts=3", sorted),
        ("--nnodes=3 --max-restarts=3", reversed),
        ("--nnodes=1:3 --failover", sorted),
        ("--nnodes=1:3 --failover", reversed),
    ],
)
def test_the_same_workers_go_on(muster, network, flags, order):
    """`order` is that of the pids on resuming: agents before their keepers, or after them."""
    job = Job(muster, network, 3, *flags.split(), last_call_timeout=600)
    job.start(*job.hosts)
    assert_it_survives_a_suspension(job, job.running_on(*job.hosts), order=order)


@pytest.mark.parametrize("lease", [{}, LONG_LEASE], ids=["beyond-the-lease", "within-the-lease"])
def test_a_suspension_is_no_hang(muster, network, lease):
    flags = "--nnodes=2", "--max-restarts=3", f"--hang-timeout={2 * LEASE}"
    job = Job(muster, network, 2, *flags, **lease)
    job.start("n1", "n2", setup=BEATING)
    workers = job.running_on("n1", "n2")
    job.assert_undisturbed(workers, seconds=0.1)
    # The suspension falls between two beats, as it does where steps are long.
    signal_all([worker.pid for worker in workers], signal.SIGUSR2)
    assert_it_survives_a_suspension(job, workers)


@pytest.mark.parametrize("flags", ["--nnodes=2 --max-restarts=3", "--nnodes=1:2"])
def test_they_go_on_under_a_standing_master_that_kept_running(muster, network, flags):
    job = Job(muster, network, 3, *flags.split(), "--token-file=secret", last_call_timeout=600)
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", "n3")
    workers = job.running_on("n2", "n3")
    assert_it_survives_a_suspension(
        job, workers, lambda: live_processes().keys() - {daemon.process.pid}
    )
    daemon.stop()


def assert_it_is_left_behind_and_rejoins(job, name):
    """Guarantee 3, for a node that resumes after the job has gone on without it."""
    everyone = list(job.nodes)
    stale = next(worker for worker in job.running_on(*everyone) if worker.host == name)
    stopped = suspend(lambda: processes_on(job.hosts[name]))
    job.running_on(*(other for other in everyone if other != name))
    signal_all(stopped, signal.SIGCONT)
    job.running_on(*everyone)
    assert stale.pid not in live_processes()
    job.finish()


@pytest.mark.parametrize(("name", "flags"), [("n3", []), ("n1", ["--failover"])])
def test_a_node_that_was_stopped_alone_ends_its_workers_and_rejoins(muster, network, name, flags):
    job = Job(
        muster, network, 3, "--nnodes=1:3", "--shutdown-timeout=600", *flags, last_call_timeout=600
    )
    job.start(*job.hosts, setup=f"[ $host = {name} ] && {{ {STUBBORN}; }}")
    assert_it_is_left_behind_and_rejoins(job, name)


def test_so_it_does_under_a_standing_master(muster, network):
    flags = "--nnodes=1:2", "--shutdown-timeout=600", "--token-file=secret"
    job = Job(muster, network, 3, *flags, last_call_timeout=600)
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2")
    job.start("n3", setup=STUBBORN)
    assert_it_is_left_behind_and_rejoins(job, "n3")
    daemon.stop()


SAVES_ON_SIGTERM = (
    "trap ': >saving.$RANK; until [ -e may_save ]; do sleep 0.05; done; : >saved.$RANK; exit' TERM"
)


def test_a_suspension_does_not_use_up_the_grace_period(muster, network):
    grace = 2 * LEASE
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=3", f"--shutdown-timeout={grace}")
    job.start("n1", "n2", setup=SAVES_ON_SIGTERM)
    job.running_on("n1", "n2")
    for node in job.nodes.values():
        node.signal(signal.SIGTERM)
    wait_until(lambda: len(list(Path().glob("saving.*"))) == 2, "both workers to begin saving")
    stopped = suspend(live_processes)
    time.sleep(1.5 * grace)
    Path("may_save").touch()
    signal_all(stopped, signal.SIGCONT)
    assert [node.wait() for node in job.nodes.values()] == [143, 143]
    assert sorted(path.name for path in Path().glob("saved.*")) == ["saved.0", "saved.1"]
