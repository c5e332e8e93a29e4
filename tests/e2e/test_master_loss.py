"""Losing the node that hosts the master, with and without --failover."""

import re
import signal

import pytest
from harness import live_processes, wait_until
from jobs import IGNORE_SIGTERM, LEASE, SAVE_ON_SIGTERM, WORKER, Job, Journal, sh


def kill(job, name):
    job.power_off(name)
    return lambda: job.start(name)


def terminate(job, name):
    job.terminate(name)
    return lambda: job.start(name)


def freeze(job, name):
    job.nodes[name].signal(signal.SIGSTOP)
    return lambda: job.nodes[name].signal(signal.SIGCONT)


def cut(job, name):
    job.hosts[name].cut_off()
    return job.hosts[name].heal


def wait_for_end_of(workers):
    pids = {worker.pid for worker in workers}
    wait_until(lambda: pids.isdisjoint(live_processes()), "the end of the workers")


def full_job(muster, network, hosts, *flags, setup="", **conf):
    """A job whose first generation runs on all hosts."""
    job = Job(muster, network, hosts, *flags, last_call_timeout=600, **conf)
    job.start(*job.hosts, setup=setup)
    return job, job.running_on(*job.hosts)


@pytest.mark.parametrize("lose", [kill, terminate, freeze, cut])
def test_a_fixed_job_resumes_when_the_masters_node_is_back(muster, network, lose):
    """Guarantee 1: the restart count and the ranks outlive the master."""
    job, first = full_job(muster, network, 3, "--nnodes=3", "--max-restarts=2")
    first[1].fail()
    second = job.running_on(*job.hosts, after=first)
    repair = lose(job, "n1")
    wait_for_end_of(second[1:])
    repair()
    third = job.running_on(*job.hosts, after=second)
    assert [(w.host, w.restarts) for w in third] == [("n1", 2), ("n2", 2), ("n3", 2)]
    job.finish()


def test_a_static_job_resumes_too(muster, network, tmp_path):
    journal = Journal(tmp_path / "journal")
    hosts = network.add_hosts("n1", "n2")
    flags = "--nnodes=2", "--master-addr=n1", "--max-restarts=1"
    flags += ("--rdzv-conf=keep_alive_interval=0.7", "--no-python", *sh(WORKER))
    nodes = [host.start(muster, "run", f"--node-rank={i}", *flags) for i, host in enumerate(hosts)]
    wait_until(journal.latest, "the workers")
    nodes[0].kill()
    nodes[0] = hosts[0].start(*nodes[0].command)
    assert wait_until(lambda: journal.generation(2), "a restart")[0].restarts == 1
    (tmp_path / "done").touch()
    assert [node.wait() for node in nodes] == [0, 0]
    journal.check()


def test_a_new_master_waits_for_the_workers_of_the_old_one(muster, network):
    """Guarantee 3, when the command is run again at once and old workers use their grace."""
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1")
    job.start("n1", setup=IGNORE_SIGTERM)
    job.start("n2")
    first = job.running_on("n1", "n2")
    job.nodes["n1"].kill()
    job.start("n1")
    job.assert_undisturbed(job.running_on("n1", "n2", after=first), seconds=0.3)
    job.finish()


def test_a_new_master_does_not_start_afresh_with_a_spare(muster, network):
    """Guarantees 1 and 3, when the only node that remembers the job is out of contact."""
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=2")
    job.start("n1", "n2")
    first = job.running_on("n1", "n2")
    job.start_spare("n3")
    job.hosts["n2"].cut_off()
    job.power_off("n1")
    job.start("n1")
    second = job.running_on("n1", "n3")
    assert first[1].pid not in live_processes()
    assert (second[0].generation, second[0].restarts) == (2, 1)
    job.power_off("n2")
    job.finish()


def test_a_job_without_restarts_ends_with_its_master(muster, network):
    job, _ = full_job(muster, network, 2, "--nnodes=2")
    job.power_off("n1")
    assert re.search("lost the master.*n1", job.verdict(69))


