"""The Python package in a process that is interrupted, forks, fails or exits."""

import signal
from pathlib import Path

import pytest
from harness import sanitizer

# Says "waiting" from a second thread once the main one is in a call, so the GIL was released.
ANNOUNCE = """
import signal, sys, threading, time
from array import array
from pathlib import Path
import muster

def announce():
    main = threading.main_thread().ident
    while not sys._current_frames()[main].f_code.co_filename.endswith("_call.py"):
        time.sleep(0.01)
    time.sleep(0.1)
    print("waiting")

def until(name):
    while not Path(name).exists():
        time.sleep(0.01)
"""

BLOCKING_CALLS = {
    "connecting": "muster.all_reduce(array('d', [1]), group=muster.new_group())",
    "all_reduce": "muster.all_reduce(array('d', [1]))",
    "scalar": "muster.all_reduce(1)",
    "recv": "muster.recv(bytearray(1), 1)",
    "barrier": "muster.barrier()",
    "object": "muster.scatter_object(src=1)",
    "split": "muster.split(0)",
    "wait": "muster.barrier(sync_op=False).wait()",
    "finalize": "muster.barrier(sync_op=False); muster.finalize(timeout=600)",
    "store": "muster.store.wait('never')",
    "lock": "muster.store.lock('held').__enter__()",
}


@pytest.mark.parametrize("call", BLOCKING_CALLS)
def test_ctrl_c(python, call):
    first, second = python.by_hand(
        2,
        ANNOUNCE
        + f"""
if muster.init().rank == 1:
    with muster.store.lock("held"):
        muster.all_reduce(1)
        time.sleep(600)
muster.all_reduce(1)
threading.Thread(target=announce).start()
{BLOCKING_CALLS[call]}
""",
    )
    first.wait_for_output("^waiting$")
    first.signal(signal.SIGINT)
    assert first.wait(timeout=8) == -signal.SIGINT
    assert first.stderr.rstrip().endswith("KeyboardInterrupt")
    second.kill()


def test_ctrl_c_in_init(python):
    lonely = python.start(
        ANNOUNCE + "threading.Thread(target=announce).start(); muster.init()",
        env={"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": 2, "RANK": 0},
    )
    lonely.wait_for_output("^waiting$")
    lonely.signal(signal.SIGINT)
    assert lonely.wait(timeout=8) == -signal.SIGINT


def test_a_signal_handler_that_returns_leaves_the_call_running(python):
    first, second = python.by_hand(
        2,
        ANNOUNCE
        + """
signal.signal(signal.SIGUSR1, lambda *_: Path("handled").touch())
if muster.init().rank == 0:
    threading.Thread(target=announce).start()
else:
    until("handled")
print(muster.all_reduce(1))
""",
    )
    first.wait_for_output("^waiting$")
    first.signal(signal.SIGUSR1)
    assert (first.wait(), second.wait()) == (0, 0)
    assert first.stdout == "waiting\n2\n"


def test_a_lock_that_is_granted_as_ctrl_c_arrives_is_released(python):
    first, second = python.by_hand(
        2,
        ANNOUNCE
        + """
def interrupt(*_):
    Path("interrupted").touch()
    until("released")
    muster.store.contains("its reply follows the grant")
    raise KeyboardInterrupt

signal.signal(signal.SIGINT, interrupt)
if muster.init().rank == 0:
    muster.barrier()
    threading.Thread(target=announce).start()
    try:
        with muster.store.lock("a"):
            pass
    except KeyboardInterrupt:
        muster.barrier()
else:
    with muster.store.lock("a"):
        muster.barrier()
        until("interrupted")
    Path("released").touch()
    muster.barrier()
    with muster.store.lock("a", timeout=10):
        print("locked")
muster.barrier()
""",
    )
    first.wait_for_output("^waiting$")
    first.signal(signal.SIGINT)
    assert (first.wait(), second.wait()) == (0, 0)
    assert second.stdout == "locked\n"


