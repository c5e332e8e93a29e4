"""A second job under the first one's id is not taken for its spare."""

from pathlib import Path

import pytest
from harness import start
from jobs import sh

WORKER = "echo ran $1; until [ -e done ]; do sleep 0.05; done"


def c10d(runner, muster, worker, argument, nodes=1, endpoint="localhost:29400"):
    place = f"--nnodes={nodes}", "--rdzv-backend=c10d", "--rdzv-id=j", f"--rdzv-endpoint={endpoint}"
    return runner(muster, "run", *place, "--no-python", *worker, argument)


def finish(*nodes):
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0] * len(nodes)


@pytest.mark.parametrize(
    ("argument", "words"), [("b", "another command"), ("a", "on this machine")]
)
def test_a_second_job_of_one_node_is_refused(muster, argument, words):
    worker = sh(WORKER)
    first = c10d(start, muster, worker, "a")
    first.wait_for_output("^ran a$")
    second = c10d(start, muster, worker, argument)
    assert second.wait() == 2
    assert f"job j is already running {words}" in second.stderr
    assert "--standalone" in second.stderr
    finish(first)


def test_with_no_port_given_it_runs_as_its_own_job(muster, network):
    (a,) = network.add_hosts("a")
    worker = sh(WORKER)
    jobs = []
    for argument in "ab":
        jobs.append(c10d(a.start, muster, worker, argument, endpoint="a"))
        jobs[-1].wait_for_output(f"^ran {argument}$")
    finish(*jobs)


@pytest.mark.parametrize(
    ("members", "newcomer", "is_spare"),
    [("a", "a", True), ("a", "b", False), ("aa", "a", True), ("aa", "b", False), ("ab", "c", True)],
)
def test_a_spare_has_the_command_that_all_members_have(
    muster, network, members, newcomer, is_spare
):
    *hosts, last = network.add_hosts(*[f"n{n}" for n in range(len(members) + 1)])
    worker = sh(WORKER)
    place = {"nodes": len(members), "endpoint": "n0:29400"}
    pairs = zip(hosts, members, strict=True)
    nodes = [c10d(host.start, muster, worker, argument, **place) for host, argument in pairs]
    for node in nodes:
        node.wait_for_output("^ran")
    late = c10d(last.start, muster, worker, newcomer, **place)
    if is_spare:
        late.wait_for_output("this node is a spare")
        nodes.append(late)
    else:
        assert late.wait() == 2
        assert "already running another command" in late.stderr
    finish(*nodes)


@pytest.mark.parametrize(("flag", "folder"), [("--env=SEED=2", "."), ("--env=SEED=1", "other")])
def test_variables_and_the_folder_are_part_of_the_command(muster, flag, folder):
    Path("other").mkdir()
    worker = sh(WORKER)

    def given(flag, folder):
        return lambda program, run, *rest: start(program, run, flag, *rest, cwd=folder)

    nodes = [c10d(given("--env=SEED=1", "."), muster, worker, "a", nodes=2) for _ in range(2)]
    for node in nodes:
        node.wait_for_output("^ran")
    assert c10d(given(flag, folder), muster, worker, "a", nodes=2).wait() == 2
    finish(*nodes)
