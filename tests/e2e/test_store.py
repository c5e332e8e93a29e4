"""PyTorch's store as muster serves it, compared with PyTorch's own server."""

import random
import signal
import socket
import struct
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import Path

import pytest
from harness import run, start

OURS = 29510
THEIRS = 29511

Op = IntEnum(
    "Op",
    "VALIDATE SET COMPARE_SET GET ADD CHECK WAIT NUM_KEYS DELETE APPEND MULTI_GET MULTI_SET "
    "CANCEL_WAIT PING PUSH POP QUEUE_LEN LIST_KEYS BARRIER",
    start=0,
)
CLOSED = "closed"

PYTORCH_SERVER = f"""
import signal, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", {THEIRS}, is_master=True)
print("up", flush=True)
signal.pause()
"""

# Makes every call that its PyTorch has, on that PyTorch's server and on ours.
PYTORCH_CLIENT = f"""
from datetime import timedelta
import torch.distributed as dist

brief = timedelta(milliseconds=100)
CALLS = [
    ("set", "a", "1"), ("get", "a"), ("add", "a", -3), ("set", "empty", ""), ("get", "empty"),
    ("compare_set", "c", "old", "new"), ("compare_set", "c", "", "new"),
    ("compare_set", "c", "new", "newer"), ("wait", ["a", "c"]), ("num_keys",),
    ("set", "d", "x"), ("delete_key", "d"), ("delete_key", "d"),
    ("set", "big", "x" * 2**23), ("get", "big"), ("delete_key", "big"),
    ("append", "a", "0"), ("multi_set", ["m", "n"], ["1", "2"]), ("multi_get", ["n", "a"]),
    ("check", ["a", "never"]), ("queue_push", "q", "item"), ("queue_len", "q"),
    ("queue_pop", "q"), ("queue_pop", "q", False), ("barrier", "b", 1),
    ("barrier", "b2", 2, brief), ("list_keys",), ("wait", ["never"], brief), ("add", "a", 1),
]

def outcome(store, name, *arguments):
    try:
        result = getattr(store, name)(*arguments)
    except RuntimeError as error:
        return type(error)
    return sorted(result) if name == "list_keys" else result

theirs = dist.TCPStore("127.0.0.1", {THEIRS}, 1, is_master=True)
ours = dist.TCPStore("127.0.0.1", {OURS}, 1)
for call in CALLS:
    if hasattr(ours, call[0]):
        want, got = outcome(theirs, *call), outcome(ours, *call)
        assert got == want, f"{{call[:2]}}: {{got!r:.99}}, not {{want!r:.99}}"
print("last value:", got)
"""

# The argument is the init method, in which {NAME} stands for a variable.
GLOO_WORKER = """
import os, sys, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", sys.argv[1].format(**os.environ), rank=rank, world_size=2)
total = torch.tensor([rank + 1])
dist.all_reduce(total)
dist.all_reduce(total, group=dist.new_group([0, 1]))
dist.barrier()
os.write(1, f"{rank} {total.item()} {os.environ['TORCHELASTIC_USE_AGENT_STORE']}\\n".encode())
dist.destroy_process_group()
"""


def encode(field):
    if isinstance(field, Op):
        return bytes([field])
    if isinstance(field, int):
        return struct.pack("=q", field)
    if isinstance(field, list):
        return encode(len(field)) + b"".join(map(encode, field))
    if isinstance(field, tuple):
        return b"".join(map(encode, field))
    return encode(len(field)) + field


class Client:
    """Speaks the wire protocol, so it can also send what PyTorch's client would not."""

    FENCE = b"\xfe\xed\xfa\xce"

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.sendall(struct.pack("=BI", Op.VALIDATE, 0x3C85F7CE))

    def call(self, *fields):
        """Sends a request, if any, and returns all that arrives before the answer to a ping."""
        received = bytearray()
        try:
            self.socket.sendall(encode((*fields, Op.PING)) + self.FENCE)
            while not received.endswith(self.FENCE):
                if not (piece := self.socket.recv(1 << 20)):
                    return CLOSED
                received += piece
        except ConnectionError:
            return CLOSED
        return bytes(received[: -len(self.FENCE)])


