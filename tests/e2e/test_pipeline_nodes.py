"""`muster pipeline` on several nodes: by hand, through ssh and under Slurm."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import live_processes, slurm, ssh, wait_until
from jobs import power_off, processes_on
from pipelines import PATIENT, account, lines, results, states, step, write

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/pipeline"
SECRET = "0123456789abcdef"
C10D = ["--rdzv-backend=c10d", "--rdzv-endpoint=n2"]

PLACE = "$RANK/$WORLD_SIZE on $(hostname)"
CHAIN = {
    "first": step(f'echo first {PLACE}; result "\\"$(hostname)\\""', nnodes=1, nproc_per_node=1),
    "second": step(
        f"echo second $1 {PLACE}$MUSTER_TOKEN; result $RANK", "${v}", inputs={"v": "first"}
    ),
}


def chain_output(workers):
    seconds = [f"second n1 {r}/{2 * workers} on n{r // workers + 1}" for r in range(2 * workers)]
    return ["first 0/1 on n1", *seconds]


class Nodes:
    """Hosts n1 and n2. Each works in a folder of its name, so they share no file."""

    def __init__(self, muster, network):
        self.muster = muster
        self.hosts = network.add_hosts("n1", "n2")

    def write(self, **steps):
        for host in self.hosts:
            write(host.name, **steps)

    def start(self, *flags, ranks=(0, 1), file="p.yaml", **options):
        """With no `ranks`, c10d hands them out."""
        static = [[f"--node-rank={rank}", "--master-addr=n1"] for rank in ranks]
        command = [self.muster, "pipeline", file, "--nnodes=2", "--results=results.json"]
        return [
            host.start(*command, *place, *flags, cwd=host.name, **options)
            for host, place in zip(self.hosts, static or [C10D, C10D], strict=True)
        ]

    def run(self, *flags, status=0, **options):
        return finish(self.start(*flags, **options), status)


def finish(nodes, status):
    assert [node.wait(timeout=30) for node in nodes] == [status] * len(nodes)
    if status != 0:
        assert len({account(node) for node in nodes}) == 1
    return nodes


def output(nodes):
    return sorted(line for node in nodes for line in lines(node))


@pytest.fixture
def nodes(muster, network):
    return Nodes(muster, network)


def test_the_example_is_killed_midway_and_resumes(nodes, prefix):
    for name in ("n1", "n2"):
        shutil.copytree(EXAMPLE, name)
    options = {"file": "pipeline.yaml", "env": {"PYTHONPATH": prefix / "lib/python"}}
    # Rank 0 then waits for ever to save its model.
    os.mkfifo("n1/model.json")
    first, second = nodes.start("--state-dir=state", **options)
    first.wait_for_output("^slope")
    first.kill()
    second.kill()
    wait_until(lambda: not live_processes(), "the end of all processes", timeout=15)

    os.unlink("n1/model.json")
    nodes.run("--state-dir=state", **options)
    assert results("n1/results.json") == results("n2/results.json")
    assert states("n1/results.json") == {
        "search": "resumed",
        "train": "succeeded",
        "evaluate": "succeeded",
    }
    got = results("n1/results.json")
    assert [each["lr"] for each in got["steps"]["search"]["result"]["best"]] == [
        1,
        0.1,
        0.01,
        0.001,
        10,
    ]
    assert got["final"] == pytest.approx({"slope": 3, "loss": 0.01}, rel=0.3, abs=0)
    assert got["final"]["slope"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("ranks", [(0, 1), ()], ids=["static", "c10d"])
def test_results_reach_all_nodes(nodes, ranks):
    nodes.write(**CHAIN)
    for secret in [{}, {"MUSTER_TOKEN": SECRET}, {"MUSTER_INSECURE": 1}]:
        both = nodes.run("--nproc-per-node=2", ranks=ranks, env=secret)
        assert output(both) == chain_output(2)
        assert results("n1/results.json") == results("n2/results.json")


def test_a_step_has_the_secret_and_pytorchs_store(nodes, torch_python):
    train = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier(); print('met')"
    join = (
        f"{nodes.muster} run --nnodes=2 --node-rank=1 --master-addr=n1 --master-port=$MASTER_PORT"
    )
    nodes.write(
        a={"run": [str(torch_python), "-c", train]}, b=step(f"[ $RANK = 0 ] || {join} true")
    )
    Path("secret").write_text(SECRET)
    first, _ = both = nodes.run("--token-file=../secret", ranks=(), status=2)
    assert output(both) == ["met", "met"]
    assert re.search("First failure: rank 1 .*\n  muster: the master at n1:.* secret", first.stderr)


def test_on_a_standing_master_with_a_spare(muster, network):
    head, *hosts = network.add_hosts("head", "n1", "n2", "n3")
    secret = {"MUSTER_TOKEN": SECRET}
    daemon = head.start(muster, "master", "--state-dir=master", env=secret)
    daemon.wait_for_output("listens on")
    write(**CHAIN, third=step(PATIENT + "exit 7"))
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=head", "--rdzv-id=p"]
    flags += ["--results=results.json"]
    members = [host.start(muster, "pipeline", *flags, "p.yaml", env=secret) for host in hosts[:2]]
    members[0].wait_for_output("^up")
    spare = hosts[2].start(muster, "pipeline", *flags, "p.yaml", env=secret)
    spare.wait_for_output("spare")
    Path("done").touch()
    finish([*members, spare], 7)
    assert states() == {"first": "succeeded", "second": "succeeded", "third": "failed"}
    assert set(chain_output(1)) <= set(output(members))
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0


def test_nodes_agree_on_what_has_finished(nodes):
    def ran(*flags, **options):
        both = nodes.run(*flags, **options)
        assert results("n1/results.json") == results("n2/results.json")
        return output(both)

    nodes.write(**CHAIN)
    assert ran("--state-dir=../both") == chain_output(1)
    assert ran("--state-dir=../both") == []

    assert ran("--state-dir=own") == chain_output(1)
    shutil.rmtree("n1/own")
    assert ran("--state-dir=own") == []
    os.unlink("n1/own/steps/second.json")
    os.unlink("n2/own/steps/first.json")
    assert ran("--state-dir=own") == []

    # With the ranks swapped, n2 gives a new result, which then wins over an older one.
    shutil.copytree("n2/own", "earlier")
    command = [nodes.muster, "pipeline", "p.yaml", "--nnodes=2", *C10D, "--state-dir=own"]
    swapped = [
        host.start(*command, f"--node-rank={1 - rank}", "--rerun=first", cwd=host.name)
        for rank, host in enumerate(nodes.hosts)
    ]
    assert output(finish(swapped, 0)) == [
        "first 0/1 on n2",
        "second n2 0/2 on n2",
        "second n2 1/2 on n1",
    ]
    shutil.copytree("earlier", "n1/own", dirs_exist_ok=True)
    assert ran("--state-dir=own") == []
    assert results("n1/results.json")["steps"]["first"]["result"] == "n2"


def test_what_is_wrong_on_one_node_is_refused_on_all(nodes):
    nodes.write(a=step("echo a"), b=step("echo b"))
    write("n2", a=step("echo a"), b=step("echo c"))
    first, _ = both = nodes.run(status=2)
    assert "on n2, p.yaml differs from the pipeline on n1, at step b" in account(first)
    assert output(both) == []

    nodes.write(a=step("echo a"))
    os.makedirs("n2/state/steps")
    Path("n2/state/steps/a.json").write_text("{")
    first, _ = both = nodes.run("--state-dir=state", status=2)
    assert "on n2, state/steps/a.json is damaged" in account(first)
    assert output(both) == []


def test_all_nodes_fail_alike(nodes):
    nodes.write(
        alone=step("exit 5", nnodes=1),
        other=step("[ $RANK = 0 ] && exec sleep 99; exit 6"),
        again=step("[ $RANK$MUSTER_GENERATION != 11 ] && result 2", max_restarts=1),
        skipped=step("true", depends="alone"),
    )
    for node in nodes.run(status=5):
        assert account(node) == "muster: pipeline failed\nFailed: alone, other\nSkipped: skipped\n"
    assert results("n1/results.json") == results("n2/results.json")
    assert states("n2/results.json")["again"] == "succeeded"


def test_no_node_waits_for_one_that_cannot_start_a_step(nodes):
    nodes.write(a=step("echo a", nproc_per_node=2), b=step("echo b"))
    command = [nodes.muster, "pipeline", "p.yaml", "--nnodes=2", *C10D]
    n1, n2 = nodes.hosts
    both = [n1.start(*command, cwd="n1"), n2.start(*command, "--log-dir=p.yaml", cwd="n2")]
    assert "step b failed: on n2, cannot make a folder in p.yaml" in finish(both, 2)[0].stderr


@pytest.mark.parametrize(
    ("number", "size", "saved"),
    [(signal.SIGINT, 2, "INT"), (signal.SIGINT, 1, "INT"), (signal.SIGKILL, 2, "TERM")],
    ids=["in the step", "outside the step", "killed"],
)
def test_a_signal_to_one_node_stops_all(nodes, number, size, saved):
    nodes.write(a=step(PATIENT, nnodes=size, max_restarts=3), b=step("echo b"))
    first, second = both = nodes.start()
    for node in both[:size]:
        node.wait_for_output("^up")
    second.signal(number)
    finish([first] if number == signal.SIGKILL else both, 128 + number)
    assert f"Cause: n2 got {number.name}" in account(first)
    wait_until(lambda: not live_processes(), "the end of all processes", timeout=15)
    assert [line for line in output(both) if not line.startswith("up")] == [
        f"saved {rank} on {saved}" for rank in range(size)
    ]


def test_a_lost_node_ends_the_pipeline(nodes):
    nodes.write(a=step(PATIENT, max_restarts=3), b=step("echo b"))
    first, second = nodes.start("--rdzv-conf=keep_alive_interval=0.5,keep_alive_max_attempt=4")
    second.wait_for_output("^up")
    power_off(nodes.hosts[1])
    assert "Cause: lost n2" in account(finish([first], 69)[0])
    assert states("n1/results.json") == {"a": "stopped", "b": "not_run"}


def test_through_ssh(muster, network, tmp_path_factory):
    front, *hosts = network.add_hosts("front", "n1", "n2")
    os.mkdir("here")
    write(
        "here", **CHAIN, bad=step("[ $RANK = 0 ] && exec sleep 99; exit 7"), last=step("echo last")
    )
    write(a=step(PATIENT))
    for host in hosts:
        host.run("mount", "-t", "tmpfs", "none", "here")
    with ssh.servers(hosts, tmp_path_factory.mktemp("ssh")) as shell:
        command = [muster, "pipeline", "--hosts=n1,n2", "--results=results.json"]
        env = {"MUSTER_SSH": shell.command}
        job = front.run(*command, "here/p.yaml", env=env, status=7)
        assert lines(job) == sorted([*chain_output(1), "last", "last"])
        said = re.findall(r"^muster: (step \w+|job \w+\.\w+|.*)", job.stderr, re.MULTILINE)
        assert [re.sub(r"\w+\.", "", text) for text in said] == [
            *("step first", "step second", "step bad", "job bad", "step bad", "step last"),
            "pipeline failed",
        ]
        assert states()["bad"] == "failed"

        job = front.start(*command, "p.yaml", env=env)
        job.wait_for_output("^up", count=2)
        job.signal(signal.SIGINT)
        assert job.wait() == 130
        assert lines(job)[:2] == ["saved 0 on INT", "saved 1 on INT"]

        job = front.start(*command, "p.yaml", env=env)
        job.wait_for_output("^up", count=2)
        job.kill()
        wait_until(
            lambda: {name for host in hosts for name in processes_on(host).values()} == {"sshd"},
            "the end of all but sshd",
        )


def test_under_slurm(muster, network, tmp_path_factory):
    with slurm.cluster(network.add_hosts("n1", "n2"), tmp_path_factory.mktemp("slurm")) as cluster:
        write(**CHAIN)
        command = [muster, "pipeline", "p.yaml"]
        for size in ("--gpus-per-node=2", "--ntasks-per-node=2"):
            assert lines(cluster.run("srun", "-N2", size, *command)) == chain_output(2)

        # Slurm signals every process, and each worker must still get it once.
        write(**CHAIN, third=step(PATIENT))
        script = f"--wrap={muster} pipeline p.yaml --state-dir=state --results=results.json"
        out = Path("out")
        out.touch()
        flags = ["-N2", "--parsable", "--output=out", "--open-mode=append", script]
        job = cluster.run("sbatch", *flags).stdout.strip()
        for pattern, action in [("^up", "--signal=USR1"), ("^usr1", "--signal=INT")]:
            wait_until(lambda p=pattern: len(re.findall(p, out.read_text(), re.M)) == 2, pattern)
            cluster.run("scancel", action, job)
        wait_until(lambda: not cluster.run("squeue", "--noheader").stdout, "the job's end")
        assert sorted(re.findall("^(?:usr1|saved).*", out.read_text(), re.MULTILINE)) == [
            *("saved 0 on INT", "saved 1 on INT", "usr1 0", "usr1 1")
        ]
        assert "no secret" not in out.read_text()
        assert results()["exit_status"] == 130

        Path("done").touch()
        cluster.run("srun", "-N2", *command, "--state-dir=state", "--results=results.json")
        assert states() == {"first": "resumed", "second": "resumed", "third": "succeeded"}