def test_the_wait_for_the_master_shows_and_has_a_deadline(muster, network):
    """Guarantee 4."""
    job, _ = full_job(muster, network, 2, "--nnodes=2", "--max-restarts=1", join_timeout=2)
    job.power_off("n1")
    job.nodes["n2"].wait_for_output("^muster: waiting for the master at n1:29400")
    assert "n1:29400" in job.verdict(69)


def test_by_default_the_masters_side_goes_on_even_as_a_minority(muster, network):
    """Guarantee 3."""
    job, first = full_job(muster, network, 3, "--nnodes=1:3")
    job.hosts["n1"].cut_off()
    alone = job.running_on("n1")
    job.assert_undisturbed(alone, seconds=1.5 * LEASE)
    assert {worker.pid for worker in first}.isdisjoint(live_processes())
    job.hosts["n1"].heal()
    job.running_on(*job.hosts)
    job.finish()


def test_a_healthy_job_under_failover_has_one_generation(muster, network):
    flags = "--nnodes=1:3", "--failover"
    job = Job(muster, network, 3, *flags, command=["true"], last_call_timeout=600)
    for _ in range(10):
        job.start("n3", "n2", "n1")  # So that all reach the master in its first moment.
        job.wait(0)
        assert job.report("n1")["earlier"] == []


@pytest.mark.parametrize("lose", [kill, terminate, freeze, cut])
def test_a_quorum_takes_over_and_the_old_host_joins_it(muster, network, lose):
    """Guarantees 1 and 3. With a minimum of 1, n1 could form a second job by itself."""
    job, first = full_job(muster, network, 3, "--nnodes=1:3", "--failover", "--max-restarts=1")
    first[2].fail()
    job.running_on(*job.hosts, after=first)
    repair = lose(job, "n1")
    assert [worker.restarts for worker in job.running_on("n2", "n3")] == [1, 1]
    repair()
    workers = job.running_on(*job.hosts)
    workers[0].fail()
    assert "1 of 1 restart used" in job.verdict(7)
    assert {worker.world_size for worker in job.journal.who("start")} == {2, 3}


def test_a_replacement_started_at_once_forms_no_second_job(muster, network):
    """Guarantee 3, before any other node has taken over."""
    job = Job(muster, network, 3, "--nnodes=1:3", "--failover")
    job.start(*job.hosts)
    first = job.running_on(*job.hosts)
    job.power_off("n1")
    job.start("n1")
    job.running_on(*job.hosts, after=first)
    job.finish()
    assert 1 not in {worker.world_size for worker in job.journal.who("start")}


def test_masters_that_are_preempted_in_turn_hand_the_job_on(muster, network):
    job, first = full_job(muster, network, 3, "--nnodes=1:3", "--failover", setup=SAVE_ON_SIGTERM)
    terminate(job, "n1")
    second = job.running_on("n2", "n3")
    terminate(job, "n2")
    job.running_on("n3")
    assert set(job.journal.who("saved")) == {*first, *second}
    job.finish()


def test_a_newcomer_finds_the_job_through_the_replacement(muster, network):
    job = Job(muster, network, 4, "--nnodes=2:3", "--failover")
    job.start("n1", "n2", "n3")
    job.running_on("n1", "n2", "n3")
    terminate(job, "n1")
    job.running_on("n2", "n3")
    job.start("n1")
    job.running_on("n1", "n2", "n3")
    job.start_spare("n4")
    job.finish()


def test_nobody_takes_over_without_a_quorum(muster, network):
    """Guarantee 3: three parts of one node each, though one node would be enough."""
    job, first = full_job(muster, network, 3, "--nnodes=1:3", "--failover")
    repairs = [cut(job, "n1"), cut(job, "n2")]
    wait_for_end_of(first)
    for node in job.nodes.values():
        node.wait_for_output("^muster: waiting.*(quorum|master)", timeout=20)
    assert job.journal.latest() == first
    for repair in repairs:
        repair()
    job.running_on(*job.hosts, after=first)
    job.finish()


def test_a_minority_gives_up_and_says_why(muster, network):
    """Guarantee 4."""
    job, first = full_job(muster, network, 3, "--nnodes=1:3", "--failover", join_timeout=3)
    job.power_off("n1")
    job.power_off("n2")
    assert "quorum" in job.verdict(69)
    assert job.journal.latest() == first