class Twins:
    """A client of each server. A call goes to both, whose answers must be equal."""

    def __init__(self):
        self.ours, self.theirs = Client(OURS), Client(THEIRS)

    def call(self, *fields):
        got, want = self.ours.call(*fields), self.theirs.call(*fields)
        if fields == (Op.LIST_KEYS,):
            assert key_set(got) == key_set(want)
        elif got != want:
            pytest.fail(f"{fields!r:.200}: {got!r:.200}, not {want!r:.200}")
        return got


def key_set(reply):
    keys, rest = set(), reply[8:]
    while rest:
        end = 8 + struct.unpack_from("=q", rest)[0]
        keys.add(rest[8:end])
        rest = rest[end:]
    assert reply[:8] == encode(len(keys))
    return keys


@contextmanager
def serving(*command):
    server = start(*command)
    try:
        server.wait_for_output("^up$")
        yield server
    finally:
        server.signal(signal.SIGTERM)
        server.wait()


def our_store(muster, *flags):
    worker = ["--no-python", "sh", "-c", "echo up; exec sleep 999"]
    return serving(muster, "run", "--nnodes", 1, "--master-port", OURS, *flags, *worker)


def compare_edge_cases():
    client = Twins()
    # PyTorch's server counts its own client here.
    client.call(Op.DELETE, b"init/")
    for request in [
        (Op.GET, b"absent"),
        (Op.SET, b"", b""),
        (Op.CHECK, [b""]),
        (Op.CHECK, []),
        (Op.WAIT, []),
        (Op.MULTI_GET, []),
        (Op.MULTI_SET, []),
        (Op.CANCEL_WAIT,),
        (Op.MULTI_SET, [(b"a//b", b"1"), (b"a/b", b"2"), (b"a\0b", b"3"), (b"a/b", b"4")]),
        (Op.MULTI_GET, [b"a//b", b"a/b", b"a\0b", b"absent", b"a/b"]),
        (Op.SET, b"k" * 8192, b"v" * 2**23),
        (Op.APPEND, b"k" * 8192, b"more"),
        (Op.GET, b"k" * 8192),
        (Op.DELETE, b"k" * 8192),
        (Op.CHECK, [b""] * 2**17),
        (Op.ADD, b"wraps", 2**63 - 1),
        (Op.ADD, b"wraps", 1),
        (Op.BARRIER, b"nobody", -1),
        (Op.LIST_KEYS,),
    ]:
        assert client.call(*request) != CLOSED
    for text in [b"12abc", b" \n7", b"+5", b"-0", b"010", b"0x10", b"1\x002"]:
        client.call(Op.SET, b"counter", text)
        assert client.call(Op.ADD, b"counter", 1) != CLOSED
    for text in [b"abc", b"", b"-", b"9" * 20]:
        client.call(Op.SET, b"counter", text)
        assert Twins().call(Op.ADD, b"counter", 1) == CLOSED
        assert client.call(Op.GET, b"counter") == encode(text)


def compare_random_requests(rng, space):
    def key():
        return space + rng.choice([b"a", b"b", b"c", b"d"])

    def value():
        return rng.choice([b"", b"1", b"-7", b"x", rng.randbytes(rng.randrange(3000))])

    def some(make):
        return [make() for _ in range(rng.randrange(4))]

    client = Twins()
    for _ in range(400):
        request = rng.choice(
            [
                (Op.SET, key(), value()),
                (Op.COMPARE_SET, key(), value(), value()),
                (Op.GET, key()),
                (Op.ADD, key(), rng.randint(-99, 99)),
                (Op.CHECK, some(key)),
                (Op.WAIT, some(key), Op.CANCEL_WAIT),
                (Op.BARRIER, key(), rng.randrange(4), Op.CANCEL_WAIT),
                (Op.NUM_KEYS,),
                (Op.DELETE, key()),
                (Op.APPEND, key(), value()),
                (Op.MULTI_GET, some(key)),
                (Op.MULTI_SET, some(lambda: (key(), value()))),
                (Op.PUSH, key(), value()),
                (Op.POP, key()),
                (Op.QUEUE_LEN, key()),
                (Op.LIST_KEYS,),
            ]
        )
        if client.call(*request) == CLOSED:
            client = Twins()


