"""What muster makes of a command line: mistakes, help, and the program that it runs."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from harness import run


def executable(path, text):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def refusal(muster):
    """The message for flags that must be refused with status 2, before anything starts."""
    executable("worker", "#!/bin/sh\ntouch started\n")

    def refusal(flags, env=None):
        job = run(muster, "run", *shlex.split(flags), "./worker", env=env, status=2, timeout=10)
        assert re.fullmatch(r"muster: [^\n]+\n", job.stderr)
        assert job.stdout == ""
        assert not Path("started").exists()
        assert os.listdir(os.environ["TMPDIR"]) == []
        return job.stderr

    return refusal


# The flags, and a pattern for the mistake and then its remedy.
MISTAKES = {
    "--nnodes 0": "--nnodes is '0'.*MIN:MAX",
    "--nnodes 3:2": "--nnodes is '3:2'.*MIN <= MAX",
    "--nnodes=": "--nnodes is ''.*MIN:MAX",
    "--nnodes --standalone": "--nnodes needs a value",
    "--nproc-per-node 0": "--nproc-per-node is '0'.*from 1",
    "--nproc_per_node many": "--nproc-per-node is 'many'.*gpu, cpu, auto",
    "--nproc-per-node 99999999999": "--nproc-per-node is '9+'.*from 1 to",
    "--nnodes 2 --node-rank 2": "--node-rank is '2'.*0 to 1.*--nnodes",
    "--nnodes 2 --node-rank -1": "--node-rank is '-1'.*0 to 1",
    "--master-port 65536": "--master-port is '65536'.*65535",
    "--nnodes 2 --master-port 0": "port 0.*--master-port",
    "--nnodes 2 --master-addr testhost:4000": "--master-addr is 'testhost:4000'.*port",
    "--nnodes 2 --master-addr=": "--master-addr is ''.*host",
    "--nnodes 2 --standalone": "--standalone.*--rdzv-endpoint",
    "--nnodes 2 --rdzv-endpoint testhost": "--rdzv-endpoint is 'testhost'.*HOST:PORT",
    "--rdzv-backend c10d --rdzv-endpoint ::1:4000": r"--rdzv-endpoint.*\[IPv6\]:PORT",
    "--rdzv-backend c10d --rdzv-endpoint tcp://testhost:4000": "--rdzv-endpoint.*HOST:PORT",
    "--rdzv-conf timeout": "--rdzv-conf is 'timeout'.*key=value",
    "--rdzv-conf join_timeout=soon": "join_timeout in --rdzv-conf is 'soon'.*such as",
    "--max-restarts -1": "--max-restarts is '-1'.*at least 0",
    "--shutdown-timeout never": "--shutdown-timeout is 'never'.*such as",
    "--signals-to-handle SIGKILL": "--signals-to-handle is 'SIGKILL'.*SIGTERM",
    "--tee 4": "--tee is '4'.*both",
    "--redirects 0:1,x": "--redirects is '0:1,x'.*0:1,1:3",
    "--local-ranks-filter 0-3": "--local-ranks-filter is '0-3'.*0,2",
    "--stdin 2 --nproc-per-node 2": "--stdin is '2'.*0 to 1",
    "--log-dir /proc/logs": "/proc/logs.*--log-dir",
    "--standalone=1": "--standalone takes no value",
    "--module --no-python": "--module.*--no-python.*one of them",
    "--rdzv 1": "--rdzv is ambiguous.*--rdzv-backend.*--rdzv-id",
    "--learning-rate 0.1": "--learning-rate.*after its name",
    # What torchrun has and muster cannot have.
    "--rdzv-backend etcd": "'etcd'.*use c10d",
    "--rdzv-backend etcd-v2": "'etcd-v2'.*use c10d",
    "--rdzv-backend mine": "'mine'.*plug-in.*use c10d",
    "--rdzv-backend c10d --rdzv-conf store_type=file": "store_type.*--rdzv-endpoint",
    "--logs-specs mine": "--logs-specs.*plug-in.*--log-dir",
    "--event-log-handler console": "--event-log-handler.*plug-in.*--report",
    "--nproc-per-node xpu": "'xpu'.*give their number",
}


@pytest.mark.parametrize("flags", MISTAKES)
def test_a_mistake_is_named_with_its_remedy(refusal, flags):
    assert re.search(MISTAKES[flags], refusal(flags))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PET_NNODES", "two"),
        ("PET_NPROC_PER_NODE", "0"),
        ("PET_STANDALONE", "true"),
        ("PET_RDZV_BACKEND", "etcd"),
        ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "long"),
    ],
)
def test_a_bad_variable_is_named_in_place_of_its_flag(refusal, name, value):
    assert f"{name} is '{value}', but must be" in refusal("", env={name: value})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--nprocs-per-node", "--nproc-per-node"),
        ("--nproc_pre_node", "--nproc-per-node"),
        ("--nprocs", "--nproc-per-node"),
        ("--nodes", "--nnodes"),
        ("--num-nodes", "--nnodes"),
        ("-nnodes", "--nnodes"),
        ("--master-address", "--master-addr"),
        ("--rdvz-endpoint", "--rdzv-endpoint"),
        ("--stand-alone", "--standalone"),
        ("--logdir", "--log-dir"),
    ],
)
def test_a_mistyped_flag_gets_a_suggestion(refusal, typed, meant):
    assert f"{typed}. Did you mean {meant}?" in refusal(f"{typed}=2")


def test_an_unknown_setting_only_warns(muster):
    job = run(muster, "run", "--rdzv-conf=join_timout=5", "--no-python", "true")
    assert re.fullmatch(r"muster: warning: join_timout .*Did you mean join_timeout\?\n", job.stderr)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ([], "Usage: muster COMMAND"),
        (["run"], "SCRIPT"),
        (["run", "--nnodes"], "--nnodes needs a value"),
        (["rnu", "train.py"], "`muster run`"),
        (["help", "stauts"], "`muster status`"),
        (["train.py"], "`muster run train.py`"),
        (["--nproc-per-node=2", "train.py"], "`muster run --nproc-per-node=2"),
    ],
    ids=str,
)
def test_an_incomplete_command_says_what_it_lacks(muster, words, remedy):
    job = run(muster, *words, status=2)
    assert remedy in job.stderr
    assert job.stdout == ""


def test_every_command_has_help_that_fits_80_columns(muster):
    overview = run(muster, "--help").stdout
    assert run(muster, "help").stdout == overview
    commands = re.findall(r"^  ([\w-]+)  ", overview, re.MULTILINE)
    assert {"run", "status", "kv", "token"} < set(commands)
    texts = [overview]
    for command in commands:
        shown = run(muster, "help", command)
        assert shown.stdout.startswith(f"Usage: muster {command}")
        assert shown.stderr == ""
        for flag in ("--help", "-h"):
            assert run(muster, command, flag).stdout == shown.stdout
        texts.append(shown.stdout)
    assert [line for text in texts for line in text.splitlines() if len(line) > 80] == []


def test_help_is_grouped_and_its_examples_are_valid(muster):
    text = run(muster, "run", "--help").stdout
    assert {"Examples", "Placement", "Workers", "Output"} <= set(re.findall(r"\n(\w+):\n", text))
    examples = re.findall(r"^ +muster run (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(examples) >= 3
    Path("train.py").write_text("")
    for example in examples:
        flags, script, arguments = map(shlex.split, example.partition("train.py"))
        # Accepted flags lead to a success, or to a wait for the other nodes.
        at_once = ["--nproc-per-node=1", "--rdzv-conf=join_timeout=0.1"]
        job = run(muster, "run", *flags, *at_once, *script, *arguments, status=None)
        assert job.returncode in (0, 69)


def test_a_link_named_torchrun_acts_as_muster_run(muster):
    Path("bin").mkdir()
    Path("bin/torchrun").symlink_to(muster)
    Path("run").write_text("import os; os.write(1, os.environ['RANK'].encode())")
    path = {"PATH": f"{Path('bin').absolute()}:{Path(sys.executable).parent}"}
    for name in ("bin/torchrun", "torchrun"):
        assert run(name, "--nproc_per_node=2", "run", env=path).stdout in ("01", "10")
    assert "--nproc-per-node" in run("bin/torchrun", "--help").stdout


def test_the_order_in_which_python_is_chosen(muster):
    def python(path):
        return executable(path, f'#!/bin/sh\necho {path} "$@"\n')

    pythons = {
        path: python(path)
        for path in [
            "chosen/python",
            "linked/bin/python",
            "installed/bin/python3",
            "venv/bin/python",
            "conda/bin/python",
            "path/python3",
            "path/python",
        ]
    }
    Path("linked/bin/torchrun").symlink_to(Path(shutil.copy(muster, "installed/bin")).absolute())
    Path("train.py").write_text("")
    env = {
        "PYTHON_EXEC": pythons["chosen/python"],
        "VIRTUAL_ENV": Path("venv").absolute(),
        "CONDA_PREFIX": Path("conda").absolute(),
        "PATH": Path("path").absolute(),
    }
    for name, path in pythons.items():
        assert run("linked/bin/torchrun", "train.py", env=env).stdout == f"{name} -u train.py\n"
        path.unlink()
        env["PYTHON_EXEC"] = None

    job = run("linked/bin/torchrun", "train.py", env=env, status=127)
    assert "PYTHON_EXEC" in job.stderr


def test_a_python_exec_that_is_missing_is_not_passed_over(muster):
    Path("train.py").write_text("print('ran')")
    job = run(muster, "run", "train.py", env={"PYTHON_EXEC": "/opt/gone/python"}, status=127)
    assert "/opt/gone/python" in job.stderr
    assert job.stdout == ""


def test_the_environment_that_was_activated_last_wins(muster):
    # `conda activate` leaves VIRTUAL_ENV set, but puts its own Python first on PATH.
    venv, conda = (executable(f"{n}/bin/python", f"#!/bin/sh\necho {n}") for n in ("venv", "conda"))
    Path("train.py").write_text("")
    env = {"VIRTUAL_ENV": venv.parents[1], "CONDA_PREFIX": conda.parents[1]}
    for first, second in [(venv, conda), (conda, venv)]:
        job = run(muster, "run", "train.py", env=env | {"PATH": f"{first.parent}:{second.parent}"})
        assert job.stdout == f"{first.parents[1].name}\n"


def test_a_program_that_is_not_python_just_runs(muster):
    executable("train.sh", '#!/bin/sh\necho "$@"\n')
    shutil.copy("/bin/echo", "binary")
    for program in ["train.sh", "./train.sh", "binary", "/bin/echo", "echo"]:
        job = run(muster, "run", program, "rank", "$local_rank", env={"PYTHON_EXEC": "false"})
        assert job.stdout == "rank 0\n"


def test_whatever_python_can_run_goes_to_python(muster):
    code = "import sys; print(sys.stdout.write_through)\n"
    Path("plain").write_text(code)
    executable("tool", "#!/opt/gone/python3\n" + code)
    executable("managed.py", "#!/usr/bin/env -S uv run\n" + code)
    executable("package/__main__.py", code)
    run("python3", "-m", "zipapp", "package", "--output=app.pyz")
    for script in ["plain", "tool", "managed.py", "package", "app.pyz"]:
        assert run(muster, "run", script).stdout == "True\n"


def test_words_after_two_dashes_are_the_command(muster):
    assert run(muster, "run", "--", "echo", "--", "--nnodes=2").stdout == "-- --nnodes=2\n"
