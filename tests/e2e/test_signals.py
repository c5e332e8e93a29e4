"""Signals reach every rank, with time to save, and workers start with a clean slate."""

import os
import re
import resource
import signal
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2
from subprocess import PIPE

import pytest
from harness import live_processes, run, start, wait_until
from harness.terminal import Terminal

# Prints each signal that it gets, and minds none. It ends when the file `end` appears.
LISTENER = """
import os, signal, sys

def say(text):
    os.write(1, f"{os.environ['RANK']} {text}\\n".encode())

names = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2"
numbers = [getattr(signal, name) for name in names.split()]
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
say("up")
ending = False
while (got := signal.sigtimedwait(numbers, 0.02)) or not ending:
    if got:
        say(signal.Signals(got.si_signo).name)
    ending = os.path.exists("end")
say("saved")
"""
RANKS = range(4)


def sh(script):
    return ["--no-python", "sh", "-c", script]


class Job:
    """Two nodes with two listeners each."""

    def __init__(self, muster, *flags, wrapper=(), **options):
        Path("listener.py").write_text(LISTENER)
        job = [*wrapper, muster, "run", "--nnodes=2", "--nproc-per-node=2", *flags]
        self.nodes = [start(*job, f"--node-rank={n}", "listener.py", **options) for n in range(2)]
        self.wait_for("up")

    def wait_for(self, word, times=1):
        for node in self.nodes:
            node.wait_for_output(rf"^\d {word}$", count=2 * times, stream="stdout")

    def wait(self, status):
        """Returns what each rank said after "up", which must be the same for all."""
        assert [node.wait() for node in self.nodes] == [status] * 2
        text = "".join(node.stdout for node in self.nodes)
        said = [re.findall(rf"^{rank} (\w+)$", text, re.MULTILINE) for rank in RANKS]
        assert said == [said[0]] * len(RANKS)
        return said[0][1:]

    def end(self, status):
        Path("end").touch()
        return self.wait(status)


@pytest.mark.parametrize("receiver", [0, 1], ids=["master", "other"])
@pytest.mark.parametrize("number", [SIGTERM, SIGINT, SIGHUP, SIGQUIT], ids=lambda s: s.name)
def test_a_stop_signal_reaches_all_ranks_and_lets_them_save(muster, number, receiver):
    """Guarantee 5: every node gives the same account, and the signal's status."""
    job = Job(muster)
    job.nodes[receiver].signal(number)
    job.wait_for(number.name)
    assert job.end(128 + number) == [number.name, "saved"]
    (verdict,) = {node.stderr[node.stderr.index("muster: job") :] for node in job.nodes}
    assert number.name in verdict


def test_sigterm_stops_a_job_that_has_restarts_left(muster):
    job = Job(muster, "--max-restarts=3")
    for node in job.nodes:
        node.signal(SIGTERM)
    job.wait_for("SIGTERM")
    assert job.end(143) == ["SIGTERM", "saved"]


def test_repeated_sigterm_does_not_cut_the_grace_short(muster):
    job = Job(muster)
    for _ in range(2):
        for node in job.nodes:
            node.signal(SIGTERM)
        job.wait_for("SIGTERM")
    # Whatever the second SIGTERM set off is done when this has made the round.
    job.nodes[1].signal(SIGUSR1)
    job.wait_for("SIGUSR1")
    assert job.end(143) == ["SIGTERM", "SIGUSR1", "saved"]


def test_sigterm_to_every_process_as_slurm_sends_it(muster):
    job = Job(muster)
    for pid in live_processes():
        os.kill(pid, SIGTERM)
    job.wait_for("SIGTERM")
    Path("end").touch()
    for node in job.nodes:
        assert node.wait() == 143
        assert node.stdout.count("saved") == 2


