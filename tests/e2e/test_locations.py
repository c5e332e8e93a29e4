"""Ranks, spares and --node-multiple follow the nodes' places in the network."""

import json
import signal
from pathlib import Path

import pytest
from harness import run, wait_until
from jobs import WORKER, Journal, sh


@pytest.fixture
def journal():
    return Journal(Path("journal"))


def join(muster, host, location, *flags, env=None):
    where = [] if location is None else [f"--location={location}"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=a", "--max-restarts=1"]
    return host.start(muster, "run", *meeting, *where, *flags, *sh(WORKER), env=env)


def hosts_of(journal, generation):
    return [worker.host for worker in wait_until(lambda: journal.generation(generation), "workers")]


def finish(nodes):
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0] * len(nodes)


def test_neighbours_get_neighbouring_ranks_and_the_nearest_spare(muster, network, journal):
    a, b, c, far, near = network.add_hosts("a", "b", "c", "far", "near")
    places = {a: "z1.r1", b: "z1.r2", c: "z1.r1"}
    nodes = [join(muster, host, place, "--nnodes=3") for host, place in places.items()]
    assert hosts_of(journal, 1) == ["a", "c", "b"]
    for host, place in ((far, "z2.r2"), (near, "z1.r2")):
        nodes.append(join(muster, host, place, "--nnodes=3"))
        nodes[-1].wait_for_output("is a spare")

    status = ["status", "--endpoint=a"]
    assert "at z1.r1  a,c\n" in a.run(muster, *status).stdout
    assert "LOCATION" in a.run(muster, *status, "--all").stdout
    shown = json.loads(a.run(muster, *status, "--json").stdout)["nodes"]
    assert {node["host"]: node["location"] for node in shown}["far"] == "z2.r2"

    leaving = nodes.pop(1)
    leaving.signal(signal.SIGTERM)
    assert hosts_of(journal, 2) == ["a", "c", "near"]
    assert leaving.wait() == 143
    finish(nodes)


def test_the_multiple_counts_within_an_nvlink_domain(muster, network, journal, double):
    hosts = network.add_hosts("a", "b", "c")
    flags = ["--nnodes=2", "--node-multiple=2"]

    def in_clique(host, clique):
        return join(muster, host, None, *flags, env=double.env | {"DOUBLE_NVLINK_CLIQUE": clique})

    nodes = [in_clique(hosts[0], 1), in_clique(hosts[1], 2)]
    nodes[0].wait_for_output("at 2 locations, and --node-multiple 2 counts within each")
    nodes.append(in_clique(hosts[2], 1))
    assert hosts_of(journal, 1) == ["a", "c"]
    finish(nodes)


@pytest.mark.parametrize("location", ["a..b", ".a", "rack 7", "x" * 257])
def test_a_bad_location_is_refused(muster, location):
    assert "zone1.rack7" in run(muster, "run", f"--location={location}", "true", status=2).stderr
