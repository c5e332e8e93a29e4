"""Nodes find each other on hosts with awkward names and networks, or say why they cannot."""

import contextlib
import random
import re
import resource
import signal
import socket
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import links, run, start, wait_until

ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(int(total))
dist.barrier()
dist.destroy_process_group()
"""

# Starts much sooner than PyTorch. bash fails if it cannot connect.
REACH_STORE = [
    "--no-python",
    "bash",
    "-c",
    ': <"/dev/tcp/$MASTER_ADDR/$MASTER_PORT" && echo "${GLOO_SOCKET_IFNAME-unset}"',
]
SHOW_RANK = ["--no-python", "printenv", "RANK"]
HOLD = ["--no-python", "sh", "-c", "echo up; cat"]
PORT = 4000
ALIAS = "10.77.0.200"


def static(rank, nodes=2, master="n1"):
    place = [f"--nnodes={nodes}", f"--node-rank={rank}"]
    return [*place, f"--master-addr={master}", f"--master-port={PORT}"]


def c10d(nodes=2, master="n1"):
    endpoint = f"[{master}]" if ":" in master else master
    return [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}:{PORT}"]


def wait_for_listener():
    def connects():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    wait_until(connects, "the master's port")


def outputs(nodes):
    assert [node.wait() for node in nodes] == [0] * len(nodes)
    return [node.stdout.strip() for node in nodes]


@pytest.fixture(params=["static", "c10d", "c10d, master last"])
def launch(request, muster):
    """Runs a job whose master is the first host, and returns what each node printed."""

    def launch(hosts, master, *command, env=None):
        nodes = []
        for number, host in enumerate(hosts):
            placement = {
                "static": static(number, len(hosts), master),
                "c10d": c10d(len(hosts), master),
                "c10d, master last": [
                    *c10d(len(hosts), master),
                    f"--node-rank={len(hosts) - 1 - number}",
                ],
            }[request.param]
            nodes.append(host.start(muster, "run", *placement, *command, env=env))
        return outputs(nodes)

    return launch


@pytest.fixture
def awkward_hosts(network):
    """Hosts whose own names map to 127.0.1.1, resolve only locally, and do not resolve."""
    debian, private, nameless = network.add_hosts("n1", "n2", "n3")
    debian.write_etc_hosts("127.0.1.1 n1")
    private.write_etc_hosts(f"{private.address} n2\n{debian.address} n1")
    nameless.write_etc_hosts(f"{debian.address} n1")
    return debian, private, nameless


def test_gloo_is_given_an_interface_only_where_its_choice_would_fail(launch, awkward_hosts):
    assert launch(awkward_hosts, "n1", *REACH_STORE) == ["eth0", "unset", "eth0"]
    own_choice = {"GLOO_SOCKET_IFNAME": "ib0"}
    assert launch(awkward_hosts, "n1", *REACH_STORE, env=own_choice) == ["ib0"] * 3


@pytest.mark.parametrize("master", [0, 1, 2], ids=["127.0.1.1", "local", "unknown"])
def test_any_host_can_be_the_master_by_its_address(launch, awkward_hosts, master):
    hosts = awkward_hosts[master:] + awkward_hosts[:master]
    assert sorted(launch(hosts, hosts[0].address, *REACH_STORE)) == ["eth0", "eth0", "unset"]


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_pytorch_on_awkward_hosts(muster, awkward_hosts, torch_python, backend):
    Path("train.py").write_text(ALL_REDUCE)
    env = {"PYTHON_EXEC": torch_python}
    with awkward_hosts[0].entered():
        links.add_address("eth0:1", ALIAS, 24)
    nodes = []
    for rank, host in enumerate(awkward_hosts):
        flags = {
            "static": static(rank, 3),
            # The master is at an alias, and the store on the host that has no name.
            "c10d": [*c10d(3, ALIAS), f"--node-rank={2 - rank}"],
        }[backend]
        nodes.append(host.start(muster, "run", *flags, "train.py", env=env))
    assert outputs(nodes) == ["6"] * 3


def test_the_master_may_not_know_its_own_name(launch, network):
    first, _ = hosts = network.add_hosts("n1", "n2")
    first.write_etc_hosts("")
    assert launch(hosts, "n1", *REACH_STORE) == ["eth0", "unset"]


def test_the_endpoint_is_an_alias_of_a_second_address(launch, network):
    hosts = network.add_hosts("n1", "n2")
    with hosts[0].entered():
        links.add_address("eth0:1", ALIAS, 24)
    for host in hosts:
        host.write_etc_hosts(f"{ALIAS} head.cluster")
    assert launch(hosts, "head.cluster", *REACH_STORE) == ["eth0:1", "eth0"]


def test_the_store_is_not_at_an_address_that_only_its_host_name_suggests(muster, network):
    first, second = hosts = network.add_hosts("n1", "n2")
    with first.entered():
        links.add_bridge("docker0")
        links.add_address("docker0", "172.17.0.1", 16)
    first.write_etc_hosts(f"172.17.0.1 n1\n{second.address} n2")
    job = [muster, "run", *c10d(master="n2"), "--no-python", "printenv", "MASTER_ADDR"]
    assert outputs([host.start(*job) for host in hosts]) == [first.address] * 2


def test_a_name_that_appears_late(muster, network):
    first, second = network.add_hosts("n1", "n2")
    second.write_etc_hosts("")
    nodes = [host.start(muster, "run", *c10d(), *SHOW_RANK) for host in (first, second)]
    nodes[1].wait_for_output(f"^muster: waiting .*n1:{PORT}.*(resolve|unknown|not known)")
    second.write_etc_hosts(f"{first.address} n1")
    assert outputs(nodes) == ["0", "1"]


def test_local_addr_is_what_the_others_are_given(muster, network):
    hosts = network.add_hosts("n1", "n2")
    job = [muster, "run", *c10d(master="n2")]
    show = ["--no-python", "printenv", "MASTER_ADDR"]
    nodes = [host.start(*job, f"--local-addr={host.name}.cluster", *show) for host in hosts]
    assert outputs(nodes) == ["127.0.0.1", "n1.cluster"]


@pytest.fixture
def ipv6_hosts(network):
    """Hosts with no IPv4 address but loopback's. Only the first has a name."""
    if not Path("/proc/sys/net/ipv6").exists():
        pytest.skip("this kernel has no IPv6")
    hosts = network.add_hosts("n1", "n2", ipv6="on")
    for host in hosts:
        host.write_etc_hosts(f"{hosts[0].address6} n1")
        with host.entered():
            links.delete_address("eth0", host.address, 24)
    return hosts


