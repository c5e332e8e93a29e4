"""How calls on the GPU end, and what an exit leaves behind. On the CPU double."""

import re
from pathlib import Path

import pytest
from probes import ABORTED, TIMED_OUT, results

LINGERS = "rank 0 has finished, and waits until its last data"

each_nccl = pytest.mark.parametrize("version", [21403, 21806, 22809])


def code_of(process, step):
    (text,) = results(process, step).values()
    return int(re.match(r"error (\d+)", text)[1]) if text != "ok" else 0


def finish(ranks):
    Path("go").touch()
    assert [rank.wait() for rank in ranks] == [0] * len(ranks)


@pytest.mark.parametrize(
    "ending", ["", "0@finalize 0@exit-at-once", "0@timeout-ms=100 0@try-finalize"]
)
def test_a_rank_stays_until_its_last_send_has_left(probe, ending):
    # The first transfer connects. The second ends in rank 0's buffer.
    steps = f"0@send=1 1@receive=0 0@send=1 {ending} 1@await-file=go 1@receive=0"
    ranks = [probe.rank(r, 2, steps, {"NCCL_HOSTID": r}) for r in range(2)]
    ranks[0].wait_for_output(LINGERS)
    assert ranks[0].returncode is None
    finish(ranks)
    assert ranks[1].stdout.count("receive=0: 1\n") == 2
    if "timeout" in ending:
        assert code_of(ranks[0], "finalize") == TIMED_OUT


def test_it_stays_no_longer_than_its_receiver_lives(probe):
    sender, receiver = probe.ranks(2, "0@send=1 1@receive=0 0@send=1 1@await-file=never")
    sender.wait_for_output("send=1: 1", count=2)
    receiver.kill()
    sender.wait()


def test_it_does_not_stay_after_a_call_that_all_ranks_have_begun(probe):
    ranks = probe.ranks(2, "object-mib=1 sum=gpu 1@await-file=go")
    assert ranks[0].wait() == 0
    finish(ranks)


@each_nccl
@pytest.mark.parametrize("connect", ["early", "lazily"])
def test_a_timeout_is_an_error_though_the_abort_waits_for_the_node(probe, version, connect):
    # With lazy connections, the call is still being launched when its time is up.
    env = {"DOUBLE_NCCL_VERSION": version, "DOUBLE_CONNECT": connect, "MUSTER_TIMEOUT": 5}
    steps = "connect 1@await-file=go 0@timeout-ms=300 0@try-sum=gpu"
    ranks = probe.ranks(2, steps, env)
    assert ranks[0].wait() == 0
    assert code_of(ranks[0], "sum=gpu") == TIMED_OUT
    finish(ranks)


@each_nccl
def test_an_init_that_cannot_end_is_aborted_safely(probe, version):
    env = {"DOUBLE_NCCL_VERSION": version, "DOUBLE_PEER_DEATH": "hang"}
    fails = {"DOUBLE_FAIL": "ncclCommInitRankConfig:1"}
    steps = "0@timeout-ms=3000 try-connect 1@await-file=go"
    ranks = [probe.rank(0, 2, steps, env), probe.rank(1, 2, steps, env | fails)]
    assert ranks[0].wait() == 0
    assert "could not connect the ranks" in results(ranks[0], "connect")[0]
    finish(ranks)


@pytest.mark.parametrize("late", ["try-sum=gpu", "try-connect start try-wait=0 free"])
def test_a_late_rank_gets_an_error_and_not_what_an_aborted_kernel_sent(probe, late):
    gives_up = "0@timeout-ms=300 0@try-sum=gpu 0@timeout-ms=60000"
    steps = " ".join(f"1@{step}" for step in late.split())
    ranks = probe.ranks(2, f"sum=gpu {gives_up} barrier {steps} barrier")
    finish(ranks)
    assert f"error {ABORTED}: " in ranks[1].stdout
    assert "Rank 0 has given up on this group: NCCL could not" in ranks[1].stdout


def test_a_send_ends_though_its_stream_waits_for_a_receive_that_hangs(probe):
    connect = "0@send=1 1@receive=0 1@send=0 0@receive=1 barrier"
    calls = "0@start=receive 0@timeout-ms=300 0@start=send 0@try-wait=1 0@try-wait=0 0@free"
    ranks = probe.ranks(2, f"{connect} 1@await-file=go {calls}", {"DOUBLE_SEND_BUFFER": 0})
    assert ranks[0].wait() == 0
    assert code_of(ranks[0], "wait=1") == TIMED_OUT
    assert code_of(ranks[0], "wait=0") == ABORTED
    finish(ranks)


