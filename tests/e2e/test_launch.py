"""Nodes meet, get their ranks, and end together."""

import itertools
import os
import re
import signal
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import live_processes, run, start, wait_until

PLACE = 'echo "$RANK/$WORLD_SIZE node $GROUP_RANK/$GROUP_WORLD_SIZE local $LOCAL_RANK"'
FOUR = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 4000, "WORLD_SIZE": 2, "RANK": 1}
ALONE = "0/1 node 0/1 local 0\n"
NO_THREAD_WARNING = {"OMP_NUM_THREADS": 1}


def sh(script):
    return ["--no-python", "sh", "-c", script]


def static(rank, nodes=2):
    return [f"--nnodes={nodes}", f"--node-rank={rank}", "--master-port=4000"]


def c10d(rank, nodes=2):
    return [*static(rank, nodes)[:2], "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:4000"]


def lines(*nodes):
    return sorted(line for node in nodes for line in node.stdout.splitlines())


def has_begun_to_dial(node):
    """It starts its first thread to reach the master, or listens as the master."""
    listening = ":0FA0 " in Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
    return listening or len(os.listdir(f"/proc/{node.pid}/task")) > 1


def test_a_healthy_job_prints_nothing_of_its_own_and_leaves_no_files(muster):
    job = run(muster, "run", "--nproc-per-node=3", *sh(PLACE), env=NO_THREAD_WARNING)
    assert lines(job) == [f"{rank}/3 node 0/1 local {rank}" for rank in range(3)]
    assert job.stderr == ""
    assert os.listdir() == os.listdir(os.environ["TMPDIR"]) == []


@pytest.mark.parametrize("placement", [static, c10d])
def test_uneven_nodes_start_in_any_order(muster, placement):
    """Guarantee 1: ranks are unique and dense, and all nodes agree on them."""
    for order in itertools.permutations(range(3)):
        nodes = {}
        for rank in order:
            workers = f"--nproc-per-node={[2, 1, 3][rank]}"
            nodes[rank] = node = start(muster, "run", *placement(rank, 3), workers, *sh(PLACE))
            if rank != order[-1]:
                wait_until(lambda node=node: has_begun_to_dial(node), f"node {rank}")
        assert [node.wait() for node in nodes.values()] == [0, 0, 0]
        assert lines(nodes[0]) == ["0/6 node 0/3 local 0", "1/6 node 0/3 local 1"]
        assert lines(nodes[1]) == ["2/6 node 1/3 local 0"]
        assert lines(nodes[2]) == [f"{3 + local}/6 node 2/3 local {local}" for local in range(3)]


@pytest.mark.parametrize("placement", [static, c10d])
def test_jobs_follow_each_other_on_one_port(muster, placement):
    """Guarantee 2: a node that is early for the next job takes no part in the last."""
    # As in a batch script, each node goes on to its next job without waiting for the others.
    loop = 'for job in $(seq 20); do JOB=$job "$@"; echo "status $?"; done'
    worker = sh('echo "job $JOB"; [ "$RANK" != 1 ] || exit $((JOB % 3))')
    nodes = [
        start("sh", "-c", loop, "sh", muster, "run", *placement(rank, 3), *worker)
        for rank in range(3)
    ]
    for node in nodes:
        assert node.wait() == 0
        assert re.findall(r"status (\d+)", node.stdout) == [str(job % 3) for job in range(1, 21)]
    assert re.findall(r"job (\d+)", nodes[1].stdout) == [str(job) for job in range(1, 21)]


def test_the_four_variables_place_nodes(muster):
    worker = sh(PLACE + '"" "$MASTER_ADDR:$MASTER_PORT"')
    nodes = [
        start(
            muster,
            "run",
            "--insecure",
            "--nproc-per-node=2",
            *worker,
            env=FOUR | NO_THREAD_WARNING | rank,
        )
        for rank in ({"RANK": 0}, {"RANK": 1})
    ]
    for number, node in enumerate(nodes):
        assert node.wait() == 0
        assert lines(node) == [
            f"{2 * number + local}/4 node {number}/2 local {local} 127.0.0.1:4000"
            for local in range(2)
        ]
        assert re.fullmatch(rf"muster: .*RANK.*node {number} of 2.*127.0.0.1:4000\n", node.stderr)


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--standalone"], {}),
        (["--nnodes=1"], {}),
        (["--node-rank=0"], {}),
        (["--master-port=4001"], {}),
        (["--rdzv-backend=c10d"], {}),
        ([], {"PET_NNODES": 1}),
        ([], {"PET_STANDALONE": 1}),
        ([], {"LOCAL_RANK": 1}),
        *[([], {name: None}) for name in FOUR],
    ],
    ids=str,
)
def test_the_four_variables_are_passed_over(muster, flags, variables):
    job = run(muster, "run", *flags, *sh(PLACE), env=FOUR | variables)
    assert job.stdout == ALONE
    # These flags do not say that one node is meant.
    unclear = flags in (["--node-rank=0"], ["--master-port=4001"], ["--rdzv-backend=c10d"])
    assert "a job of one node, though WORLD_SIZE" in job.stderr if unclear else not job.stderr