def test_ipv6_only(launch, ipv6_hosts):
    for master in ("n1", ipv6_hosts[0].address6):
        assert launch(ipv6_hosts, master, *REACH_STORE) == ["unset", "eth0"]


def test_pytorch_over_ipv6(muster, ipv6_hosts, torch_python):
    Path("train.py").write_text(ALL_REDUCE)
    job = [muster, "run", *c10d(master=ipv6_hosts[1].address6), "train.py"]
    nodes = [host.start(*job, env={"PYTHON_EXEC": torch_python}) for host in ipv6_hosts]
    assert outputs(nodes) == ["3"] * 2


def test_ipv6_switched_off(launch, network):
    hosts = network.add_hosts("n1", "n2", ipv6="off")
    for host in hosts:
        # The names still have IPv6 addresses, which come first.
        host.write_etc_hosts("::1 localhost\nfd77::1 n1\n10.77.0.1 n1\n10.77.0.2 n2")
    assert launch(hosts, "n1", *REACH_STORE) == ["unset"] * 2
    assert launch([hosts[0]] * 2, "localhost", *REACH_STORE) == ["unset"] * 2


def test_proxy_variables_are_not_for_the_master(launch, network):
    hosts = network.add_hosts("n1", "n2")
    with hosts[0].entered(), socket.create_server(("", 3128)) as proxy:
        url = f"http://{hosts[0].address}:3128"
        names = ["http_proxy", "https_proxy", "grpc_proxy", "all_proxy"]
        env = dict.fromkeys(names + [name.upper() for name in names], url)
        assert launch(hosts, "n1", "--no-python", "printenv", "https_proxy", env=env) == [url] * 2
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_many_jobs_of_one_node_need_no_port(muster, network):
    (host,) = network.add_hosts("n1")
    host.write_etc_hosts("")
    ways = [[], ["--standalone"], ["--nnodes=1"], ["--rdzv-backend=c10d"]]
    ways.append(["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0"])
    worker = [*REACH_STORE[:-1], REACH_STORE[-1] + ' && echo "port $MASTER_PORT" && cat']
    jobs = [host.start(muster, "run", *flags, *worker, stdin=PIPE) for flags in ways * 6]
    assert len({job.wait_for_output(r"^port (\d+)$")[1] for job in jobs}) == len(jobs)
    for job in jobs:
        job.popen.stdin.close()
        assert (job.wait(), job.stderr) == (0, "")


