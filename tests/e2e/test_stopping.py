"""Stopping a worker loses neither a checkpoint under way, nor one saved on the signal."""

import re
import signal
import textwrap
from pathlib import Path

import pytest
from harness import live_processes, run, start
from jobs import Job, sh

# Rank 1 fails when rank 0 says so. The next generation ends at once.
PAIR = """
import os, pathlib, sys, time

def now_fail():
    pathlib.Path("fail").touch()

def write(file, seconds):
    for _ in range(int(seconds * 10)):
        file.write(os.urandom(1 << 16))
        file.flush()
        time.sleep(0.1)

if os.environ["MUSTER_GENERATION"] != "1":
    sys.exit(0)
if os.environ["RANK"] == "1":
    while not os.path.exists("fail"):
        time.sleep(0.01)
    os._exit(3)
{}
pathlib.Path("whole").touch()
time.sleep(999)
"""

CHECKPOINTS = {
    "one-file": """
        with open("model", "wb") as file:
            write(file, 2); now_fail(); write(file, 2)""",
    "just-begun": """
        with open("model", "wb") as file:
            write(file, 0.1); now_fail(); write(file, 1)""",
    "only-opened": """
        with open("model", "wb") as file:
            now_fail(); time.sleep(3); write(file, 0.2)""",
    "settings-first": """
        time.sleep(7)
        pathlib.Path("config.json").write_text("{}")
        now_fail(); time.sleep(0.5)
        with open("model", "wb") as file:
            write(file, 0.2)""",
    "pause-in-a-file": """
        with open("model", "wb") as file:
            write(file, 0.2); now_fail(); time.sleep(4); write(file, 0.2)""",
    "pauses-between-files": """
        for part in range(4):
            pathlib.Path(f"part{part}").write_bytes(os.urandom(1 << 20))
            now_fail(); time.sleep(0.8)""",
    "in-memory-file-system": """
        with open("/dev/shm/model", "wb") as file:
            write(file, 0.5); now_fail(); write(file, 3)""",
    "in-a-child": """
        if os.fork() == 0:
            with open("model", "wb") as file:
                write(file, 0.5); now_fail(); write(file, 3)
            os._exit(0)
        assert os.wait()[1] == 0""",
}


def script(code):
    Path("worker.py").write_text(PAIR.format(textwrap.dedent(code)))
    return "python3", "worker.py"


def needs_counted_writes():
    """Files that are closed again show only on a file system that counts its pages."""
    before = Path("/proc/self/io").read_text()
    Path("sample").write_bytes(bytes(1 << 16))
    if Path("/proc/self/io").read_text().split()[11] == before.split()[11]:
        pytest.skip("the temporary folder is in memory")


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_checkpoint_is_finished_when_another_node_fails(muster, network, kind):
    if kind in ("pauses-between-files", "settings-first"):
        needs_counted_writes()
    flags = "--nnodes=2", "--max-restarts=1"
    job = Job(muster, network, 2, *flags, command=script(CHECKPOINTS[kind]))
    job.start("n1", "n2")
    job.wait(0)
    assert Path("whole").exists()
    assert "First failure: rank 1" in job.nodes["n1"].stderr


def test_it_is_finished_behind_a_wrapper_and_on_the_failed_node(muster):
    worker = sh(" ".join(script(CHECKPOINTS["one-file"])) + "; exit $?")
    job = run(muster, "run", "--nproc-per-node=2", "--no-python", *worker, status=3)
    assert job.stderr.count("rank 0 is writing files") == 1
    assert Path("whole").exists()


def test_a_crashed_worker_leaves_its_child_to_finish(muster):
    code = """
        if os.fork() == 0:
            with open("model", "wb") as file:
                write(file, 1.5); pathlib.Path("crash").touch(); write(file, 2)
            pathlib.Path("whole").touch()
            os._exit(0)
        while not os.path.exists("crash"):
            time.sleep(0.01)
        os._exit(4)"""
    run(muster, "run", "--no-python", *script(code), status=4)
    assert Path("whole").exists()


def test_a_restart_on_request_waits_too_and_the_writers_broken_step_is_no_failure(muster):
    code = """
        with open("model", "wb") as file:
            write(file, 0.5); print("writing", flush=True); write(file, 2)
        pathlib.Path("whole").touch()
        sys.exit("RuntimeError: Connection closed by peer [127.0.0.1]:1")"""
    job = start(muster, "run", "--no-python", *script(code))
    job.wait_for_output("^writing$")
    run(muster, "restart")
    assert job.wait() == 0
    assert Path("whole").exists()


@pytest.mark.parametrize("opening", ['"train.log", "a"', '"events.bin", "w"'])
def test_a_log_is_no_checkpoint(muster, opening):
    code = f"""
        log = open({opening}, buffering=1)
        for step in range(600):
            print("step", step, "loss", 1 / (step + 1), file=log)
            print("x" * 2000)
            time.sleep(0.05)
            if step == 50:
                now_fail()"""
    flags = "--nproc-per-node=2", "--shutdown-timeout=600"
    run(muster, "run", *flags, "--no-python", *script(code), status=3, env={"PYTHONUNBUFFERED": 1})
    assert not Path("whole").exists()


