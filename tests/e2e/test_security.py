"""The shared secret, what listens where, and guarantee 9."""

import contextlib
import random
import re
import shutil
import socket
import ssl
import struct
from pathlib import Path

import pytest
from harness import as_user, linux, live_processes, run, start
from jobs import Job, sh

SECRET = "5ec7e7" * 8
OTHER_SECRET = "07" * 16
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def static_node(host, muster, rank, *command, secret=SECRET, flags=(), master="a", env=None):
    """A `secret` of None is no secret at all."""
    return host.start(
        *(muster, "run", "--nnodes=2", f"--node-rank={rank}", f"--master-addr={master}", *flags),
        *("--no-python", *(command or ["true"])),
        env={"MUSTER_TOKEN": secret, "MUSTER_INSECURE": int(secret is None)} | (env or {}),
    )


def connect(host, address):
    with host.entered():
        return socket.create_connection(address, timeout=30)


def connect_with_tls(host, address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    return context.wrap_socket(connect(host, address))


def listeners(runner=run):
    if not shutil.which("ss", path=linux.SYSTEM_PATH):
        pytest.skip("ss is not installed")
    return set(re.findall(r"^LISTEN +\d+ +\d+ +(\S+):\d+ ", runner("ss", "-Hltn").stdout, re.M))


@pytest.fixture
def token_file(muster):
    run(muster, "token", "secret")
    return Path("secret").absolute()


def test_tokens_are_fresh_private_and_never_overwritten(muster, token_file):
    first = token_file.read_text()
    assert re.fullmatch("[0-9a-f]{64}\n", first)
    assert token_file.stat().st_mode & 0o777 == 0o600
    assert re.fullmatch("[0-9a-f]{64}\n", second := run(muster, "token").stdout)
    assert second != first
    assert "exists" in run(muster, "token", token_file, status=2).stderr
    assert token_file.read_text() == first
    assert "its folder" in run(muster, "token", "missing/secret", status=2).stderr


@pytest.mark.parametrize(
    "flags, env, words",
    [
        (["--token-file=absent"], {}, "cannot read the secret from absent"),
        (["--token-file=/dev/null"], {}, "the secret in /dev/null must be"),
        (["--token-file=/dev/zero"], {}, "the secret in /dev/zero must be"),
        (["--token-file=-"], {}, "the secret in standard input must be"),
        (["--token-file="], {}, "--token-file is ''"),
        ([], {"MUSTER_TOKEN": "hunter2"}, "the secret in MUSTER_TOKEN must be"),
        ([], {"MUSTER_TOKEN": ""}, "the secret in MUSTER_TOKEN must be"),
        (["--bind=192.0.2.1"], {}, "must be an address of this machine"),
        ([], {"MUSTER_INSECURE": "perhaps"}, "MUSTER_INSECURE is 'perhaps'"),
    ],
)
def test_a_bad_setting_is_refused(muster, flags, env, words):
    refused = run(muster, "run", *flags, "--no-python", "true", env=env, status=2)
    assert words in refused.stderr
    assert "hunter2" not in refused.stderr


def test_a_secret_on_standard_input_is_kept_from_the_workers(muster, token_file):
    become = as_user(1000)
    run("mount", "-t", "tmpfs", "-o", "mode=1777", "none", "/mnt")
    copy = shutil.copy(muster, "/mnt")
    Path("/mnt/look").write_text("""
        readlink /proc/self/fd/0
        for pid in $PPID $(ps -o ppid= $PPID); do true </proc/$pid/mem || echo closed; done
    """)
    flags = ["--nnodes=2", "--master-addr=localhost", "--no-python"]
    other = start(muster, "run", "--node-rank=1", "--token-file=secret", *flags, "true")
    with token_file.open() as secret:
        node = run(
            *(*become, copy, "run", "--node-rank=0", "--token-file", "-", *flags),
            *("sh", "/mnt/look"),
            stdin=secret,
            cwd="/mnt",
        )
    assert (node.stdout.split(), other.wait()) == (["/dev/null", "closed", "closed"], 0)


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_a_file_and_the_variable_give_one_secret(muster, network, ipv6):
    a, b = network.add_hosts("a", "b", ipv6="on")
    Path("secret").write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    master = a.address6 if ipv6 else "a"
    proxies = dict.fromkeys(["https_proxy", "grpc_proxy"], "http://127.0.0.1:9")
    nodes = [
        static_node(b, muster, 1, master=master, env=proxies),
        static_node(a, muster, 0, master=master, secret=None, flags=["--token-file=secret"]),
    ]
    assert [(node.wait(), node.stderr) for node in nodes] == [(0, "")] * 2


@pytest.mark.parametrize(
    "ours, theirs, words",
    [
        (SECRET, OTHER_SECRET, "has a different secret"),
        (SECRET, None, "needs a secret, and this node has none"),
        (None, SECRET, "has no secret, but this node has one"),
    ],
    ids=["wrong", "missing", "unexpected"],
)
def test_a_wrong_secret_is_explained_and_disturbs_nothing(muster, network, ours, theirs, words):
    a, b, stranger = network.add_hosts("a", "b", "stranger")
    first = static_node(a, muster, 0, secret=ours, flags=["--insecure"])
    refused = static_node(stranger, muster, 1, secret=theirs)
    assert refused.wait(timeout=20) == 2
    assert f"the master at a:29500 {words}" in refused.stderr
    assert static_node(b, muster, 1, secret=ours).wait() == 0
    assert first.wait() == 0
    assert "stranger" not in first.stderr


def test_a_client_without_the_password_gets_no_stream_and_cannot_stay(muster, network):
    a, b, stranger = network.add_hosts("a", "b", "stranger")
    first = static_node(a, muster, 0)
    first.wait_for_output("waiting")
    # A node that got through would be told that its protocol is wrong.
    hello = message(field(1, field(1, 99)))
    with contextlib.ExitStack() as stack:
        clients = []
        for headers in ({}, {"muster-password": ""}, {"muster-password": "0" * 64}):
            tls = connect_with_tls(stranger, (a.address, 29500))
            clients.append(stack.enter_context(tls))
            assert tls.version() == "TLSv1.3"
            tls.sendall(open_call(headers) + hello)
        for tls in clients:
            answer = read_to_the_end(tls)
            assert b"grpc-status\x0216" in answer
            assert b"protocol" not in answer
    assert [static_node(b, muster, 1).wait(), first.wait()] == [0, 0]


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_a_nodes_connection_outlasts_a_strangers(muster, network, ipv6):
    a, b = network.add_hosts("a", "b", ipv6="on")
    master = a.address6 if ipv6 else a.address
    worker = sh("echo up; until [ -e done ]; do sleep 0.05; done")
    debug = {"GLOG_logtostderr": 1}
    nodes = [
        static_node(host, muster, rank, *worker, master=master, env=debug)
        for rank, host in enumerate((a, b))
    ]
    nodes[1].wait_for_output("^up$")
    dials = nodes[1].stderr.count("connected to")
    with connect_with_tls(b, (master, 29500)) as later:
        later.sendall(open_call())
        read_to_the_end(later)
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0, 0]
    assert nodes[1].stderr.count("connected to") == dials > 0


