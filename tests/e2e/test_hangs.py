"""--hang-timeout: what is a hang and what is not, and the stacks in its verdict."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import run, start, wait_until
from harness.process import clean_environment
from jobs import Job, account, run_sh, sh

# Rank 2 is stuck in another function than the rest. The two also differ in native code.
STUCK = """
import os, select, time
def load_batch():
    select.select([], [], [])
def all_reduce():
    os.read(os.pipe()[0], 1)
print("up", flush=True)
load_batch() if os.environ["RANK"] == "2" else all_reduce()
"""

# Busy for twice the timeout of 1 s.
BUSY = "for i in $(seq 20); do {}; sleep 0.1; done"
BEAT = "touch $MUSTER_HEARTBEAT_FILE"


def path_with(*tools):
    """A PATH that has these programs and no other."""
    folder = Path("bin").absolute()
    folder.mkdir()
    for tool in tools:
        if not (program := shutil.which(tool, path=clean_environment()["PATH"])):
            pytest.skip(f"{tool} is not installed")
        (folder / tool).symlink_to(program)
    return {"PATH": folder}


def stacks(verdict):
    return re.findall(r"^Stack of (ranks? \S+):\n((?:  .*\n)+)", verdict, re.MULTILINE)


def test_the_odd_rank_stands_out_on_every_node(muster, network):
    """Guarantee 5."""
    path_with("py-spy")
    Path("train.py").write_text(STUCK)
    flags = "--nnodes=2", "--nproc-per-node=2", "--hang-timeout=2"
    job = Job(muster, network, 2, *flags, command=("python3", "train.py"))
    job.start("n1", "n2")
    verdict = job.verdict(124)
    assert verdict.startswith("muster: job j1 hung")
    (odd, odd_stack), (rest, common_stack) = stacks(verdict)
    assert (odd, rest) == ("rank 2", "ranks 0-1,3")
    assert "load_batch" in odd_stack
    assert "all_reduce" in common_stack
    assert [stack["ranks"] for stack in job.report("n2")["stacks"]] == [[2], [0, 1, 3]]


@pytest.mark.parametrize("tool", ["eu-stack", "gdb"])
def test_native_stacks_are_grouped_too(muster, tool):
    Path("train.py").write_text(STUCK)
    flags = "--nproc-per-node=3", "--hang-timeout=2", "--no-python"
    node = run(muster, "run", *flags, sys.executable, "train.py", env=path_with(tool), status=124)
    (odd, odd_stack), (rest, common_stack) = stacks(account(node))
    assert (odd, rest) == ("rank 2", "ranks 0-1")
    assert "select" in odd_stack
    assert "read" in common_stack


def test_the_stack_is_that_of_the_program_under_a_wrapper_script(muster):
    path_with("py-spy")
    Path("train.py").write_text(STUCK)
    node = run_sh(muster, "python3 train.py 2>&1 | cat", "--hang-timeout=2", status=124)
    assert "all_reduce" in account(node)


def test_without_a_tool_the_verdict_says_what_to_install(muster):
    flags = "--hang-timeout=0.3", "--no-python"
    node = run(muster, "run", *flags, "sleep", "999", env=path_with("sleep"), status=124)
    assert "install py-spy" in account(node)


def test_a_signal_does_not_wait_for_a_tool_that_hangs(muster):
    """Guarantee 6, for the tool too."""
    env = path_with("sleep")
    Path("bin/py-spy").write_text("#!/bin/sh\n: >attached\nexec sleep 999\n")
    Path("bin/py-spy").chmod(0o755)
    node = start(muster, "run", "--hang-timeout=0.3", "--no-python", "sleep", "999", env=env)
    wait_until(Path("attached").exists, "the tool")
    node.signal(signal.SIGINT)
    assert node.wait(timeout=10) in (124, 130)


@pytest.mark.parametrize(
    ("sign", "flags"),
    [("printf .", []), ("echo step >&2", ["--redirects=3"]), (BEAT, [])],
    ids=["part-of-a-line", "redirected", "heartbeat"],
)
def test_output_or_a_heartbeat_is_a_sign_of_life(muster, sign, flags):
    run_sh(muster, BUSY.format(sign), "--hang-timeout=1", *flags, status=0)


def test_it_is_no_hang_when_only_rank_0_prints(muster, network):
    code = f"[ $RANK = 0 ] && {BUSY.format('echo step')} && touch done\n"
    code += "until [ -e done ]; do sleep 0.05; done"
    job = Job(muster, network, 2, "--nnodes=2", "--hang-timeout=1", command=sh(code))
    job.start("n1", "n2")
    job.wait(0)


@pytest.mark.parametrize("nodes, workers", [(2, 1), (1, 2)])
def test_the_quiet_ranks_get_the_whole_timeout_after_the_talking_one_ends(
    muster, network, nodes, workers
):
    code = "[ $RANK = 0 ] && for i in $(seq 25); do echo step; sleep 0.1; done && exec touch done\n"
    code += "until [ -e done ]; do sleep 0.05; done; sleep 1"
    flags = [f"--nnodes={nodes}", f"--nproc-per-node={workers}", "--hang-timeout=2"]
    job = Job(muster, network, nodes, *flags, command=sh(code))
    job.start(*job.hosts)
    job.wait(0)


def test_a_rank_that_stops_beating_is_named_though_others_go_on(muster):
    code = f"{BEAT}; [ $RANK = 1 ] && exec sleep 999; while sleep 0.1; do {BEAT}; done"
    node = run_sh(muster, code, "--nproc-per-node=2", "--hang-timeout=1", status=124)
    assert "no heartbeat from rank 1 on testhost for 1s" in account(node)


def test_the_last_rank_can_hang_after_the_others_have_succeeded(muster, network):
    command = sh("[ $RANK = 0 ] || exec sleep 999")
    job = Job(muster, network, 2, "--nnodes=2", "--hang-timeout=0.5", command=command)
    job.start("n1", "n2")
    assert [ranks for ranks, _ in stacks(job.verdict(124))] == ["rank 1"]


def test_a_suspended_worker_is_a_hang_and_the_job_restarts(muster, network):
    job = Job(muster, network, 2, "--nnodes=2", "--hang-timeout=1", "--max-restarts=1")
    job.start("n1", "n2", setup=f'sleep() {{ {BEAT}; command sleep "$@"; }}; {BEAT}')
    first = job.running_on("n1", "n2")
    job.assert_undisturbed(first, seconds=0.3)
    os.kill(first[1].pid, signal.SIGSTOP)
    assert job.running_on("n1", "n2", after=first)[0].restarts == 1
    job.finish()
    assert re.search("hung; restart 1 of 1 follows\nCause: .*rank 1 on n2", job.nodes["n1"].stderr)


def test_no_restart_on_applies_to_hangs(muster):
    flags = "--hang-timeout=0.3", "--max-restarts=1", "--no-restart-on=124"
    assert run_sh(muster, "echo up; exec sleep 999", *flags, status=124).stdout == "up\n"


def test_a_silent_save_during_the_grace_is_no_hang(muster):
    code = "trap 'sleep 2; touch saved; exit' TERM; while echo up; do sleep 0.1; done"
    node = start(muster, "run", "--hang-timeout=1", "--no-python", *sh(code))
    node.wait_for_output("^up$")
    node.signal(signal.SIGTERM)
    assert node.wait() == 143
    assert Path("saved").exists()


def test_a_script_may_beat_without_the_flag(muster):
    assert run_sh(muster, BEAT, status=0).stderr == ""
