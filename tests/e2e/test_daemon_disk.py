"""`muster master` on a disk that is nearly or quite full."""

import signal
import sys
import threading
from pathlib import Path

import pytest
from disks import MB, fill_disk, free_bytes, mount_disk
from harness import run, wait_until
from test_daemon import UNTIL_DONE, Daemon

FORMAT_1 = Path(__file__).with_name("data") / "state_format_1.sql"


def write(count, size, flags=""):
    return f"for i in $(seq {count}); do head -c {size} /dev/zero | kv set {flags} k$i; done"


def until(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


@pytest.fixture
def daemon(muster):
    mount_disk("disk", 200)
    instance = Daemon(muster)
    instance.command.append("--state-dir=disk/state")
    yield instance
    if instance.process.returncode is None:
        instance.stop()


@pytest.fixture
def rival():
    """Once it is started, it takes all room on the disk as soon as there is any."""
    stop = threading.Event()

    def fill():
        with open("disk/filler", "ab", buffering=0) as filler:
            while not stop.is_set():
                try:
                    filler.write(bytes(MB))
                except OSError:
                    stop.wait(0.001)

    thread = threading.Thread(target=fill)
    yield thread
    stop.set()
    if thread.ident:
        thread.join()


def state_bytes():
    return sum(path.stat().st_size for path in Path("disk/state").iterdir())


FREEING = {
    "end of job": ("--job", "exit 0"),
    "end of generation": ("", "exit 1"),
    "delete": ("--job", "for i in $(seq 12); do kv delete k$i; done"),
    "replace": ("--job", "for i in $(seq 12); do kv set k$i small; done"),
}


@pytest.mark.parametrize("full", [False, True], ids=["room", "full"])
@pytest.mark.parametrize("way", FREEING)
def test_freeing_needs_no_room_and_disturbs_no_other_job(daemon, rival, way, full):
    """Guarantee 9. The other job's keys lie behind those that go, so they have to move."""
    flags, freeing = FREEING[way]
    daemon.start()
    code = f"{write(12, '10M', flags)}; echo written; {until('free')}; {freeing}"
    code = f"if [ $MUSTER_GENERATION = 1 ]; then {code}; fi; {UNTIL_DONE}"
    large = daemon.node("large", code, "--max-restarts=1")
    large.wait_for_output("^written$")
    run("sh", "-c", "head -c 12M /dev/urandom >value")
    code = """
    kv set value <value; kv set count 0; echo written; count=0
    until [ -e done ]; do count=$((count + 1)); [ $(kv add count 1) = $count ]; done
    kv get value | cmp - value
    """
    other = daemon.node("other", code)
    other.wait_for_output("^written$")
    if full:
        rival.start()
        wait_until(lambda: free_bytes("disk") == 0, "a full disk")

    Path("free").touch()
    wait_until(lambda: state_bytes() < 30 * MB or daemon.process.returncode, "the room")
    assert daemon.process.returncode is None
    daemon.restart()
    Path("done").touch()
    assert (large.wait(), other.wait(), other.stderr) == (0, 0, "")


def test_very_many_small_keys_are_freed_on_a_full_disk(daemon, rival, prefix):
    daemon.start()
    Path("many.py").write_text(
        "import muster\nmuster.init()\n"
        "for n in range(6000): muster.store.set(f'{n * 7919 % 6000:0900}', bytes(1000))"
    )
    code = f"python3 many.py; echo written; {UNTIL_DONE}"
    node = daemon.node("j", code, env={"PYTHONPATH": prefix / "lib/python"})
    node.wait_for_output("^written$")
    assert state_bytes() > 30 * MB
    rival.start()
    wait_until(lambda: free_bytes("disk") == 0, "a full disk")
    Path("done").touch()
    assert node.wait() == 0
    wait_until(lambda: state_bytes() < 15 * MB, "the room")
    assert daemon.node("next", "kv set key value").wait() == 0


def test_room_that_was_freed_can_be_used_at_once(daemon):
    daemon.start()
    code = f"{write(3, '40M', '--job')}; kv delete k1; kv delete k2; {write(3, '40M', '--job')}"
    for _ in range(2):
        assert daemon.node("j", code).wait() == 0


def test_a_job_that_writes_more_than_fits_leaves_room_for_others(daemon):
    """Guarantee 9."""
    daemon.start()
    code = f"""
    for size in 40M 8M 1M 100K 1000; do
      while head -c $size /dev/zero | kv set k$n; do n=$((n + 1)); done
    done
    echo refused; {UNTIL_DONE}
    """
    steady = "echo up; until [ -e done ]; do kv set k$((n = n + 1)) 1; kv delete k$n; done"
    before = daemon.node("before", steady)
    before.wait_for_output("^up$")
    greedy = daemon.node("greedy", code)
    greedy.wait_for_output("^refused$")
    assert "disk has no room" in greedy.stderr
    assert daemon.node("after", write(4, "2M")).wait() == 0
    Path("done").touch()
    assert (before.wait(), greedy.wait()) == (0, 0)


# Leaves what a master did that deleted 120 MB in one transaction: a log that fills the disk, and
# whose last commit has not reached the file.
DELETE_AT_ONCE = """
import os, sqlite3, sys, zlib
database = sqlite3.connect("disk/state/state.db", isolation_level=None)
database.execute("PRAGMA locking_mode = EXCLUSIVE")
database.executescript(open(sys.argv[1]).read())
database.execute("PRAGMA secure_delete = ON")
(job,) = database.execute("SELECT job FROM records").fetchone()
piece = bytes(256 << 10)
for key in range(121):
    database.execute("BEGIN")
    for number, data in enumerate([b"%d" % (100 + key), *[piece] * 4]):
        row = job, b"0\\0k%d" % key, number, 4 * len(piece), zlib.crc32(data), data
        database.execute("INSERT INTO records VALUES (?, 2, ?, ?, 0, ?, ?, ?)", row)
    database.execute("COMMIT")
try:
    database.execute("DELETE FROM records WHERE NOT lasting")
except sqlite3.OperationalError:
    os._exit(0)
os._exit(1)
"""


def test_it_starts_on_a_disk_that_its_own_log_has_filled(daemon):
    Path("disk/state").mkdir()
    run(sys.executable, "-c", DELETE_AT_ONCE, FORMAT_1)
    assert free_bytes("disk") == 0
    daemon.start()
    assert daemon.node("new", write(1, "5M")).wait() == 0
    node = daemon.node("kept", "echo $(kv list) $(kv get step)", "--max-restarts=5")
    assert (node.wait(), node.stdout) == (0, "step 1200\n")
    wait_until(lambda: state_bytes() < 15 * MB, "the room")


def test_jobs_run_on_a_disk_that_something_else_has_filled(daemon):
    daemon.start()
    fill_disk("disk")
    daemon.restart()
    code = "kv add nodes 1; kv barrier all; ! head -c 5M /dev/zero | kv set large"
    nodes = [daemon.node("j", code, "--nnodes=2") for _ in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]


def test_events_that_cannot_be_written_show_in_its_status(daemon):
    daemon.start("--events=/dev/full")
    assert daemon.node("j", "true").wait() == 0
    daemon.process.signal(signal.SIGTERM)
    assert daemon.process.wait() == 74