@pytest.mark.parametrize("secret", [SECRET, None], ids=["secret", "plain"])
def test_a_secret_hides_what_nodes_say(muster, network, secret):
    a, b = network.add_hosts("a", "b")
    with b.entered():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))  # all protocols
    flags = ["--role=telltale"]
    nodes = [static_node(h, muster, r, secret=secret, flags=flags) for r, h in enumerate((a, b))]
    assert [node.wait() for node in nodes] == [0, 0]
    seen = b""
    with tap, contextlib.suppress(BlockingIOError):
        while True:
            seen += tap.recv(1 << 16, socket.MSG_DONTWAIT)
    assert (b"telltale" in seen) == (secret is None)
    assert SECRET.encode() not in seen


def test_the_secret_shows_nowhere(muster, network):
    hosts = network.add_hosts("a", "b")
    worker = sh("env; echo up; until [ -e done ]; do sleep 0.05; done; exit 3")
    flags = ["--preflight=env", "--log-dir=logs", "--tee=3", "--report=report.json"]
    debug = {"GLOG_logtostderr": 1, "GLOG_v": 9}
    nodes = [
        static_node(h, muster, r, *worker, flags=flags, env=debug) for r, h in enumerate(hosts)
    ]
    for node in nodes:
        node.wait_for_output("up$")
    seen = ""
    for pid in live_processes():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            seen += (
                Path(f"/proc/{pid}/environ").read_text() + Path(f"/proc/{pid}/cmdline").read_text()
            )
    assert "GLOG_v=9" in seen
    Path("done").touch()
    for node in nodes:
        assert node.wait() == 3
        seen += node.stdout + node.stderr
    seen += "".join(path.read_text() for path in Path().rglob("*") if path.is_file())
    assert SECRET[:12] not in seen
    assert "PRIVATE KEY" not in seen


def test_failover_works_with_a_secret(muster, network, token_file):
    job = Job(muster, network, 3, "--nnodes=2:3", "--failover", f"--token-file={token_file}")
    job.start("n1", "n2", "n3")
    job.running_on("n1", "n2", "n3")
    job.power_off("n1")
    job.running_on("n2", "n3")
    job.finish()


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--standalone"],
        ["--master-port=29511"],
        ["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:29400", "--rdzv-id=1"],
        ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"],
    ],
)
def test_a_job_of_one_node_listens_on_loopback_only(muster, flags):
    job = start(muster, "run", *flags, "--no-python", *sh("echo up; exec sleep 99"))
    job.wait_for_output("^up$")
    assert listeners() == {"127.0.0.1"}
    job.signal(15)
    assert (job.wait(), job.stderr.count("secret")) == (143, 0)


