"""Guarantee 6: nothing outlives its job, and nothing outside the job is signalled."""

import contextlib
import os
import re
import signal
import tempfile
from pathlib import Path

import pytest
from harness import live_processes, run, start, wait_until
from jobs import Job, account, run_sh, sh, signal_all

# `daemon NAME ACTION` starts an orphan in a session of its own, which does ACTION on SIGTERM.
DAEMON = """
daemon() {
  (setsid sh -c "trap '$2' TERM; : >$1.up; while :; do sleep 0.05; done" &)
  until [ -e $1.up ]; do sleep 0.01; done
}
"""
TWO_DAEMONS = f"""{DAEMON}
daemon polite 'sleep 0.1; : >polite.saved; exit'
daemon stubborn ': >stubborn.told'
"""
GRACE = "--shutdown-timeout=4"


def start_with_daemons(muster, *before, code=""):
    worker = sh(f"{TWO_DAEMONS}{code}\necho up; while :; do sleep 0.05; done")
    node = start(*before, muster, "run", GRACE, "--no-python", *worker)
    node.wait_for_output("^up$")
    return node


def assert_daemons_had_their_grace():
    assert Path("polite.saved").exists()
    assert Path("stubborn.told").exists()


def wait_until_nothing_is_left():
    wait_until(lambda: not live_processes(), "all processes to end", timeout=15)


def children_of(pid):
    """Their pids, by name."""
    children = {}
    for child in live_processes():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if f"\nPPid:\t{pid}\n" in Path(f"/proc/{child}/status").read_text():
                children[Path(f"/proc/{child}/comm").read_text().strip()] = child
    return children


def keeper_of(node):
    return children_of(node.pid)["muster-keeper"]


def init_of(container):
    return children_of(container.pid)["muster"]


@pytest.mark.parametrize("status", [0, 3])
def test_daemons_get_their_grace_and_are_gone_when_muster_exits(muster, status):
    run_sh(muster, f"{TWO_DAEMONS}exit {status}", GRACE, status=status)
    assert live_processes() == {}
    assert_daemons_had_their_grace()


def test_a_child_in_the_workers_own_group_gets_sigterm_too(muster):
    code = """
        (trap ': >saved; exit' TERM; : >up; while :; do sleep 0.05; done) &
        until [ -e up ]; do sleep 0.01; done
    """
    run_sh(muster, code, GRACE, status=0)
    assert Path("saved").exists()


def test_a_worker_that_ignores_sigterm_is_killed_after_the_grace(muster):
    node = start_with_daemons(muster, code="trap '' TERM")
    node.signal(signal.SIGTERM)
    assert node.wait() == 143
    assert live_processes() == {}
    assert_daemons_had_their_grace()
    assert "Stopped by muster: rank 0" in account(node)


def test_a_leftover_that_keeps_changing_its_pid_is_caught(muster):
    hop = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
while not os.fork():
    os.setsid()
    with open("hops", "a") as file:
        file.write(".")
    time.sleep(0.002)
