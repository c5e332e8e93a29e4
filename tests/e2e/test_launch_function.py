"""`muster.launch` and `python -m muster`."""

import os
import signal
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from harness import live_processes, run, ssh, wait_until

HOLD = """
    import muster, os, signal, time

    def hold():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: open(f"got.{number}", "a").close())
        print("up")
        while not os.path.exists("done"):
            time.sleep(0.01)
        print("saved")

    try:
        muster.launch(hold, flags=["--shutdown-timeout=600"])
    except KeyboardInterrupt:
        print("interrupted")
"""


def litter():
    return os.listdir(tempfile.gettempdir())


def test_results_come_by_rank_and_output_through_sys_stdout(python):
    Path("code").mkdir()
    Path("code/helper.py").write_text("OFFSET = 100")
    job = python.run("""
        import contextlib, dataclasses, io, os, sys
        import muster
        sys.path.append("code")
        import helper

        @dataclasses.dataclass
        class Result:
            rank: int
            total: int
            text: str

        def work(data, *, scale):
            with muster.init() as job:
                os.write(1, f"é {job.rank}\\n".encode())
                total = muster.all_reduce(len(data)) * scale + helper.OFFSET
                return Result(job.rank, total, os.environ["TEXT"])

        with contextlib.redirect_stdout(io.StringIO()) as shown:
            results = muster.launch(
                work, [bytes(5_000_000)], {"scale": 2}, nproc_per_node=3, env={"TEXT": "a $b"}
            )
        assert results == [Result(rank, 30_000_100, "a $b") for rank in range(3)], results
        assert sorted(shown.getvalue().splitlines()) == ["é 0", "é 1", "é 2"]
    """)
    assert job.stdout == ""
    assert litter() == []


def test_a_failure_has_the_verdict_and_the_traceback_of_code_that_has_no_file(python):
    python.run("""
        import linecache, muster, os
        cell = "def work():\\n    if os.environ['RANK'] == '1': raise ValueError('loss is NaN')\\n"
        linecache.cache["cell-1"] = (len(cell), None, cell.splitlines(True), "cell-1")
        exec(compile(cell, "cell-1", "exec"))
        try:
            muster.launch(work, nproc_per_node=2, max_restarts=1)
        except muster.JobFailedError as error:
            assert (error.rank, error.exit_status, error.verdict["restarts_used"]) == (1, 1, 1)
            assert "raise ValueError('loss is NaN')" in error.traceback
            assert "rank 1" in str(error) and "ValueError: loss is NaN" in str(error)
        else:
            assert False
    """)
    assert litter() == []


@pytest.mark.parametrize(
    ("second_time", "shown"), [("pass", "['2', '2']"), ("sys.exit(0)", "Rank 0 left no result")]
)
def test_no_result_is_from_before_a_restart(python, second_time, shown):
    job = python.run(f"""
        import glob, muster, os, sys, time

        def work():
            place = os.environ["MUSTER_GENERATION"], os.environ["RANK"]
            if place == ("1", "1"):
                while not glob.glob(os.path.dirname(sys.argv[0]) + "/result.1.0.*"):
                    time.sleep(0.01)
                sys.exit(3)
            if place == ("2", "0"):
                {second_time}
            return place[0]

        try:
            print(muster.launch(work, nproc_per_node=2, max_restarts=1))
        except muster.JobFailedError as error:
            print(error)
    """)
    assert job.stdout.startswith(shown)


@pytest.mark.parametrize("twice", [False, True])
def test_an_interrupt_stops_the_job_and_a_second_kills_it(python, twice):
    caller = python.start(HOLD)
    caller.wait_for_output("^up$")
    os.killpg(caller.pid, signal.SIGINT)
    wait_until(Path("got.2").exists, "the worker to get SIGINT")
    if twice:
        os.killpg(caller.pid, signal.SIGINT)
    else:
        Path("done").touch()
    assert caller.wait() == 0
    assert caller.stdout.split() == ["up", *([] if twice else ["saved"]), "interrupted"]
    assert (live_processes(), litter()) == ({}, [])