ENDINGS = {
    "the end": ("pass", 0),
    "exit 0 in a block": ("with job: sys.exit(0)", 0),
    "an exception": ("1 / 0", 1),
    "exit 3": ("sys.exit(3)", 3),
    "exit 3 in a block": ("with job: sys.exit(3)", 3),
    "an exception, and finalize at exit": ("atexit.register(muster.finalize); 1 / 0", 1),
    "an exception while a call is under way": ("muster.recv(0, 0, sync_op=False); 1 / 0", 1),
    "an exception while a thread waits": ("Thread(target=muster.barrier).start(); 1 / 0", 1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_peers_tell_an_orderly_end_from_a_failure(python, ending):
    code, status = ENDINGS[ending]
    first, second = python.by_hand(
        2,
        f"""
        import atexit, sys, muster
        from threading import Thread
        job = muster.init()
        muster.all_reduce(1)
        if job.rank == 1:
            {code}
        else:
            try:
                muster.store.wait("never", timeout={30 if status else 0.5})
            except muster.Error as error:
                print(type(error).__name__, error)
        """,
    )
    assert second.wait(timeout=8) == status
    first.wait()
    if status:
        assert first.stdout.startswith("AbortedError") and "ank 1" in first.stdout
    else:
        assert first.stdout.startswith("TimedOutError")


def test_the_verdict_blames_the_exception_that_ended_a_block(python):
    job = python.start(
        """
        import muster
        with muster.init() as job:
            muster.all_reduce(1)
            if job.rank == 1:
                raise ValueError("loss is NaN")
            muster.all_reduce(1)
        """,
        ranks=3,
    )
    assert job.wait() == 1
    verdict = job.stderr.partition("First failure: ")[2]
    assert verdict.startswith("rank 1 ") and "ValueError: loss is NaN" in verdict


def test_work_that_is_under_way_at_exit_completes(python):
    first, second = python.by_hand(
        2,
        """
        import os, time, muster
        from pathlib import Path

        class LastWords:
            def __del__(self, mkdir=os.mkdir):
                mkdir("exiting")

        if muster.init().rank == 0:
            last_words = LastWords()
            muster.broadcast(bytearray(b"x") * 5_000_000, sync_op=False)
        else:
            while not Path("exiting").exists():
                time.sleep(0.01)
            print(muster.broadcast(bytearray(5_000_000)).count(b"x"))
        """,
    )
    assert (first.wait(), second.wait()) == (0, 0)
    assert (first.stderr, second.stdout) == ("", "5000000\n")


@sanitizer.skip("it allows no thread in a forked child", under=("tsan",))
def test_a_forked_child_is_outside_the_job_and_harms_nothing(python):
    job = python.run(
        """
        import os, sys, muster
        with muster.init() as job:
            muster.all_reduce(1)
            if job.rank == 1:
                muster.store.wait("forked")
            work = muster.all_reduce(1, sync_op=False)
            for status in 0, 1:
                if (pid := os.fork()) == 0:
                    assert not muster.is_initialized()
                    for call in muster.get_rank, muster.barrier, work.wait:
                        try:
                            call()
                        except muster.InvalidStateError:
                            continue
                        os._exit(9)
                    muster.heartbeat()
                    del work
                    sys.exit(status)
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == status
            muster.store.set("forked", "")
            print(work.wait(), muster.all_reduce(2))
        """,
        ranks=2,
    )
    assert job.stdout == "2 4\n" * 2


def test_init_works_again_and_nothing_works_between(python):
    job = python.run(
        """
        import muster
        def outside():
            for call in muster.get_rank, muster.get_world_size, muster.barrier, muster.new_group:
                try:
                    call()
                except muster.InvalidStateError:
                    continue
                raise AssertionError(call)
            muster.heartbeat()
            muster.finalize()
        for _ in range(2):
            outside()
            with muster.init() as job:
                print(muster.all_gather(job.rank))
        outside()
        """,
        ranks=2,
    )
    assert job.stdout == "[0, 1]\n" * 4


def test_a_bad_environment_is_no_job_of_one(python):
    program = "import muster; print(muster.init())"
    assert "rank 0 of 1" in python.run(program).stdout
    partial = python.start(program, env={"RANK": 1})
    assert partial.wait() == 1
    assert "muster.InvalidArgumentError: " in partial.stderr and "WORLD_SIZE" in partial.stderr


def test_a_handle_keeps_its_error(python):
    first, second = python.by_hand(
        2,
        """
        import time, muster
        from datetime import timedelta
        if muster.init().rank == 1:
            time.sleep(600)
        work = muster.barrier(sync_op=False, timeout=timedelta(milliseconds=200))
        try:
            work.wait()
        except TimeoutError as error:
            assert work.is_completed() and work.error is error
            assert time.monotonic() > work.deadline - 0.01
            print(error)
        """,
    )
    assert first.wait() == 0
    assert "rank 1" in first.stdout
    second.kill()


def test_heartbeats_hold_off_the_hang_timeout(python):
    job = python.start(
        """
        import time, muster
        for _ in range(30):
            muster.heartbeat()
            time.sleep(0.1)
        open("survived", "w")
        time.sleep(600)
        """,
        ranks=1,
        flags=["--hang-timeout=2"],
    )
    assert job.wait() == 124
    assert Path("survived").exists()