os._exit(0)
"""
    flags = "--shutdown-timeout=0.3", "--no-python"
    node = run(muster, "run", *flags, "python3", "-c", hop, timeout=20)
    assert Path("hops").stat().st_size > 1
    assert "SIGKILL did not end" not in node.stderr
    assert live_processes() == {}


def test_what_a_preflight_leaves_is_gone_before_the_workers_start(muster):
    preflight = "--preflight=setsid sleep 999 & echo $! >left"
    run_sh(muster, "test -s left && ! test -e /proc/$(cat left)", preflight, status=0)


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with-its-group"])
def test_after_sigkill_to_the_agent_all_get_their_grace(muster, kill):
    node = start_with_daemons(muster, code="trap 'echo saving; sleep 0.2; echo saved; exit' TERM")
    kill(node.pid, signal.SIGKILL)
    wait_until_nothing_is_left()
    assert_daemons_had_their_grace()
    assert node.stdout == "up\nsaving\nsaved\n"
    assert os.listdir(tempfile.gettempdir()) == []


def test_after_sigkill_to_the_keeper_the_agent_cleans_up(muster):
    node = start_with_daemons(muster)
    os.kill(keeper_of(node), signal.SIGKILL)
    assert node.wait() != 0
    assert live_processes() == {}
    assert_daemons_had_their_grace()
    assert "keeper" in account(node)


def test_an_elastic_job_goes_on_without_a_node_whose_keeper_was_killed(muster, network):
    job = Job(muster, network, 2, "--nnodes=1:2", "--max-restarts=1", last_call_timeout=600)
    job.start("n1", "n2")
    job.running_on("n1", "n2")
    os.kill(keeper_of(job.nodes["n2"]), signal.SIGKILL)
    assert job.nodes.pop("n2").wait() == 69
    job.running_on("n1")
    job.finish()


def test_after_sigkill_to_both_the_workers_die(muster):
    """Only the kernel is left to act, and it reaches workers but not their descendants."""
    worker = sh("trap '' TERM HUP; echo up; exec sleep 999")
    node = start(muster, "run", "--nproc-per-node=2", "--no-python", *worker)
    node.wait_for_output("^up$", count=2)
    both = [node.pid, keeper_of(node)]
    signal_all(both, signal.SIGSTOP)
    signal_all(both, signal.SIGKILL)
    wait_until_nothing_is_left()


def test_the_keeper_ignores_what_a_scheduler_sends_to_every_process(muster):
    node = start(muster, "run", "--no-python", *sh("echo up; until [ -e go ]; do sleep 0.05; done"))
    node.wait_for_output("^up$")
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP"):
        os.kill(keeper_of(node), signal.Signals[name])
    Path("go").touch()
    assert node.wait() == 0


as_pid_1 = pytest.mark.parametrize(
    "container",
    [("unshare", "--pid", "--fork", "--mount-proc"), ("unshare", "--pid", "--fork")],
    ids=["own-proc", "outer-proc"],
)


@as_pid_1
def test_as_pid_1_it_takes_sigterm_and_gives_all_their_grace(muster, container):
    node = start_with_daemons(muster, *container)
    os.kill(init_of(node), signal.SIGTERM)
    assert node.wait(timeout=15) == 143
    assert_daemons_had_their_grace()


@as_pid_1
def test_as_pid_1_it_ends_leftovers_between_generations(muster, container):
    """Guarantee 2. The kernel would end them only with the container."""
    code = """
        [ -e left ] && ! kill -0 $(cat left) && exit 0
        setsid sh -c 'trap "" TERM; echo $$ >left; exec sleep 999' &
        until [ -s left ]; do sleep 0.01; done
        exit 3
    """
    flags = "--max-restarts=1", "--shutdown-timeout=0.3", "--no-python"
    run(*container, muster, "run", *flags, *sh(code), timeout=15)


def test_as_pid_1_it_reaps_the_orphans_of_a_visitor(muster):
    node = start_with_daemons(muster, "unshare", "--pid", "--fork", "--mount-proc")
    init = init_of(node)
    run("nsenter", f"--target={init}", "--pid", "sh", "-c", "sleep 998 &")
    orphan = wait_until(
        lambda: next((pid for pid, line in live_processes().items() if line == "sleep 998"), None),
        "the orphan",
    )
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{orphan}").exists(), "the zombie to be reaped", timeout=10)
    os.kill(init, signal.SIGKILL)
    node.wait()


OUTSIDER = """(
  trap ': >signalled' TERM INT HUP
  : >outsider.up
  until [ -e go ]; do sleep 0.05; done
  : >survived
)"""


def assert_the_outsider_was_left_alone():
    Path("go").touch()
    wait_until_nothing_is_left()
    assert Path("survived").exists()
    assert not Path("signalled").exists()


@pytest.mark.parametrize("victim", ["agent", "keeper"])
def test_a_child_of_the_shell_that_became_muster_is_not_signalled(muster, victim):
    shell = sh(f'{OUTSIDER} &\nuntil [ -e outsider.up ]; do sleep 0.01; done\nexec "$@"')
    node = start_with_daemons(muster, *shell)
    if victim == "agent":
        node.signal(signal.SIGTERM)
    else:
        os.kill(keeper_of(node), signal.SIGKILL)
    node.wait()
    assert_the_outsider_was_left_alone()


def test_an_orphan_of_such_a_child_is_not_signalled_either(muster):
    """As when a job script starts a service that turns itself into a daemon a moment later."""
    service = f"(until [ -e started ]; do sleep 0.01; done; {OUTSIDER} &) &"
    worker = sh(": >started; until [ -e outsider.up ]; do sleep 0.05; done; sleep 0.1")
    run(*sh(f'{service}\nexec "$@"'), muster, "run", "--no-python", *worker)
    assert_the_outsider_was_left_alone()


@pytest.fixture
def freezer():
    """A cgroup whose frozen processes do not die of SIGKILL, as when stuck in a driver."""
    cgroups = Path("/proc/self/cgroup").read_text()
    own = re.search(r"^\d+:freezer:(.*)", cgroups, re.MULTILINE)
    if not own:
        pytest.skip("only the freezer of cgroup v1 holds back SIGKILL")
    group = Path(f"/sys/fs/cgroup/freezer{own[1]}/muster-test-{os.urandom(4).hex()}")
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a freezer cgroup: {error}")
    yield group
    (group / "freezer.state").write_text("THAWED")
    wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
    group.rmdir()


def test_a_process_that_outlasts_sigkill_is_named_and_its_node_stays_out(muster, network, freezer):
    job = Job(muster, network, 2, "--nnodes=1:2", "--max-restarts=1", "--shutdown-timeout=0.1")
    job.start("n1", "n2")
    healthy, stuck = job.running_on("n1", "n2")
    (freezer / "cgroup.procs").write_text(str(stuck.pid))
    (freezer / "freezer.state").write_text("FROZEN")
    wait_until(lambda: "FROZEN" in (freezer / "freezer.state").read_text(), "the freeze")
    healthy.fail()
    assert job.nodes.pop("n2").wait(timeout=50) == 69
    job.nodes["n1"].wait_for_output(f"n2 is kept out: SIGKILL did not end pid {stuck.pid} ")
    job.running_on("n1")
    job.finish()