def test_a_call_that_expires_in_the_queue_harms_none_before_it(probe):
    queue = f"sum=gpu 1@await-file=go {'start ' * 200} 0@timeout-ms=1 0@start 0@timeout-ms=60000"
    waits = "0@device wait=199 0@try-wait=200 free barrier"
    ranks = probe.ranks(2, f"{queue} {waits}")
    ranks[0].wait_for_output("device: ")
    finish(ranks)
    assert "still waiting for an earlier one" in results(ranks[0], "wait=200")[0]


def test_one_calls_deadline_ends_all_that_are_on_its_stream(probe):
    calls = "0@start 0@timeout-ms=300 0@start 0@try-wait=1 0@try-wait=0 0@try-sum=gpu 0@free"
    ranks = probe.ranks(2, f"sum=gpu 1@await-file=go {calls}")
    assert ranks[0].wait() == 0
    assert re.search("error 3: .*could not finish .* in 300ms", results(ranks[0], "wait=1")[0])
    assert "Another call of the group failed" in results(ranks[0], "wait=0")[0]
    assert "An earlier call failed" in results(ranks[0], "sum=gpu")[0]
    finish(ranks)


def test_a_call_ends_though_it_is_behind_another_groups_that_hangs(probe):
    connect = "second-group start start=second wait=0 wait=1"
    calls = "0@start 0@timeout-ms=300 0@start=second 0@try-wait=3 0@try-wait=2"
    ranks = probe.ranks(2, f"{connect} 1@free 1@await-file=go {calls} 0@free")
    assert ranks[0].wait() == 0
    assert code_of(ranks[0], "wait=3") == TIMED_OUT
    assert code_of(ranks[0], "wait=2") == ABORTED
    finish(ranks)


@pytest.mark.parametrize("death", ["error", "hang"])
def test_a_dead_peer_ends_every_call_in_flight(probe, death):
    waits = "0@try-wait=0 0@try-wait=199"
    steps = f"sum=gpu 1@await-file=never {'0@start ' * 200} 0@device {waits} 0@exit=1"
    survivor, victim = probe.ranks(2, steps, {"DOUBLE_PEER_DEATH": death})
    survivor.wait_for_output("device: ")
    victim.kill()
    assert survivor.wait() == 1
    for step in ("wait=0", "wait=199"):
        assert re.search(f"error {ABORTED}: .*rank 1", results(survivor, step)[0], re.I)


def test_a_call_is_seen_to_end_while_the_next_waits_to_connect(probe):
    # Rank 1 comes to the second call only once rank 0 has seen the first one end.
    steps = "second-group sum=gpu start 0@start=second wait=0 barrier 1@start=second wait=1 free"
    finish(probe.ranks(2, steps, {"DOUBLE_CONNECT": "lazily"}))


def test_a_cancelled_call_lets_go_of_its_buffer(probe):
    ranks = probe.ranks(2, "sum=gpu barrier 1@await-file=go 0@start 0@cancel=0 0@free")
    assert ranks[0].wait() == 0
    finish(ranks)


def test_an_objects_second_round_is_launched_before_its_first_has_ended(probe):
    # A broadcast for the label, and then one for each round. Rank 1 never starts the first round.
    steps = "try-object-mib=20 1@await-file=never exit=1"
    sender = probe.rank(0, 2, steps, {"DOUBLE_FAIL": "ncclBroadcast:3", "MUSTER_TIMEOUT": 20})
    fails = {"DOUBLE_FAIL": "ncclBroadcast:2", "DOUBLE_ABORT": "hang"}
    receiver = probe.rank(1, 2, steps, fails)
    assert sender.wait() == 1
    assert "could not start the broadcast" in results(sender, "object-mib=20")[0]
    receiver.kill()


def test_an_exit_amid_calls_keeps_its_status_and_the_blame(probe):
    # The first calls give Gloo time to connect: it aborts if a peer goes in the middle of that.
    steps = f"sum=gpu {'start ' * 200} wait=199 1@start barrier 1@exit=3 0@await-file=never"
    launcher = probe.launch(2, steps, status=3)
    assert re.search("First failure: rank 1 .* exited with status 3", launcher.stderr)