def test_waiting_nodes_show_what_they_dial_and_who_has_joined(muster, network):
    """Guarantee 4: a wait shows what it waits for."""
    hosts = network.add_hosts("n1", "n2", "n3", "n4")

    def node(rank):
        return hosts[rank].start(muster, "run", *static(rank, 4), *SHOW_RANK)

    nodes = {2: node(2)}
    nodes[2].wait_for_output(f"^muster: waiting .*n1:{PORT}.*(refused|nothing listens)")
    nodes |= {0: node(0), 1: node(1)}
    for waiting in nodes.values():
        waiting.wait_for_output(r"^muster: waiting.*3 of 4 .*n\[1-3\].*Missing: node rank 3\b")
    nodes[3] = node(3)
    assert outputs([nodes[rank] for rank in range(4)]) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_a_timeout_names_the_missing_on_every_node(muster, network, backend):
    """Guarantees 4 and 5: a wait has a deadline, and ends with one verdict."""
    nodes = []
    for rank, host in zip([8, 1, 0], network.add_hosts("gpu40", "gpu17", "gpu3"), strict=True):
        flags = (
            static(rank, 10, "gpu3")
            if backend == "static"
            else [*c10d(10, "gpu3"), f"--node-rank={rank}"]
        )
        nodes.append(host.start(muster, "run", *flags, "--rdzv-conf=timeout=3", *SHOW_RANK))
    assert [(node.wait(), node.stdout) for node in nodes] == [(69, "")] * 3
    (verdict,) = {node.stderr[node.stderr.index("muster: job") :] for node in nodes}
    assert re.search(r"3 of 10 .*gpu\[3,17,40\].*Missing: node ranks 2-7,9\b", verdict)
    assert "join timeout" in verdict


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("no listener", "refused|nothing listens"),
        ("no answer", "timed out|no answer"),
        ("no name", "resolve|unknown|not known"),
        ("another server", "no muster master"),
    ],
)
def test_a_timeout_says_why_the_master_was_not_reached(muster, network, trouble, words):
    """Guarantee 4."""
    first, second = network.add_hosts("n1", "n2")
    if trouble == "no answer":
        first.cut_off()
    if trouble == "no name":
        second.write_etc_hosts("")
    with first.entered():
        server = socket.create_server(("", PORT if trouble == "another server" else 0))
    with server:
        flags = [*static(1), "--rdzv-conf=timeout=1"]
        node = second.run(muster, "run", *flags, *SHOW_RANK, status=69)
    assert re.search(rf"n1:{PORT}.*({words})", node.stderr)