def compare_random_waits(rng, space):
    """Several clients wait, cancel and create keys; each must be woken at the same step."""
    clients = [Twins() for _ in range(6)]
    waiting = set()
    wakeups = 0
    for step in range(300):
        keys = [b"%b%d" % (space, step // 10 + rng.randrange(4)) for _ in range(3)]
        client = rng.choice(clients)
        if client in waiting:
            if rng.random() < 0.2:
                assert client.call(Op.CANCEL_WAIT) == b"\1"
                waiting.remove(client)
        elif rng.random() < 0.5:
            request = rng.choice([(Op.WAIT, keys), (Op.BARRIER, keys[0] + b"/barrier", 3)])
            if not client.call(*request):
                waiting.add(client)
        else:
            create = rng.choice(
                [
                    (Op.SET, keys[0], b"1"),
                    (Op.ADD, keys[0], 0),
                    (Op.APPEND, keys[0], b"1"),
                    (Op.COMPARE_SET, keys[0], b"", b"1"),
                    (Op.DELETE, keys[0]),
                ]
            )
            client.call(*create)
        woken = {other for other in waiting if other.call()}
        waiting -= woken
        wakeups += len(woken)
    assert wakeups > 0


def compare_blocking_pops():
    producer, *consumers = (Twins() for _ in range(4))
    for consumer in consumers:
        assert consumer.call(Op.WAIT, [b"jobs"]) == b""
    for turn, consumer in enumerate(consumers):
        producer.call(Op.PUSH, b"jobs", b"job")
        assert [c.call() for c in consumers] == [b"\0" * (i == turn) for i in range(3)]
        assert consumer.call(Op.POP, b"jobs") == encode((1, b"job"))


def test_replies_equal_those_of_pytorchs_server(muster, torch_python):
    with our_store(muster), serving(torch_python, "-c", PYTORCH_SERVER):
        compare_edge_cases()
        compare_blocking_pops()
        for seed in range(5):
            print("seed", seed)
            compare_random_requests(random.Random(seed), b"requests%d/" % seed)
            compare_random_waits(random.Random(seed), b"waits%d/" % seed)


def test_pytorchs_client_sees_no_difference(muster, each_torch_python):
    with our_store(muster) as job:
        # 1.13 has no append, which turns -2 into -20.
        assert run(each_torch_python, "-c", PYTORCH_CLIENT).stdout.split()[-1] in ("-19", "-1")
        assert "closed a connection" not in job.stderr


@pytest.mark.parametrize(
    ("flags", "method", "served_by_muster"),
    [
        ([], "env://", True),
        ([], "tcp://{MASTER_ADDR}:{MASTER_PORT}", True),
        (["--store=worker"], "env://", False),
    ],
    ids=["env", "tcp", "store-in-worker"],
)
def test_gloo_job(muster, each_torch_python, flags, method, served_by_muster):
    Path("worker.py").write_text(GLOO_WORKER)
    command = [muster, "run", "--nproc-per-node", 2, *flags, "worker.py", method]
    job = run(*command, env={"PYTHON_EXEC": each_torch_python})
    assert sorted(job.stdout.splitlines()) == [f"{rank} 6 {served_by_muster}" for rank in (0, 1)]


def test_limits_close_one_connection_and_name_the_setting(muster):
    limits = "store_max_value_mb=1,store_max_total_mb=3"
    full = b"v" * 2**20
    with our_store(muster, "--rdzv-conf", limits) as job:
        keeper = Client(OURS)
        assert keeper.call(Op.MULTI_SET, [(b"a", full), (b"b", full)]) == b""
        for _ in range(3):
            assert Client(OURS).call(Op.SET, b"c", full + b"!") == CLOSED
        assert Client(OURS).call(Op.SET, b"c", full) == CLOSED
        job.wait_for_output("^muster: .*store_max_total_mb", stream="stderr")
        assert job.stderr.count("store_max_value_mb=2") == 1
        assert keeper.call(Op.DELETE, b"a", Op.SET, b"c", full) == encode(1)


def test_hundreds_of_clients_pass_one_barrier(muster):
    with our_store(muster), ExitStack() as stack:
        last, *others = clients = [Client(OURS) for _ in range(500)]
        for client in clients:
            stack.enter_context(client.socket)
        assert {client.call(Op.BARRIER, b"all", 500) for client in others} == {b""}
        assert last.call(Op.BARRIER, b"all", 500) == b"\0"
        assert {client.call() for client in others} == {b"\0"}
