"""`muster exec`, with the real torchrun under it."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from harness import live_processes, run, ssh, start, wait_until
from harness.terminal import Terminal

# With `fail`, rank 1 exits with 7. With `hold`, all count their signals until `done` exists.
WORKER = """
import json, os, signal, sys, time
rank = os.environ["RANK"]
seen = {
    "python": sys.executable,
    "arguments": sys.argv[1:],
    "finders": [f.find_spec.__code__.co_filename for f in sys.meta_path if hasattr(f, "watch")],
    "own": getattr(sys, "own_sitecustomize", False),
    "preloaded": "wave" in sys.modules,
    "host": os.uname().nodename,
}
with open(f"seen.{rank}", "w") as file:
    json.dump({**os.environ, **seen}, file)
if "hold" in sys.argv:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.write(1, b"got %d\\n" % number))
os.write(1, f"up {rank}\\n".encode())
while "hold" in sys.argv and not os.path.exists("done"):
    time.sleep(0.01)
if "fail" in sys.argv and rank == "1":
    while not os.path.exists("seen.0") or not os.path.getsize("seen.0"):
        time.sleep(0.01)
    sys.exit(7)
if "hold" in sys.argv:
    os.write(1, b"saved\\n")
"""

LAUNCH = """
import sys
from torch.distributed.launcher.api import LaunchConfig, elastic_launch
config = LaunchConfig(1, 1, 2, rdzv_backend="c10d", rdzv_endpoint="localhost:0", {more})
print("returned", elastic_launch(config, {entrypoint})("worker.py", 5))
"""


@pytest.fixture(autouse=True)
def _worker():
    Path("worker.py").write_text(WORKER)


def seen(rank=0):
    return json.loads(Path(f"seen.{rank}").read_text())


def litter():
    return os.listdir(tempfile.gettempdir())


def on_path(program):
    return {"PATH": f"{program.parent}:/usr/bin:/bin"}


def assert_same_python(python):
    assert Path(seen()["python"]).parent == python.parent


def test_torchrun_by_its_path_has_one_verdict_and_the_jobs_status(muster, each_torch_python):
    torchrun = each_torch_python.with_name("torchrun")
    job = run(
        *(muster, "exec", "--max-restarts=1", "--report=report.json", "--label", torchrun),
        *("--nproc_per_node=2", "--max_restarts=5", "worker.py", "fail", "a b", "--label"),
        status=7,
    )
    assert job.stdout.count("[testhost:1] up 1") == 2
    assert job.stderr.count(" failed after ") == 1
    assert "Traceback" not in job.stderr
    assert json.loads(Path("report.json").read_text())["restarts_used"] == 1
    assert seen(1)["arguments"] == ["fail", "a b", "--label"]
    assert_same_python(each_torch_python)
    assert litter() == []


def test_the_old_launcher_passes_the_local_rank_and_its_output_flags(muster, each_torch_python):
    job = run(
        *(muster, "exec", each_torch_python, "-m", "torch.distributed.launch"),
        *("--nproc_per_node=2", "--master_port=1234", "--role=r", "--tee=1:1", "--log_dir=logs"),
        *("-m", "worker"),
    )
    assert sorted(job.stdout.splitlines()) == ["[r1]:up 1", "up 0"]
    assert seen(1)["arguments"] in (["--local-rank=1"], ["--local_rank=1"])
    assert (seen()["MASTER_PORT"], seen()["MUSTER_GENERATION"]) == ("1234", "1")
    assert [path.read_text() for path in Path("logs").rglob("stdout.log")] == ["up 1\n"]


def test_run_path_under_the_module(muster, torch_python):
    module = [torch_python, "-m", "torch.distributed.run"]
    run(muster, "exec", *module, "--standalone", "--run-path", "worker.py", "x")
    assert (seen()["arguments"], seen()["MUSTER_GENERATION"]) == (["x"], "1")
    assert_same_python(torch_python)


def test_by_name_from_a_script_that_replaces_pythonpath_and_hides_the_status(muster, torchrun):
    script = "mkdir in; cd in; PYTHONPATH=/x torchrun --nproc-per-node 2 ../worker.py fail; true"
    words = [muster, "exec", "--report=report.json", "sh", "-c", script]
    run(*words, env=on_path(torchrun), status=7)
    assert Path("report.json").exists()
    os.chdir("in")
    assert_same_python(torchrun)
    assert seen(1)["PYTHONPATH"].endswith(":/x")


def test_workers_have_the_users_sitecustomize_and_the_warm_start_but_no_hook(muster, torchrun):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import sys; sys.own_sitecustomize = True")
    env = on_path(torchrun) | {"PYTHONPATH": Path("own").absolute()}
    tool = (
        "import sys, torch.distributed.run as r; assert sys.own_sitecustomize;r.main(['worker.py'])"
    )
    run(muster, "exec", "--preload=wave", "python", "-c", tool, env=env)
    assert seen()["own"] and seen()["preloaded"]
    assert seen()["PATH"] == env["PATH"]
    assert "muster-exec-" not in seen()["PYTHONPATH"] + str(seen()["finders"])


def test_a_program_given_to_elastic_launch_returns_to_its_caller(muster, torch_python):
    tool = LAUNCH.format(more="max_restarts=4", entrypoint="sys.executable")
    job = run(muster, "exec", torch_python, "-c", tool)
    assert job.stdout.endswith("returned {0: None, 1: None}\n")
    assert (seen()["arguments"], seen()["TORCHELASTIC_MAX_RESTARTS"]) == (["5"], "4")
    assert "MUSTER_GENERATION" in seen()


@pytest.mark.parametrize(
    ("more", "entrypoint", "message"),
    [
        ("", "print", "the function print, and not a program. Start a function with muster.launch"),
        ("metrics_cfg={'a': 'b'}", "sys.executable", "nothing like metrics_cfg={'a': 'b'}"),
    ],
)
def test_what_has_no_translation_is_refused(muster, torch_python, more, entrypoint, message):
    tool = LAUNCH.format(more=more, entrypoint=entrypoint)
    job = run(muster, "exec", torch_python, "-c", tool, status=2)
    assert message in job.stderr
    assert job.stdout == ""
    assert litter() == []


def test_two_nodes_meet(muster, torchrun, network):
    flags = ["--nnodes=2", "--master-addr=a", "--master-port=1234"]
    jobs = [
        host.start(muster, "exec", torchrun, *flags, f"--node-rank={rank}", "worker.py")
        for rank, host in enumerate(network.add_hosts("a", "b"))
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    assert (seen(1)["host"], seen(1)["WORLD_SIZE"], seen(1)["MUSTER_GENERATION"]) == ("b", "2", "1")


def test_hosts_replace_the_tools_placement(muster, torchrun, network, tmp_path_factory):
    front, *hosts = network.add_hosts("front", "a", "b")
    with ssh.servers(hosts, tmp_path_factory.mktemp("ssh")) as shell:
        words = [muster, "exec", "--hosts=a,b", torchrun, "--master-port=1234", "worker.py"]
        front.run(*words, env={"MUSTER_SSH": shell.command})
    assert (seen(0)["host"], seen(1)["host"]) == ("a", "b")
    assert_same_python(torchrun)


@pytest.mark.parametrize("launcher", ["torchrun", "./torchrun", "muster run"])
def test_with_no_pytorch_a_name_or_a_link_gets_the_flags(muster, launcher):
    Path("torchrun").symlink_to(muster)
    env = {"PATH": f"{muster.parent}:/usr/bin:/bin", "PYTHON_EXEC": sys.executable}
    words = [*launcher.split(), "--nproc-per-node=3", "--", "worker.py"]
    job = run(muster, "exec", "--nproc-per-node=1", "--env=A=b c", *words, env=env)
    assert (job.stdout, job.stderr, seen()["A"]) == ("up 0\n", "", "b c")


def assert_stopped_with_grace(job, output, number):
    wait_until(lambda: f"got {number}" in output(), "the worker to get the signal")
    Path("done").touch()
    assert job.wait() == 128 + number
    assert output().count(f"got {number}") == 1
    assert "saved" in output()
    assert "Traceback" not in output()
    assert litter() == []


def test_ctrl_c_reaches_the_workers_once(muster, torchrun):
    terminal = Terminal(muster, "exec", torchrun, "worker.py", "hold")
    terminal.wait_for("up 0")
    terminal.type("\x03")
    assert_stopped_with_grace(terminal.process, lambda: terminal.text, signal.SIGINT)


def test_a_second_ctrl_c_kills(muster, torchrun):
    terminal = Terminal(muster, "exec", torchrun, "--shutdown-timeout=600", "worker.py", "hold")
    terminal.wait_for("up 0")
    terminal.type("\x03")
    terminal.wait_for("got 2")
    terminal.type("\x03")
    assert terminal.process.wait() == 130


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_stops_the_job_and_then_the_script(muster, torchrun, send, number):
    script = "torchrun worker.py hold; touch next"
    job = start(muster, "exec", "sh", "-c", script, env=on_path(torchrun))
    job.wait_for_output("up 0")
    send(job.pid, number)
    assert_stopped_with_grace(job, lambda: job.stdout + job.stderr, number)
    # The shell does not wait for torchrun to exit.
    wait_until(lambda: not live_processes(), "all processes to end")
    assert not Path("next").exists()


def test_the_job_stops_if_muster_exec_is_killed(muster):
    job = start(muster, "exec", "torchrun", "worker.py", "hold")
    job.wait_for_output("up 0")
    job.kill()
    wait_until(lambda: "got 15" in job.stdout, "the worker to get SIGTERM")
    Path("done").touch()
    wait_until(lambda: not live_processes(), "all processes to end")


def test_a_signal_reaches_a_command_that_has_no_job_yet(muster):
    job = start(muster, "exec", "sh", "-c", "echo up; exec sleep 99")
    job.wait_for_output("up")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert litter() == []


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["true"], 0, "'true' started no job through muster. Either"),
        (["sh", "-c", "exit 3"], 3, "'sh' started no job through muster."),
        (["absent"], 127, "cannot run 'absent': No such file"),
        (["--hang-timeout=soon", "touch", "ran"], 2, "--hang-timeout is 'soon'"),
        (["--no-python", "touch", "ran"], 2, "unknown flag --no-python"),
        ([], 2, "no command to run"),
    ],
)
def test_a_command_that_launches_nothing(muster, words, status, message):
    assert message in run(muster, "exec", *words, status=status).stderr
    assert not Path("ran").exists()
    assert litter() == []
