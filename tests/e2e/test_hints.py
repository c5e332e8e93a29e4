"""A wait names its likely cause, and Ctrl-Z says what becomes of the workers."""

import signal
from pathlib import Path

import pytest
from harness import run, start, wait_until
from harness.terminal import Terminal
from jobs import sh


def hint_of(node):
    text = node.wait_for_output("^muster: hint: (.*)", stream="stderr")[1]
    node.signal(signal.SIGINT)
    node.wait()
    assert node.stderr.count("hint: ") == 1
    return text


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--node-rank={rank}", "--master-addr"),
        ("--rdzv-backend=c10d --rdzv-endpoint=localhost:4000", "--rdzv-endpoint"),
    ],
)
def test_loopback_on_several_hosts(muster, network, flags, remedy):
    nodes = [
        host.start(muster, "run", "--nnodes=2", *flags.format(rank=rank).split(), "true")
        for rank, host in enumerate(network.add_hosts("n1", "n2"))
    ]
    for node in nodes:
        text = hint_of(node)
        assert "a different machine on every host" in text and remedy in text


def test_an_endpoint_that_no_node_has(muster, network):
    host, _ = network.add_hosts("n1", "login")
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=login"]
    assert "If no node has it" in hint_of(host.start(muster, "run", *flags, "true"))


def test_the_only_node_is_given_another_machine_as_its_master(muster, network):
    host, _ = network.add_hosts("n1", "n2")
    flags = ["--master-port=4000", "true"]
    job = host.run(muster, "run", "--master-addr=n2", *flags)
    assert "n2 is not this machine, but the job has one node" in job.stderr
    assert host.run(muster, "run", "--master-addr=n1", *flags).stderr == ""


def test_a_link_named_torchrun_ignores_leftover_variables(muster, tmp_path):
    (tmp_path / "torchrun").symlink_to(muster)
    left = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 4000}
    assert run("./torchrun", "--no-python", "printenv", "WORLD_SIZE", env=left).stdout == "1\n"


@pytest.mark.parametrize(
    ("nodes", "fate"), [(1, "until their output backs up"), (2, "for up to 15s. Then they are")]
)
def test_ctrl_z(muster, nodes, fate):
    job = f"{muster} run --nnodes={nodes} --max-restarts=1"
    worker = " ".join(sh("echo up; until [ -e done ]; do sleep 0.05; done"))
    others = [start(*f"{job} --node-rank=1 {worker}".split()) for _ in range(nodes - 1)]
    terminal = Terminal("bash", "--norc", "-i", env={"PS1": "> ", "HISTFILE": "/dev/null"})
    terminal.type(f"sh -c 'echo $$ >pid; exec {job} {worker}'\n")
    terminal.wait_for("up$")
    stat = Path("/proc", Path("pid").read_text().strip(), "stat")
    for count in (1, 2):
        terminal.type("\x1a")
        terminal.wait_for(f"^muster: suspended, but the workers go on {fate}", count=count)
        terminal.wait_for("Stopped", count=count)
        terminal.type("fg\n" if count == 1 else "fg; exit\n")
        wait_until(lambda: ") T " not in stat.read_text(), "muster to go on")
    Path("done").touch()
    assert [process.wait() for process in (terminal.process, *others)] == [0] * nodes
