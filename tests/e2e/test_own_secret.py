"""The secret that a user has without asking for one."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import run, start
from jobs import sh

REMEDIES = ("export MUSTER_TOKEN=", "export MUSTER_INSECURE=1", "--insecure")
WAITS = "echo up; until [ -e done ]; do sleep 0.05; done"


def home(name):
    Path(name).mkdir(exist_ok=True)
    return {"HOME": Path(name).absolute(), "XDG_CONFIG_HOME": None}


def token_in(name):
    return Path(name, ".config/muster/token")


def node(runner, muster, rank, env, *flags, nodes=2, master="127.0.0.1", code="true"):
    place = f"--nnodes={nodes}", f"--node-rank={rank}", f"--master-addr={master}"
    return runner(muster, "run", *place, *flags, "--no-python", *sh(code), env=env)


def test_another_users_node_is_refused_and_the_job_goes_on(muster, network):
    a, b, stranger = network.add_hosts("a", "b", "stranger")
    first = node(a.start, muster, 0, home("ours"), master="a")
    for flags in ([], ["--insecure"]):
        refused = node(stranger.start, muster, 1, home("theirs"), *flags, master="a", code=">ran")
        assert refused.wait(timeout=20) == 2
        assert all(remedy in refused.stderr for remedy in REMEDIES)
    second = node(b.start, muster, 1, home("ours"), master="a")
    assert [first.wait(), second.wait(), second.stderr] == [0, 0, ""]
    assert not Path("ran").exists()


@pytest.mark.parametrize("remedy", [{"MUSTER_TOKEN": "0123456789abcdef"}, {"MUSTER_INSECURE": 1}])
def test_each_remedy_joins_nodes_without_a_shared_home(muster, remedy):
    nodes = [node(start, muster, rank, home(f"home{rank}") | remedy) for rank in range(2)]
    assert [(each.wait(), each.stderr) for each in nodes] == [(0, "")] * 2
    assert os.listdir("home0") == []


def test_many_nodes_make_one_private_secret_at_once(muster):
    os.umask(0)
    os.mkfifo("gate")
    gated = sh('echo ready; : <gate; exec "$@"')

    def runner(*command, **options):
        return start(*gated, *command, **options)

    nodes = [node(runner, muster, rank, home("shared"), nodes=48) for rank in range(48)]
    for each in nodes:
        each.wait_for_output("^ready$")
    with open("gate", "w"):
        assert [each.wait() for each in nodes] == [0] * 48
    token = token_in("shared")
    assert os.listdir(token.parent) == ["token"]
    assert [path.stat().st_mode & 0o777 for path in (token, token.parent)] == [0o600, 0o700]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda token: token.chmod(0o640), "other users have access to"),
        (lambda token: token.write_text(""), "holds no secret"),
        (lambda token: (token.unlink(), os.mkfifo(token, 0o600)), "is not a file of yours"),
    ],
    ids=["open", "empty", "pipe"],
)
def test_a_spoilt_secret_is_refused_and_left_alone(muster, spoil, words):
    run(muster, "run", "--master-port=29500", "--no-python", "true", env=home("h"))
    spoil(token_in("h"))
    before = token_in("h").stat()
    refused = node(start, muster, 0, home("h"))
    assert refused.wait() == 2
    assert words in refused.stderr
    assert str(token_in("h").absolute()) in refused.stderr
    assert token_in("h").stat()[:7] == before[:7]


def test_without_a_home_only_a_job_of_several_nodes_is_refused(muster):
    env = {"HOME": "/proc/nowhere", "XDG_CONFIG_HOME": None}
    assert run(muster, "run", "--master-port=29500", "--no-python", "true", env=env).stderr == ""
    refused = node(start, muster, 0, env)
    assert refused.wait() == 2
    assert "cannot make a secret in /proc/nowhere/.config/muster/token" in refused.stderr
    assert all(remedy in refused.stderr for remedy in REMEDIES)


def test_a_job_that_opens_no_port_for_nodes_leaves_the_home_alone(muster):
    run(muster, "run", "--no-python", "true", env=home("h"))
    assert os.listdir("h") == []


def test_a_copy_of_the_file_serves_another_home(muster):
    first = node(start, muster, 0, home("one"))
    first.wait_for_output("waiting")
    shutil.copytree("one", "two")
    assert [node(start, muster, 1, home("two")).wait(), first.wait()] == [0, 0]


def test_a_standing_master_and_steering_use_it(muster):
    ours, theirs = home("ours"), home("theirs")
    master = start(muster, "master", "--listen=127.0.0.1:29400", "--state-dir=state", env=ours)
    place = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400", "--rdzv-conf=is_host=0"
    command = muster, "run", *place, "--rdzv-id=j", "--no-python", *sh(WAITS)
    job = start(*command, env=ours)
    job.wait_for_output("^up$")
    assert "different secret" in run(*command, env=theirs, status=2).stderr
    stop = muster, "stop", "--job=j", "--endpoint=127.0.0.1:29400"
    assert "different secret" in run(*stop, env=theirs, status=2).stderr
    run(*stop, env=ours)
    assert job.wait() == 143
    master.signal(signal.SIGTERM)
    master.wait()


def test_the_librarys_own_agents_use_it(probe):
    first = probe.rank(0, 2, "sum=host", home("ours"))
    stranger = probe.rank(1, 2, "sum=host", home("theirs"))
    assert stranger.wait() == 1
    assert all(remedy in stranger.stdout for remedy in REMEDIES)
    assert [probe.rank(1, 2, "sum=host", home("ours")).wait(), first.wait()] == [0, 0]


def test_a_pipeline_and_its_steps_use_it(muster):
    Path("step.sh").write_text(f"#!/bin/sh\necho port $MASTER_PORT; {WAITS}")
    Path("step.sh").chmod(0o755)
    Path("p.yaml").write_text("steps:\n  one:\n    run: [./step.sh]\n")

    def pipeline(rank, env):
        return start(muster, "pipeline", "--nnodes=2", f"--node-rank={rank}", "p.yaml", env=env)

    first = pipeline(0, home("ours"))
    assert pipeline(1, home("theirs")).wait() == 2
    second = pipeline(1, home("ours"))
    step = "--endpoint=127.0.0.1:" + first.wait_for_output(r"port (\d+)$")[1]
    assert "needs a secret" in run(muster, "status", "--insecure", step, status=2).stderr
    Path("done").touch()
    assert [first.wait(), second.wait()] == [0, 0]