def test_pet_variables_place_nodes_as_kubeflow_sets_them(muster):
    # Its RANK and WORLD_SIZE count workers, and so must not be taken for nodes.
    job = FOUR | {"WORLD_SIZE": 4, "PET_NNODES": 2, "PET_NPROC_PER_NODE": 2}
    job |= {"PET_MASTER_ADDR": "testhost", "PET_MASTER_PORT": 4001}
    nodes = [start(muster, "run", *sh(PLACE), env=job | {"PET_NODE_RANK": n}) for n in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert lines(*nodes) == [f"{r}/4 node {r // 2}/2 local {r % 2}" for r in range(4)]


@pytest.mark.parametrize(
    ("name", "value"), [("RANK", 2), ("RANK", "one"), ("WORLD_SIZE", 0), ("MASTER_PORT", 70000)]
)
def test_a_bad_placement_variable_is_named(muster, name, value):
    job = run(muster, "run", *sh(PLACE), env=FOUR | {name: value}, status=2)
    assert re.match(rf"muster: {name} is '?{value}", job.stderr)
    assert job.stdout == ""


def test_a_worker_can_launch_a_job_of_its_own(muster):
    job = run(muster, "run", "--nproc-per-node=2", "--no-python", muster, "run", *sh(PLACE))
    assert job.stdout == 2 * ALONE


@pytest.mark.parametrize("placement", [static, c10d])
@pytest.mark.parametrize(
    ("culprit", "ending", "status", "words"),
    [
        (0, "exit 7", 7, "exited with status 7"),
        (3, "exit 255", 255, "exited with status 255"),
        (4, "kill -SEGV $$$$", 139, "SIGSEGV"),
        (5, "kill -KILL $$$$", 137, "SIGKILL"),
    ],
)
def test_a_failure_anywhere_stops_all_nodes(muster, placement, culprit, ending, status, words):
    """Guarantees 5 and 6: one verdict and one status everywhere, and nothing is left."""
    os.mkfifo("go")
    script = f'sleep 99 & echo up; [ "$RANK" = {culprit} ] || wait; ulimit -c 0; : <go; {ending}'
    nodes = [
        start(muster, "run", *placement(rank, 3), "--nproc-per-node=2", *sh(script))
        for rank in range(3)
    ]
    for node in nodes:
        node.wait_for_output("^up$", count=2)
    Path("go").write_text("")
    assert [node.wait() for node in nodes] == [status] * 3
    assert live_processes() == {}
    (verdict,) = {node.stderr[node.stderr.index("muster: job") :] for node in nodes}
    assert re.search(rf"^First failure: rank {culprit} \(testhost, .*{words}", verdict, re.M)


def test_a_node_that_is_done_shares_a_later_failure(muster):
    """Guarantee 5: the status is 0 only if every worker's was."""
    for early, late in [(0, 1), (1, 0)]:
        done = start(muster, "run", *static(early), *sh("echo $$$$"))
        failing = start(muster, "run", *static(late), *sh("read line; exit 3"), stdin=PIPE)
        pid = int(done.wait_for_output(r"^\d+$")[0])
        wait_until(lambda pid=pid: pid not in live_processes(), "the early worker's end")
        failing.popen.stdin.close()
        assert [done.wait(), failing.wait()] == [3, 3]


def test_a_worker_that_succeeds_early_stops_nobody(muster):
    script = '[ "$RANK" = 0 ] && echo $$$$ && exit; read line; echo finished'
    job = start(muster, "run", "--nproc-per-node=2", *sh(script), stdin=PIPE)
    pid = int(job.wait_for_output(r"^\d+$")[0])
    wait_until(lambda: pid not in live_processes(), "the early worker's end")
    job.popen.stdin.close()
    assert job.wait() == 0
    assert job.stdout.endswith("finished\n")


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["--no-python", "absent"], 127),
        (["--no-python", "./absent"], 127),
        (["absent.py"], 127),
        (["--no-python", "./not-executable"], 126),
        (["--no-python", "./folder"], 126),
    ],
    ids=str,
)
def test_a_command_that_cannot_start_on_one_node(muster, command, status):
    """Guarantee 5: the other nodes learn which command, and end with the shell's status."""
    Path("not-executable").write_text("#!/bin/sh\n")
    Path("folder").mkdir()
    nodes = [
        start(muster, "run", *static(0), "--no-python", "sleep", 99),
        start(muster, "run", *static(1), *command),
    ]
    for node in nodes:
        assert node.wait() == status
        assert re.search(rf"rank 1 .*{re.escape(command[-1])}", node.stderr)


def test_a_missing_interpreter_is_named(muster):
    # The kernel says "No such file", though the script is there.
    Path("train").write_text("#!/opt/gone/bin/bash\n")
    Path("train").chmod(0o755)
    job = run(muster, "run", "./train", status=None)
    assert job.returncode in (126, 127)
    assert "/opt/gone/bin/bash" in job.stderr


@pytest.mark.parametrize("ids", [["--role=a"] * 3, [f"--rdzv-id={n}" for n in range(3)]])
def test_one_node_jobs_that_name_their_host_but_no_port_each_run(muster, ids):
    flags = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.2"]
    jobs = [start(muster, "run", *flags, flag, *sh("echo up; cat"), stdin=PIPE) for flag in ids]
    for job in jobs:
        job.wait_for_output("^up$")
    for job in jobs:
        job.signal(signal.SIGTERM)
        assert job.wait() == 143