@pytest.mark.parametrize(
    ("right", "wrong", "sides"),
    [
        (static(0), static(0), ["node rank 0", "n1", "n2"]),
        (static(0), static(1, 3), ["n2 .*--nnodes 3", "n1 .*--nnodes 2"]),
        (c10d(), c10d("2:4"), ["n2 .*--nnodes 2:4", "n1 .*--nnodes 2"]),
        (c10d(), static(1), ["n2 .*static", "n1 .*c10d"]),
        (c10d(), [*c10d(), "--rdzv-id=other"], ["n2 .*--rdzv-id other", "n1 .*--rdzv-id none"]),
    ],
    ids=["node rank 0", "nnodes", "range", "backend", "id"],
)
def test_a_node_that_contradicts_the_master_is_refused(muster, network, right, wrong, sides):
    first, second = network.add_hosts("n1", "n2")
    master = first.start(muster, "run", *right, *SHOW_RANK)
    with first.entered():
        wait_for_listener()
    refused = second.run(muster, "run", *wrong, *SHOW_RANK, status=2, timeout=15)
    assert refused.stdout == ""
    told = master.wait_for_output("^muster: refused .*")[0]
    for side in sides:
        assert re.search(side, refused.stderr)
        assert re.search(side, told)

    corrected = second.start(muster, "run", *right, "--node-rank=1", *SHOW_RANK)
    assert outputs([master, corrected]) == ["0", "1"]


@pytest.mark.parametrize(("rank", "twin_host"), [(1, 2), (0, 0)], ids=["other host", "same host"])
def test_a_repeated_node_rank_is_told_to_all_who_wait(muster, network, rank, twin_host):
    hosts = network.add_hosts("n1", "n2", "n3")
    nodes = [hosts[n].start(muster, "run", *static(n, 3), *SHOW_RANK) for n in range(2)]
    nodes[1].wait_for_output("2 of 3")
    twin = hosts[twin_host].run(muster, "run", *static(rank, 3), *SHOW_RANK, status=2, timeout=15)
    holder = rf"n{rank + 1} \(pid {nodes[rank].pid}\)"
    for node in [twin, *nodes]:
        node.wait_for_output(rf"node rank {rank} .*{holder}.*n{twin_host + 1} \(pid {twin.pid}\)")
    nodes.append(hosts[2].start(muster, "run", *static(2, 3), *SHOW_RANK))
    assert outputs(nodes) == ["0", "1", "2"]


def test_a_stray_node_does_not_disturb_a_running_job(muster):
    """Guarantee 9."""
    nodes = [
        start(muster, "run", "--insecure", *static(n, 2, "testhost"), *HOLD, stdin=PIPE)
        for n in range(2)
    ]
    for node in nodes:
        node.wait_for_output("^up$")
    for stray in [static(0, 2, "testhost"), static(1, 2, "testhost"), c10d(2, "testhost")]:
        assert run(muster, "run", *stray, *SHOW_RANK, status=2, timeout=15).stdout == ""
    for node in nodes:
        node.popen.stdin.close()
    assert [(node.wait(), node.stderr) for node in nodes] == [(0, "")] * 2


@pytest.mark.parametrize("address", ["", "127.0.0.1"])
@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ([f"--master-port={PORT}"], "--master-port"),
        (static(0, 2, "testhost"), "--master-port"),
        (c10d(2, "testhost"), "--rdzv-endpoint"),
    ],
    ids=["one node", "static", "c10d"],
)
def test_a_port_that_another_program_holds(muster, flags, remedy, address):
    serve = f"import socket; s = socket.create_server(({address!r}, {PORT})); print('up'); input()"
    holder = start("python3", "-uc", serve, stdin=PIPE)
    holder.wait_for_output("^up$")
    job = run(muster, "run", *flags, *SHOW_RANK, status=2, timeout=15)
    assert re.search(rf"port {PORT} .*python.*pid {holder.pid}\b.*{remedy}", job.stderr)
    holder.kill()


@pytest.mark.parametrize(
    "flags", [[f"--master-port={PORT}"], static(0, 2, "testhost")], ids=["one node", "two nodes"]
)
def test_a_port_that_another_job_holds(muster, flags):
    holder = start(muster, "run", f"--master-port={PORT}", *HOLD, stdin=PIPE)
    holder.wait_for_output("^up$")
    job = run(muster, "run", *flags, *SHOW_RANK, status=2, timeout=15)
    assert "port" in job.stderr
    holder.popen.stdin.close()
    assert (holder.wait(), holder.stderr) == (0, "")