def test_the_job_stops_when_its_caller_is_killed(python):
    caller = python.start(HOLD)
    caller.wait_for_output("^up$")
    caller.kill()
    wait_until(Path("got.15").exists, "the worker to get SIGTERM")
    Path("done").touch()
    wait_until(lambda: not live_processes(), "all processes to end")
    assert litter() == []


def test_mistakes_name_their_cause(python):
    python.run("""
        import muster, sys, threading

        def refused(kind, text, *arguments, **named):
            try:
                muster.launch(*arguments, **named)
            except kind as error:
                assert text in str(error), error
            else:
                assert False, text

        refused(TypeError, "must be a function", 3)
        refused(TypeError, "not strings", print, "text")
        refused(ValueError, "cannot be pickled", print, [threading.Lock()])
        refused(ValueError, "--nproc-per-node is '0'", print, nproc_per_node=0)
        refused(ValueError, "unknown flag --lable", print, flags=["--lable"])
        for hosts in ([], "gpu[1-2]", ["-oX=y"], "a,,b"):
            refused(ValueError, "not one host", print, hosts=hosts)
        refused(muster.JobFailedError, "result cannot be pickled", lambda: threading.Lock())
        sys.modules["cloudpickle"] = None
        refused(muster.UnavailableError, "pip install cloudpickle", print)
    """)
    assert litter() == []


# Gives a host a /tmp of its own, in which only the folders of the tests remain.
OWN_TMP = """
cd "$1" && mount -t tmpfs none /tmp && mkdir -p "$1" && mount --no-canonicalize --rbind . "$1"
"""


@pytest.mark.parametrize("shared", [False, True])
def test_hosts_need_no_shared_folder(prefix, network, tmp_path_factory, shared):
    front, *hosts = network.add_hosts("front", "a", "b")
    for host in [] if shared else hosts:
        host.run("sh", "-c", OWN_TMP, "sh", tmp_path_factory.getbasetemp())
    program = """
        import muster, os, sys

        def work(data):
            print("on", os.uname().nodename)
            if not data and os.environ["RANK"] == "2":
                raise ValueError("no data")
            return os.uname().nodename, data[::-1], os.path.dirname(sys.argv[0])

        data = os.urandom(5_000_000)
        results = muster.launch(work, [data], hosts=["a:2", "root@b"])
        assert [result[:2] for result in results] == [(host, data[::-1]) for host in "aab"]
        print(results[0][2], file=open("folder", "w"), end="")
        try:
            muster.launch(work, [b""], hosts="a:2,b")
        except muster.JobFailedError as error:
            print(error.verdict["first_failure"]["host"], error.traceback.splitlines()[-1])
        try:
            muster.launch(work, [b""], hosts="a,front")
        except muster.UnavailableError as error:
            print(error)
    """
    with ssh.servers(hosts, tmp_path_factory.mktemp("ssh")) as shell:
        env = {"MUSTER_SSH": shell.command, "PYTHONPATH": prefix / "lib/python"}
        job = front.run(sys.executable, "-c", textwrap.dedent(program), env=env)
        for host in hosts:
            host.run("test", "!", "-e", Path("folder").read_text())
    assert "on b" in job.stdout
    assert "b ValueError: no data\n" in job.stdout
    assert "Cannot exchange files with front: ssh: connect to host" in job.stdout


def test_the_module_is_the_command_and_lends_its_python(prefix, muster, torch_python):
    env = {"PYTHONPATH": prefix / "lib/python"}
    module = [torch_python, "-m", "muster"]
    assert run(*module, "--version", env=env).stdout == run(muster, "--version").stdout
    Path("main.py").write_text("import sys; print(sys.executable); sys.exit(5)")
    assert run(*module, "run", "main.py", env=env, status=5).stdout == f"{torch_python}\n"
    missing = run(*module, env=env | {"MUSTER_BINARY": "/absent"}, status=127)
    assert "no muster binary at /absent" in missing.stderr
