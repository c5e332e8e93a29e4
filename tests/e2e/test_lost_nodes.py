"""The loss of a node is shown when it is known, and is known at once if its keeper lives."""

from pathlib import Path

import pytest
from harness import live_processes
from jobs import IGNORE_SIGTERM, LONG_LEASE, Job
from test_daemon import Daemon


@pytest.mark.parametrize(("shape", "status"), [("--nnodes=3", 69), ("--nnodes=1:3", 0)])
def test_survivors_name_the_lost_node_before_the_grace_is_over(muster, network, shape, status):
    job = Job(muster, network, 3, shape, "--shutdown-timeout=3600", last_call_timeout=600)
    job.start(*job.hosts, setup=IGNORE_SIGTERM)
    survivors = job.running_on(*job.hosts)[:2]
    job.hosts["n3"].cut_off()
    job.power_off("n3")
    for node in job.nodes.values():
        node.wait_for_output(r"^muster: (?=.*lost n3\b).*stopping the workers")
    assert {worker.pid for worker in survivors} <= live_processes().keys()
    Path("done").touch()
    job.wait(status)


def kill_agent(job, worker):
    """Returns the cause that the verdict must give."""
    job.nodes.pop(worker.host).kill()
    return f"Cause: lost {worker.host} (rank {worker.rank}): its agent was killed"


@pytest.mark.parametrize("flags", [[], ["--insecure"]], ids=["secret", "insecure"])
def test_a_killed_agent_costs_no_lease(muster, network, flags):
    job = Job(muster, network, 2, "--nnodes=1:2", *flags, last_call_timeout=600, **LONG_LEASE)
    job.start("n1", "n2")
    cause = kill_agent(job, job.running_on("n1", "n2")[1])
    job.running_on("n1")
    job.finish()
    assert cause in job.nodes["n1"].stderr


def test_nor_does_it_under_a_standing_master(muster, network):
    flags = "--nnodes=1:2", "--token-file=secret"
    job = Job(muster, network, 3, *flags, last_call_timeout=600, **LONG_LEASE)
    daemon = Daemon(muster, job.hosts["n1"])
    daemon.start()
    job.start("n2", "n3")
    survivor, victim = job.running_on("n2", "n3")
    cause = kill_agent(job, victim)
    job.running_on(survivor.host)
    job.finish()
    assert cause in job.nodes[survivor.host].stderr
    daemon.stop()


def test_nor_does_it_delay_the_end_of_a_job_without_restarts(muster, network):
    """Guarantee 5."""
    job = Job(muster, network, 3, "--nnodes=3", **LONG_LEASE)
    job.start(*job.hosts)
    cause = kill_agent(job, job.running_on(*job.hosts)[2])
    assert cause in job.verdict(69)


def test_the_next_generation_waits_for_the_workers_of_a_killed_agent(muster, network):
    """Guarantee 3: they ignore SIGTERM, and the journal shows any step that comes too late."""
    flags = "--nnodes=1:2", "--shutdown-timeout=2"
    job = Job(muster, network, 2, *flags, last_call_timeout=600, **LONG_LEASE)
    job.start("n1")
    job.start("n2", setup=IGNORE_SIGTERM)
    stubborn = job.running_on("n1", "n2")[1]
    kill_agent(job, stubborn)
    job.running_on("n1")
    assert stubborn.pid not in live_processes()
    job.finish()
