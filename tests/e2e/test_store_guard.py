"""PyTorch's store serves the job's nodes and the job's user, and nobody else."""

import contextlib
import os
import signal
import socket
import struct
from pathlib import Path

import pytest
from harness import links
from harness.process import as_user
from jobs import sh

OTHER_USER = 4242
VALIDATE = struct.pack("<BI", 0, 0x3C85F7CE)
WAITS = "echo $MASTER_ADDR $MASTER_PORT; until [ -e done ]; do sleep 0.05; done"


def dial(host, address, user=0):
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with host.entered():
        os.seteuid(user)  # A socket belongs to whoever makes it.
        try:
            store = socket.socket(family)
        finally:
            os.seteuid(0)
    store.settimeout(30)
    store.connect(address)
    return store


def answers(host, address, user=0):
    with dial(host, address, user) as store, contextlib.suppress(ConnectionError):
        store.sendall(VALIDATE + struct.pack("<BI", 13, 77))  # a ping
        return store.recv(4) == struct.pack("<I", 77)
    return False


def address_of(node):
    found = node.wait_for_output(r"^(\S+) (\d+)$", stream="stdout")
    return found[1], int(found[2])


def two_nodes(muster, hosts, *flags):
    command = muster, "run", "--nnodes=2", *flags
    return [
        host.start(*command, f"--node-rank={rank}", "--no-python", *sh(WAITS))
        for rank, host in enumerate(hosts)
    ]


def finish(*nodes):
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0] * len(nodes)


@pytest.mark.parametrize("backend", ["static", "c10d"])
@pytest.mark.parametrize("flag", ["--role=any", "--insecure", "--open-store"])
def test_it_serves_only_the_jobs_nodes(muster, network, backend, flag):
    a, b, stranger = network.add_hosts("a", "b", "stranger")
    nodes = two_nodes(muster, (a, b), f"--rdzv-backend={backend}", "--rdzv-endpoint=a:29500", flag)
    address = a.address, address_of(nodes[1])[1]
    is_open = flag == "--open-store"
    answered = [answers(host, address) for host in (stranger, a, b, stranger)]
    assert answered == [is_open, True, True, is_open]
    finish(*nodes)
    assert nodes[0].stderr.count(f"store refused {stranger.address}") == (0 if is_open else 1)


def test_a_plain_pytorch_process_cannot_take_a_rank(muster, network, torch_python):
    a, b, stranger = network.add_hosts("a", "b", "stranger")
    nodes = two_nodes(muster, (a, b), "--master-addr=a")
    address_of(nodes[1])
    code = """import datetime, torch.distributed as dist
dist.TCPStore("a", 29500, timeout=datetime.timedelta(seconds=1)).add("0", 1)"""
    assert stranger.run(torch_python, "-c", code, status=None).returncode != 0
    b.run(torch_python, "-c", code)
    finish(*nodes)


def test_on_its_own_machine_it_serves_only_the_jobs_user(muster, network):
    as_user(OTHER_USER)
    a, b = network.add_hosts("a", "b", ipv6="on")
    nodes = two_nodes(muster, (a, a), "--master-addr=a", "--local-addr=a")
    address_of(nodes[0])
    for host in ("127.0.0.1", "127.0.0.9", "::1", "::ffff:127.0.0.1", a.address, a.address6):
        assert [answers(a, (host, 29500), user) for user in (OTHER_USER, 0)] == [False, True]
    assert not answers(b, (a.address, 29500))
    finish(*nodes)
    assert nodes[0].stderr.count(f"store refused user {OTHER_USER}") == 1


@pytest.mark.parametrize("flag", ["--standalone", "--master-port=29511"])
def test_a_job_of_one_node_keeps_its_store_from_other_users(muster, network, flag):
    as_user(OTHER_USER)
    (a,) = network.add_hosts("a")
    job = a.start(muster, "run", flag, "--no-python", *sh(WAITS))
    address = address_of(job)
    assert [answers(a, address, user) for user in (OTHER_USER, 0)] == [False, True]

    # The remains of a closed socket show as root's.
    key = struct.pack("<Q", 1) + b"k"
    job.signal(signal.SIGSTOP)
    with dial(a, address, OTHER_USER) as store:
        store.sendall(VALIDATE + b"\x01" + key + key)  # a set
    job.signal(signal.SIGCONT)
    assert answers(a, address)
    with dial(a, address) as store:
        store.sendall(VALIDATE + b"\x05" + struct.pack("<Q", 1) + key)  # a check
        assert store.recv(1) == b"\x01"  # not there
    finish(job)


def test_the_jobs_user_need_not_be_root(muster, network):
    (a,) = network.add_hosts("a")
    with open(muster) as binary:
        command = *as_user(OTHER_USER), f"/proc/self/fd/{binary.fileno()}", "run", "--no-python"
        code = "echo $MASTER_ADDR $MASTER_PORT; exec sleep 99"
        job = a.start(*command, "sh", "-c", code, pass_fds=[binary.fileno()], cwd="/")
    address = address_of(job)
    assert [answers(a, address, user) for user in (OTHER_USER + 1, OTHER_USER)] == [False, True]
    job.signal(signal.SIGTERM)
    assert job.wait() == 143


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_a_translated_address_needs_no_flag(muster, network, ipv6):
    a, b, gateway, stranger = network.add_hosts("a", "b", "gateway", "stranger", ipv6="on")
    inner = a.address6 if ipv6 else a.address, 29500
    gateway.forward(29500, inner)
    nodes = two_nodes(muster, (a, b), f"--master-addr={gateway.address}")
    assert address_of(nodes[1]) == (gateway.address, 29500)
    assert answers(b, address_of(nodes[1]))
    assert address_of(nodes[0]) == ("127.0.0.1", 29500)
    assert answers(a, address_of(nodes[0]))
    assert not answers(stranger, inner)
    finish(*nodes)


def test_a_node_may_dial_from_its_other_network(muster, network):
    a, b = network.add_hosts("a", "b")
    for number, host in enumerate((a, b), start=1):
        with host.entered():
            links.add_address("eth0:1", f"10.88.0.{number}", 24)
    nodes = two_nodes(muster, (a, b), "--master-addr=a")
    address_of(nodes[1])
    assert answers(b, ("10.88.0.1", 29500))
    finish(*nodes)