def test_nor_is_a_file_that_each_new_child_inherits(muster):
    code = """
        [ $RANK = 1 ] && { until [ -e ready ]; do sleep 0.05; done; exit 3; }
        exec 3>progress >output
        echo begun >&3
        for step in $(seq 60); do sleep 0.05; done
        : >ready
        while :; do sleep 0.05; done"""
    flags = "--nproc-per-node=2", "--shutdown-timeout=600"
    assert "writing" not in run(muster, "run", *flags, "--no-python", *sh(code), status=3).stderr


def test_nor_is_a_named_pipe(muster):
    code = """
        [ $RANK = 1 ] && { until [ -e ready ]; do sleep 0.05; done; exit 3; }
        mkfifo pipe
        exec 3<>pipe 4>pipe
        : >ready
        exec sleep 99"""
    flags = "--nproc-per-node=2", "--shutdown-timeout=600"
    assert "writing" not in run(muster, "run", *flags, "--no-python", *sh(code), status=3).stderr


ENDLESS = """
    import signal
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("told")))
    with open("model", "wb") as file:
        write(file, 0.2); now_fail(); print("writing", flush=True); write(file, 999)"""


def test_a_writer_that_never_ends_is_signalled_within_the_grace(muster):
    flags = "--nproc-per-node=2", "--shutdown-timeout=3"
    assert "told" in run(muster, "run", *flags, "--no-python", *script(ENDLESS), status=3).stdout


def test_a_signal_to_muster_does_not_wait_for_a_writer(muster):
    job = start(muster, "run", "--shutdown-timeout=999", "--no-python", *script(ENDLESS))
    job.wait_for_output("^writing$")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert "told" in job.stdout


SAVES_WITH_LOADER = """
import signal, time, torch
from torch.utils.data import DataLoader

batches = iter(DataLoader(range(10**6), num_workers=1))
next(batches)
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(1))
print("up")
while not stopping:
    next(batches)
    time.sleep(0.01)
for _ in range(100):
    next(batches)
    time.sleep(0.01)
torch.save({}, "saved")
print("saved")
"""


@pytest.mark.parametrize(
    "wrapper",
    [
        'exec "$@"',
        '"$@"; : >next',
        '"$@" 2>&1 | tee log; : >next',
        'trap : TERM; "$@"; exit',
        'timeout 999 "$@"; : >next',
    ],
    ids=["none", "shell", "tee", "trap", "timeout"],
)
def test_a_data_loader_lives_while_its_worker_saves(muster, torch_python, wrapper):
    Path("train.py").write_text(SAVES_WITH_LOADER)
    job = start(muster, "run", "--no-python", *sh(wrapper), torch_python, "-u", "train.py")
    job.wait_for_output("^up$")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert job.stdout == "up\nsaved\n"
    assert not Path("next").exists()
    assert live_processes() == {}


def test_a_helper_is_signalled_once_its_parent_has_gone(muster):
    code = """
        (trap 'echo helper told; exit' TERM; echo up; while :; do sleep 0.05 & wait; done) &
        trap 'sleep 0.5; echo saved; exit' TERM
        wait"""
    job = start(muster, "run", "--shutdown-timeout=999", "--no-python", *sh(code))
    job.wait_for_output("^up$")
    job.signal(signal.SIGTERM)
    assert (job.wait(), job.stdout) == (143, "up\nsaved\nhelper told\n")


def test_the_child_of_a_wrapper_that_dies_does_not_wait_for_other_ranks(muster):
    Path("wrapper.py").write_text("import subprocess, sys; subprocess.run(sys.argv[1:])")
    inner = " ".join(sh("trap ': >told; exit' TERM; echo up; sleep 999 & wait"))
    code = f"""
        [ $RANK = 1 ] && exec python3 wrapper.py {inner}
        trap 'until [ -e told ]; do sleep 0.05; done; exit' TERM; echo up; sleep 999 & wait"""
    flags = "--nproc-per-node=2", "--shutdown-timeout=999"
    job = start(muster, "run", *flags, "--no-python", *sh(code))
    job.wait_for_output("^up$", count=2)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143


UPLOAD = "(until [ -e go ]; do sleep 0.05; done; echo uploaded) &"


def test_after_a_success_leftovers_end_by_themselves(muster):
    job = start(muster, "run", "--shutdown-timeout=999", "--no-python", *sh(UPLOAD))
    job.wait_for_output(r"Waiting up to .* for what they left running: pid \d+ \(sh\)")
    Path("go").touch()
    assert (job.wait(), job.stdout) == (0, "uploaded\n")
    assert "killing" not in job.stderr


def test_what_outlasts_the_grace_is_named(muster):
    job = run(muster, "run", "--shutdown-timeout=0.5", "--no-python", *sh("sleep 999 & echo $!"))
    assert re.search(rf"killing .* pid {job.stdout.strip()} \(sleep\)", job.stderr)


def test_a_signal_ends_the_wait_for_leftovers(muster):
    job = start(muster, "run", "--shutdown-timeout=999", "--no-python", *sh(UPLOAD))
    job.wait_for_output("Waiting up to")
    job.signal(signal.SIGINT)
    job.wait()
    assert "killing" in job.stderr
    assert live_processes() == {}
