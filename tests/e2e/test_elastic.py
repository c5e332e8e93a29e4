"""Nodes that come, leave, die, freeze or are cut off, while the master's node stays."""

import re
import signal

import pytest
from harness import live_processes, wait_until
from jobs import IGNORE_SIGTERM, LEASE, SAVE_ON_SIGTERM, Job, account, processes_on, signal_all

DEFAULT_LEASE = {"keep_alive_interval": None, "keep_alive_max_attempt": None}


def test_a_job_grows_and_shrinks_without_using_restarts(muster, network):
    """Guarantees 1 and 3."""
    job = Job(muster, network, 3, "--nnodes=1:3", "--nproc-per-node=2")
    for size in (1, 2, 3):
        job.start(f"n{size}")
        workers = job.running_on(*job.nodes)
        assert [w.host for w in workers] == sorted([*job.nodes] * 2)
    job.power_off("n2")
    workers = job.running_on("n1", "n3")
    assert [(w.host, w.restarts) for w in workers[::2]] == [("n1", 0), ("n3", 0)]
    job.finish()


def test_workers_get_their_grace_when_the_job_grows(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2")
    job.start("n1", setup=SAVE_ON_SIGTERM)
    first = job.running_on("n1")
    job.start("n2")
    job.running_on("n1", "n2")
    assert job.journal.who("saved") == first
    job.finish()


def test_arrivals_are_batched_over_the_last_call(muster, network):
    job = Job(muster, network, 4, "--nnodes=1:5", last_call_timeout=2)
    job.start("n1", "n2")
    assert job.running_on("n1", "n2")[0].generation == 1
    job.start("n3")
    job.nodes["n3"].wait_for_output("once other newcomers have had time to come")
    job.start("n4")
    assert job.running_on(*job.hosts)[0].generation == 2
    job.finish()


def test_a_full_job_does_not_wait_for_the_last_call(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", last_call_timeout=600)
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    job.finish()


def test_an_arrival_that_fails_preflight_does_not_disturb_the_job(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2")
    job.start("n1")
    workers = job.running_on("n1")
    job.start("n2", flags=["--preflight=false"])
    assert job.nodes.pop("n2").wait() == 69
    job.assert_undisturbed(workers, seconds=0.3)
    job.finish()


def test_spares_wait_beyond_the_join_timeout_and_step_in(muster, network):
    job = Job(muster, network, 4, "--nnodes=1:2", join_timeout=2)
    job.start("n1", "n2")
    workers = job.running_on("n1", "n2")
    job.start_spare("n3")
    job.start_spare("n4")
    job.assert_undisturbed(workers, seconds=2.2)
    job.power_off("n2")
    assert job.running_on("n1", "n3")[0].generation == workers[0].generation + 1
    job.finish()


def test_spares_come_and_go_unnoticed(muster, network):
    job = Job(muster, network, 4, "--nnodes=1")
    job.start("n1")
    workers = job.running_on("n1")
    for name in ("n2", "n3", "n4"):
        job.start_spare(name)
    job.power_off("n2")
    job.nodes["n3"].signal(signal.SIGTERM)
    assert job.nodes.pop("n3").wait() == 143
    job.hosts["n4"].cut_off()
    job.assert_undisturbed(workers, seconds=1.2 * LEASE)
    job.power_off("n4")
    job.finish()


def test_the_size_stays_a_multiple(muster, network):
    job = Job(muster, network, 4, "--nnodes=2:5", "--node-multiple=2")
    job.start("n1", "n2")
    workers = job.running_on("n1", "n2")
    job.start_spare("n3")
    job.assert_undisturbed(workers, seconds=0.5)
    job.start("n4")
    job.running_on("n1", "n2", "n3", "n4")
    job.nodes["n2"].signal(signal.SIGTERM)
    assert job.nodes.pop("n2").wait() == 143
    job.running_on("n1", "n3")
    job.finish()
    assert {worker.world_size for worker in job.journal.who("start")} == {2, 4}


def test_below_the_minimum_the_job_says_whom_it_misses_and_ends(muster, network):
    """Guarantee 4."""
    job = Job(muster, network, 2, "--nnodes=2:3", join_timeout=3)
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    job.nodes["n2"].signal(signal.SIGTERM)
    assert job.nodes.pop("n2").wait() == 143
    job.nodes["n1"].wait_for_output("^muster: waiting: .*Missing: .*n2")
    assert re.search("Missing: .*n2", job.verdict(69))


def preempt_n2(job):
    """Returns once all ranks have saved."""
    job.start("n1", "n2", setup=SAVE_ON_SIGTERM)
    workers = job.running_on("n1", "n2")
    job.nodes["n2"].signal(signal.SIGTERM)
    assert job.nodes["n2"].wait() == 143
    assert set(job.journal.who("saved")) == set(workers)


def test_after_sigterm_an_elastic_job_goes_on(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", "--nproc-per-node=2", last_call_timeout=600)
    preempt_n2(job)
    del job.nodes["n2"]
    assert job.running_on("n1")[0].restarts == 0
    job.nodes["n1"].wait_for_output("n2 got SIGTERM", stream="stderr")
    job.finish()


def test_after_sigterm_a_fixed_job_with_restarts_waits_for_a_replacement(muster, network):
    job = Job(muster, network, 3, "--nnodes=2", "--max-restarts=1")
    preempt_n2(job)
    del job.nodes["n2"]
    job.nodes["n1"].wait_for_output("^muster: waiting: 1 of 2 nodes")
    job.start("n3")
    assert job.running_on("n1", "n3")[0].restarts == 1
    job.finish()


def test_after_sigterm_any_other_job_ends(muster, network):
    """Guarantee 5: workers that save and exit with 0 have not succeeded."""
    job = Job(muster, network, 2, "--nnodes=2")
    preempt_n2(job)
    assert "n2 got SIGTERM" in job.verdict(143)


@pytest.mark.parametrize("shape", ["--nnodes=3", "--nnodes=1:3"])
def test_sigterm_to_every_process_ends_the_job_after_one_save(muster, network, shape):
    job = Job(muster, network, 3, shape, "--max-restarts=3", last_call_timeout=600)
    job.start(*job.hosts, setup=SAVE_ON_SIGTERM.replace("note saving", 'trap "" TERM'))
    workers = job.running_on(*job.hosts)
    signal_all(sorted(live_processes()), signal.SIGTERM)
    assert "SIGTERM" in job.verdict(143)
    assert set(job.journal.who("saved")) == set(workers) == set(job.journal.who("start"))


@pytest.mark.parametrize("name", ["n1", "n2"])
def test_sigint_ends_even_an_elastic_job_with_restarts(muster, network, name):
    job = Job(muster, network, 3, "--nnodes=1:2", "--max-restarts=3")
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    job.start_spare("n3")
    job.nodes[name].signal(signal.SIGINT)
    assert f"{name} got SIGINT" in job.verdict(130)


def test_sigint_ends_the_job_even_after_a_sigterm(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", last_call_timeout=600)
    job.start("n1", "n2", setup="trap 'note saving' TERM; trap '' INT")
    job.running_on("n1", "n2")
    job.nodes["n2"].signal(signal.SIGTERM)
    wait_until(lambda: len(job.journal.who("saving")) == 2, "both ranks to be told")
    job.nodes["n2"].signal(signal.SIGINT)
    status = job.nodes["n1"].wait()
    assert status in (130, 143)
    assert "n2 got SIG" in job.verdict(status)


def kill_agent(job, name):
    job.nodes.pop(name).kill()
    return lambda: job.start(name)


def power_off(job, name):
    job.power_off(name)
    return lambda: job.start(name)


def freeze_agent(job, name):
    job.nodes[name].signal(signal.SIGSTOP)
    return lambda: job.nodes[name].signal(signal.SIGCONT)


def cut_off(job, name):
    job.hosts[name].cut_off()
    return job.hosts[name].heal


@pytest.mark.parametrize("lose", [kill_agent, power_off, freeze_agent, cut_off])
def test_a_lost_node_stops_before_the_job_goes_on_and_may_return(muster, network, lose):
    """Guarantee 3: its workers ignore SIGTERM, and their grace is far longer than the lease."""
    job = Job(muster, network, 2, "--nnodes=1:2", "--shutdown-timeout=600", last_call_timeout=600)
    job.start("n1")
    job.start("n2", setup=IGNORE_SIGTERM)
    lost = job.running_on("n1", "n2")[1]
    repair = lose(job, "n2")
    job.running_on("n1")
    assert lost.pid not in live_processes()
    job.nodes["n1"].wait_for_output("^Cause: lost n2 ", stream="stderr")
    repair()
    job.running_on("n1", "n2")
    job.finish()


def test_a_machine_that_thaws_kills_its_old_workers_and_rejoins(muster, network):
    """Guarantee 2."""
    job = Job(muster, network, 2, "--nnodes=1:2", last_call_timeout=600)
    job.start("n1", "n2")
    stale = job.running_on("n1", "n2")[1]
    signal_all(processes_on(job.hosts["n2"]), signal.SIGSTOP)
    job.running_on("n1")
    # The worker stays frozen, or it could take a step before the keeper has had its turn.
    signal_all(processes_on(job.hosts["n2"]).keys() - {stale.pid}, signal.SIGCONT)
    job.running_on("n1", "n2")
    assert stale.pid not in live_processes()
    job.finish()


def test_a_lost_node_ends_a_job_without_restarts(muster, network):
    """Guarantee 5, and the node that is out of contact ends too."""
    job = Job(muster, network, 3, "--nnodes=3")
    job.start(*job.hosts)
    job.running_on(*job.hosts)
    job.hosts["n3"].cut_off()
    alone = job.nodes.pop("n3")
    assert re.search(r"Cause: lost n3 \(rank 2\): no heartbeat", job.verdict(69))
    assert alone.wait() == 69
    assert re.search("lost the master.*n1", account(alone))


def test_peers_that_fail_because_a_node_died_use_no_restart(muster, network):
    complain = """trap 'echo "Connection closed by peer" >&2; exit 1' USR1"""
    job = Job(muster, network, 2, "--nnodes=1:2", last_call_timeout=600)
    job.start("n1", "n2", setup=complain)
    peer = job.running_on("n1", "n2")[0]
    job.power_off("n2")
    peer.fail()
    assert job.running_on("n1")[0].restarts == 0
    job.finish()


def test_a_dead_node_is_the_cause_whatever_its_peers_say_as_they_fail(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", last_call_timeout=600)
    job.start("n1", "n2")
    peer = job.running_on("n1", "n2")[0]
    job.power_off("n2")
    job.assert_undisturbed([peer], seconds=0.2)
    peer.fail()
    assert job.running_on("n1")[0].restarts == 0
    job.finish()


def test_a_hiccup_shorter_than_the_lease_costs_nothing(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--max-restarts=1", keep_alive_max_attempt=7.5)
    job.start("n1", "n2")
    workers = job.running_on("n1", "n2")
    job.hosts["n2"].cut_off()
    job.assert_undisturbed(workers, seconds=1)
    job.hosts["n2"].heal()
    job.assert_undisturbed(workers, seconds=3)
    job.finish()


def test_a_job_that_could_not_restart_outlasts_the_default_lease(muster, network):
    """The default lease is 15 s. One node is cut off for longer, and another frozen."""
    job = Job(muster, network, 3, "--nnodes=3", **DEFAULT_LEASE)
    job.start(*job.hosts)
    workers = job.running_on(*job.hosts)
    repairs = [cut_off(job, "n2"), freeze_agent(job, "n3")]
    job.assert_undisturbed(workers, seconds=17)
    for repair in repairs:
        repair()
    job.finish()
    assert len(job.journal.who("start")) == 3