@pytest.mark.parametrize(
    "placement",
    [["--master-addr=a"], ["--rdzv-backend=c10d", "--rdzv-endpoint=a", "--rdzv-id=1"]],
    ids=["static", "c10d"],
)
def test_bind_chooses_the_one_address(muster, network, placement):
    a, b = network.add_hosts("a", "b")
    code = "import os, socket, time\n"
    code += "socket.create_connection((os.environ['MASTER_ADDR'], os.environ['MASTER_PORT']))\n"
    code += "print('up', flush=True)\nwhile not os.path.exists('done'): time.sleep(0.02)"
    command = ["--nnodes=2", *placement, "--no-python", "python3", "-c", code]
    nodes = [
        host.start(muster, "run", f"--node-rank={rank}", f"--bind={host.name}", *command)
        for rank, host in enumerate((a, b))
    ]
    for node in nodes:
        node.wait_for_output("^up$")
    assert listeners(a.run) - {"127.0.0.1"} == {a.address}
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0, 0]


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def open_call(more_headers=None):
    """The bytes that open the master's gRPC call, in the clear."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/muster.proto.MasterService/Join",
        ":authority": "muster",
        "content-type": "application/grpc",
        "te": "trailers",
    } | (more_headers or {})
    block = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in headers.items()
    )
    return HTTP2_PREFACE + frame(4, 0, 0) + frame(4, 1, 0) + frame(1, 4, 1, block)


def message(payload, claimed_size=None):
    return frame(0, 0, 1, struct.pack(">BI", 0, claimed_size or len(payload)) + payload)


def field(number, value):
    """A protobuf field: a number below 128, or up to 127 bytes."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def read_to_the_end(connection):
    received = b""
    with contextlib.suppress(ConnectionError):
        while chunk := connection.recv(4096):
            received += chunk
    return received


@pytest.mark.parametrize("has_secret", [True, False], ids=["secret", "plain"])
def test_guarantee_9_garbage_and_idle_connections_harm_nothing(
    muster, network, token_file, has_secret
):
    flags = [f"--token-file={token_file}"] if has_secret else ["--insecure"]
    # So few descriptors that the idle connections alone would use them all.
    limited = Path("limited").absolute()
    limited.write_text(f'#!/bin/sh\nulimit -n 256\nexec {muster} "$@"\n')
    limited.chmod(0o755)
    job = Job(limited, network, 3, "--nnodes=2", "--max-restarts=1", *flags)
    job.start("n1", "n2")
    workers = job.running_on("n1", "n2")

    address = (job.hosts["n1"].address, 29400)
    noise = random.Random(9)
    openings = [b"", b"?", b"P", b"\x16\x03\x01", HTTP2_PREFACE, open_call(), b"GET / HTTP/1.1\r\n"]
    with contextlib.ExitStack() as idle:
        for number in range(700):
            connection = idle.enter_context(connect(job.hosts["n3"], address))
            opening = openings[number % len(openings)]
            garbage = noise.randbytes(noise.choice([0, 0, 9, 3000]))
            if opening == open_call() and garbage:
                garbage = message(garbage, claimed_size=noise.choice([None, 1 << 31]))
            with contextlib.suppress(ConnectionError):
                connection.sendall(opening + garbage)
        job.assert_undisturbed(workers, seconds=1)
        workers[0].fail()
        job.running_on("n1", "n2", after=workers)
        job.finish()
    assert "libprotobuf" not in job.nodes["n1"].stderr


def test_a_stream_that_says_nothing_is_closed(muster, network):
    a, b = network.add_hosts("a", "b")
    first = static_node(a, muster, 0, secret=None)
    first.wait_for_output("waiting")
    with connect(b, (a.address, 29500)) as connection:
        connection.sendall(open_call())
        assert b"grpc-status" in read_to_the_end(connection)
    assert [static_node(b, muster, 1, secret=None).wait(), first.wait()] == [0, 0]


def test_text_from_another_node_is_escaped(muster, network):
    a, b = network.add_hosts("a", "b")
    first = static_node(a, muster, 0, secret=None)
    first.wait_for_output("waiting")
    hello = field(1, 99) + field(2, b"\x1b]0;title\x07") + field(5, b"\x1b[2Jhost\r")
    with connect(b, (a.address, 29500)) as connection:
        connection.sendall(open_call() + message(field(1, hello)))
        first.wait_for_output(r"refused a node: .*host.* runs muster \\x1b\]0;title\\x07")
    assert not re.search("[\x07\x1b\r]", first.stderr)
    assert [static_node(b, muster, 1, secret=None).wait(), first.wait()] == [0, 0]