@pytest.mark.parametrize(
    ("asked", "given", "warns"),
    [
        ([None, None, None], [1, 2, 0], False),
        ([2, 0, 1], [2, 0, 1], False),
        ([None, 0, None], [2, 0, 1], False),
        ([0, 0, 0], [1, 2, 0], True),
    ],
    ids=["natural order", "distinct", "one asks", "repeated"],
)
def test_node_ranks_under_c10d(muster, network, asked, given, warns):
    nodes = []
    for host, rank in zip(network.add_hosts("n10", "n100", "n2"), asked, strict=True):
        flags = [] if rank is None else [f"--node-rank={rank}"]
        nodes.append(host.start(muster, "run", *c10d(3, "n10"), *flags, *SHOW_RANK))
    assert outputs(nodes) == [str(rank) for rank in given]
    for node in nodes:
        assert bool(re.search(r"warning: .*n\[2,10,100\].*--node-rank 0", node.stderr)) == warns


HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
NOISE = random.Random(0).randbytes(1 << 16)
GARBAGE = [
    b"",
    b"P",
    b"GET / HTTP/1.1\r\nHost: testhost\r\n\r\n",
    b"POST /metrics HTTP/1.1\r\n\r\n",
    b"SSH-2.0-OpenSSH_9.2\r\n",
    b"\x16\x03\x01\x02\x00" + NOISE[:512],
    HTTP2,
    HTTP2 + NOISE,
    HTTP2 + b"\xff" * 4096,
    *(bytes([first]) + NOISE for first in range(20)),
]


def test_garbage_on_the_masters_port(muster):
    """Guarantee 9: neither a job that is forming nor one that is running minds."""

    def send_garbage(connections):
        for data in GARBAGE:
            for stays in (False, True):
                connection = socket.create_connection(("127.0.0.1", PORT), timeout=10)
                with contextlib.suppress(ConnectionError):
                    connection.sendall(data)
                connections.enter_context(connection) if stays else connection.close()

    nodes = [start(muster, "run", *static(0, 2, "testhost"), *HOLD, stdin=PIPE)]
    wait_for_listener()
    with contextlib.ExitStack() as connections:
        send_garbage(connections)
        nodes.append(start(muster, "run", *static(1, 2, "testhost"), *HOLD, stdin=PIPE))
        for node in nodes:
            node.wait_for_output("^up$")
        send_garbage(connections)
        for node in nodes:
            node.popen.stdin.close()
        assert outputs(nodes) == ["up"] * 2
    # A port scanner must not flood the job's log.
    assert len(nodes[0].stderr.splitlines()) < 10


@pytest.mark.parametrize("opening", [b"", b"P", HTTP2, b"\0"], ids=["silent", "P", "gRPC", "store"])
def test_more_idle_connections_than_the_master_has_descriptors(muster, opening):
    """Guarantee 9: health checks and scanners that never hang up keep no node out."""

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    master = start(muster, "run", *static(0, 2, "testhost"), *REACH_STORE, preexec_fn=limit)
    wait_for_listener()
    with contextlib.ExitStack() as connections:
        for _ in range(400):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", PORT)))
            connection.sendall(opening)
        other = start(muster, "run", *static(1, 2, "testhost"), *REACH_STORE)
        assert [master.wait(timeout=15), other.wait()] == [0, 0]


def test_ctrl_c_on_a_waiting_node_ends_the_wait_of_all(muster):
    nodes = [start(muster, "run", *static(n, 3, "testhost"), *SHOW_RANK) for n in range(2)]
    nodes[1].wait_for_output("2 of 3")
    nodes[1].signal(signal.SIGINT)
    assert [node.wait() for node in nodes] == [130, 130]