def test_workers_are_killed_after_the_shutdown_timeout(muster):
    """Guarantee 6. The flag wins over the variable."""
    job = Job(muster, "--shutdown-timeout=1", env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": 999})
    job.nodes[1].signal(SIGTERM)
    assert job.wait(143) == ["SIGTERM"]
    # Or the user would trust a checkpoint that is half written.
    for node in job.nodes:
        assert re.search("SIGKILL.*--shutdown-timeout|--shutdown-timeout.*SIGKILL", node.stderr)


@pytest.mark.parametrize(
    ("env", "grace"),
    [
        ({}, 30),
        ({"SLURM_JOB_ID": 7}, 25),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, 25),
        ({"SLURM_JOB_ID": 7, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": 48}, 48),
    ],
    ids=["plain", "slurm", "kubernetes", "variable"],
)
def test_the_default_grace_depends_on_the_environment(muster, env, grace):
    # What a worker leaves running gets five sixths of the grace, and muster says how much is left.
    job = start(muster, "run", *sh("until [ -e end ]; do sleep 0.02; done &"), env=env)
    left = float(job.wait_for_output(r"Waiting up to ([\d.]+)s ")[1])
    assert grace * 5 / 6 - 5 < left <= grace * 5 / 6
    Path("end").touch()
    assert job.wait() == 0


def test_the_same_grace_applies_before_a_restart(muster):
    Path("listener.py").write_text(LISTENER)
    script = """
        [ "$TORCHELASTIC_RESTART_COUNT" = 0 ] || exec echo again
        [ "$RANK" = 0 ] && exec python3 listener.py
        read line; exit 1"""
    flags = ["--nproc-per-node=2", "--max-restarts=1", "--max-restart-delay=0"]
    job = start(muster, "run", *flags, "--shutdown-timeout=1", *sh(script), stdin=PIPE)
    job.wait_for_output("^0 up$")
    job.popen.stdin.close()
    assert (job.wait(), job.stdout) == (0, "0 up\n0 SIGTERM\nagain\nagain\n")
    assert "rank 0 outlasted --shutdown-timeout" in job.stderr


def test_a_stop_signal_reaches_a_workers_children(muster):
    # A wrapper script dies of the signal at once, and the real worker still has to save.
    Path("listener.py").write_text(LISTENER)
    job = start(muster, "run", *sh("python3 listener.py; true"))
    job.wait_for_output("^0 up$")
    job.signal(SIGTERM)
    job.wait_for_output("^0 SIGTERM$")
    wait_until(lambda: not any(c.startswith("sh ") for c in live_processes().values()), "sh's end")
    Path("end").touch()
    assert (job.wait(), job.stdout) == (143, "0 up\n0 SIGTERM\n0 saved\n")


def test_a_suspended_worker_can_save_too(muster):
    job = start(muster, "run", *sh("trap 'echo saved; exit' TERM; echo $$$$; kill -STOP $$$$"))
    stat = Path("/proc", job.wait_for_output(r"^\d+$")[0], "stat")
    wait_until(lambda: ") T " in stat.read_text(), "a stopped worker")
    job.signal(SIGTERM)
    assert job.wait() == 143
    assert "saved" in job.stdout


@pytest.mark.parametrize("at_terminal", [0, 1], ids=["master", "other"])
def test_a_second_ctrl_c_kills_all_nodes_at_once(muster, at_terminal):
    Path("listener.py").write_text(LISTENER)
    job = [muster, "run", "--nnodes=2", "--shutdown-timeout=999"]
    user = Terminal(*job, f"--node-rank={at_terminal}", "listener.py")
    other = start(*job, f"--node-rank={1 - at_terminal}", "listener.py")
    user.wait_for("up$")
    other.wait_for_output("up$")

    user.type("\x03")
    user.wait_for("Ctrl-C again")
    user.wait_for(r"\d SIGINT$")
    other.wait_for_output(r"\d SIGINT$")
    user.type("\x03")
    assert [user.process.wait(), other.wait()] == [130, 130]
    assert "saved" not in user.text + other.stdout


def test_ctrl_c_does_not_start_a_restart(muster):
    job = Job(muster, "--max-restarts=3")
    job.nodes[1].signal(SIGINT)
    job.wait_for("SIGINT")
    assert job.end(130) == ["SIGINT", "saved"]


@pytest.mark.parametrize("number", [SIGINT, SIGTERM], ids=lambda s: s.name)
def test_a_signal_ends_the_wait_for_the_master(muster, number):
    node = start(muster, "run", "--nnodes=2", "--node-rank=1", "--no-python", "true")
    node.wait_for_output("waiting for the master")
    node.signal(number)
    assert node.wait() == 128 + number


@pytest.mark.parametrize("receiver", [0, 1], ids=["master", "other"])
def test_user_signals_reach_each_worker_once(muster, receiver):
    job = Job(muster)
    for times, number in [(1, SIGUSR1), (1, SIGUSR2), (2, SIGUSR1)]:
        job.nodes[receiver].signal(number)
        job.wait_for(number.name, times)
    assert job.end(0) == ["SIGUSR1", "SIGUSR2", "SIGUSR1", "saved"]


def test_a_user_signal_spares_a_workers_children(muster):
    # Data loaders have no handler for it.
    script = "trap 'echo got' USR1; sleep 99 & echo up; wait; kill $!; wait $!; echo child $?"
    job = start(muster, "run", *sh(script))
    job.wait_for_output("^up$")
    job.signal(SIGUSR1)
    assert (job.wait(), job.stdout) == (0, "up\ngot\nchild 143\n")


def test_a_user_signal_does_not_end_a_node_that_waits(muster):
    job = [muster, "run", "--nnodes=2"]
    early = start(*job, "--node-rank=1", "--no-python", "true")
    early.wait_for_output("waiting for the master")
    early.signal(SIGUSR1)
    run(*job, "--node-rank=0", "--no-python", "true")
    assert early.wait() == 0


def test_signals_to_handle_makes_a_user_signal_stop_the_job(muster):
    job = Job(muster, "--signals-to-handle=SIGTERM,SIGUSR1")
    for number in (SIGUSR2, SIGUSR1):
        job.nodes[1].signal(number)
        job.wait_for(number.name)
    assert job.end(128 + SIGUSR1) == ["SIGUSR2", "SIGUSR1", "saved"]


def test_a_signal_that_is_not_handled_leaves_no_worker(muster):
    """Guarantee 6."""
    worker = sh("trap 'echo saved; exit' TERM; echo up; read line")
    job = start(muster, "run", "--signals-to-handle=SIGUSR1", *worker, stdin=PIPE)
    job.wait_for_output("^up$")
    job.signal(SIGTERM)
    assert job.wait() in (143, -SIGTERM)
    wait_until(lambda: not live_processes(), "the end of the worker")
    assert job.stdout == "up\nsaved\n"


def test_nohup_is_respected(muster):
    job = Job(muster, wrapper=["nohup"])
    for node in job.nodes:
        node.signal(SIGHUP)
    job.nodes[1].signal(SIGUSR1)
    job.wait_for("SIGUSR1")
    assert job.end(0) == ["SIGUSR1", "saved"]
    assert run("nohup", muster, "run", *sh("kill -HUP $$$$; echo alive")).stdout == "alive\n"


def test_closing_the_terminal_stops_the_job_with_grace(muster):
    script = "trap 'echo saving && touch saved; exit' HUP; echo up; while :; do sleep 0.01; done"
    user = Terminal(muster, "run", *sh(script))
    user.wait_for("^up$")
    user.hang_up()
    assert user.process.wait() == 129
    assert Path("saved").exists()


def test_workers_start_with_a_clean_signal_state(muster):
    def spoil():
        for number in (SIGINT, SIGQUIT, SIGTERM, SIGUSR1, signal.SIGPIPE, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    job = run(muster, "run", "--no-python", "cat", "/proc/self/status", preexec_fn=spoil)
    masks = dict(re.findall(r"^(SigPnd|ShdPnd|SigBlk|SigIgn):\s+(\w+)$", job.stdout, re.MULTILINE))
    assert masks == dict.fromkeys(["SigPnd", "ShdPnd", "SigBlk", "SigIgn"], "0" * 16)


def test_workers_have_the_users_limits_and_umask(muster):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.umask(0o027)
        os.nice(3)

    show = sh("cat /proc/self/limits >$RANK; umask >>$RANK; nice >>$RANK")
    run(*show[1:], env={"RANK": "direct"}, preexec_fn=limit)
    # muster itself needs more descriptors than the soft limit allows.
    run(muster, "run", "--nproc-per-node=40", *show, preexec_fn=limit)
    assert {Path(str(rank)).read_text() for rank in range(40)} == {Path("direct").read_text()}


@pytest.mark.parametrize("flags", [[], ["--tee=3"], ["--stdin=0"]], ids=str)
def test_workers_have_none_of_musters_descriptors(muster, flags):
    job = [muster, "run", "--nnodes=2", "--nproc-per-node=2", *flags]
    worker = sh("ls /proc/$$$$/fd; true")
    env = {"GLOG_log_dir": ".", "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "fd "}
    for node in [start(*job, f"--node-rank={n}", *worker, env=env) for n in range(2)]:
        assert node.wait() == 0
        assert sorted(re.findall(r"\d+", node.stdout)) == list("001122")


def test_a_save_that_fails_is_reported(muster):
    job = start(muster, "run", *sh("trap 'exit 5' TERM; echo up; sleep 99 & wait"))
    job.wait_for_output("^up$")
    job.signal(SIGTERM)
    assert job.wait() == 143
    assert re.search(r"while stopping, rank 0 .* exited with status 5", job.stderr)


def test_the_signalled_host_waits_for_a_node_with_more_grace(muster):
    """Guarantee 5."""
    script = "trap '' TERM; echo $$$$; until [ -e end ]; do sleep 0.02; done"
    flags = ["--insecure", "--nnodes=2", *sh(script)]
    nodes = [
        start(muster, "run", f"--node-rank={rank}", f"--shutdown-timeout={grace}", *flags)
        for rank, grace in enumerate([0.1, 999])
    ]
    hasty, patient = (int(node.wait_for_output(r"^\d+$")[0]) for node in nodes)
    nodes[0].signal(SIGTERM)
    wait_until(lambda: hasty not in live_processes(), "the end of the shorter grace")
    assert patient in live_processes()
    Path("end").touch()
    assert [node.wait() for node in nodes] == [143, 143]
    assert nodes[0].stderr == nodes[1].stderr


def test_a_second_ctrl_c_gets_past_a_stuck_keeper(muster):
    job = start(muster, "run", "--shutdown-timeout=999", *sh("echo $PPID; exec sleep 99"))
    job.wait_for_output(r"^\d+$")
    os.kill(int(job.stdout), signal.SIGSTOP)
    job.signal(SIGINT)
    job.signal(SIGQUIT)
    assert job.wait() == 130
    assert live_processes() == {}
