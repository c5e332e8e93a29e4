"""`muster --version`, and a library of another version."""

import re
import sys

from harness import run

# Attaches as libmuster 99.0.0 with the protocol in its argument, and prints the reply's error.
OTHER_LIBRARY = """
import os, socket, struct, sys

def text(field, value):
    return bytes([field << 3 | 2, len(value)]) + value

ticket = os.environb[b"MUSTER_WORKER_TICKET"]
attach = bytes([1 << 3, int(sys.argv[1])]) + text(2, b"99.0.0") + text(3, ticket)
request = bytes([1 << 3, 1]) + text(3, attach)
with socket.socket(socket.AF_UNIX) as agent:
    agent.connect(bytes(1) + os.environb[b"MUSTER_AGENT_SOCKET"])
    agent.sendall(struct.pack("<I", len(request)) + request)
    (size,) = struct.unpack("<I", agent.recv(4, socket.MSG_WAITALL))
    reply = agent.recv(size, socket.MSG_WAITALL)
# After its id, a WorkerReply has a placement, or else an error's code and its text.
print("placed" if reply[2] >> 3 == 4 else reply[6:].decode())
"""


def attach(muster, protocol):
    worker = (sys.executable, "-c", OTHER_LIBRARY, protocol)
    return run(muster, "run", "--standalone", "--no-python", *worker).stdout


def test_it_names_the_commit_and_the_libraries_that_workers_would_load(muster, double):
    lines = run(muster, "--version", env=double.env).stdout.splitlines()
    folder = re.escape(double.env["LD_LIBRARY_PATH"])
    patterns = [
        r"muster \d+\.\d+\.\d+",
        r"commit: ([0-9a-f]{12,}(-dirty)?|unknown)",
        rf"NCCL: 2\.28\.9 \({folder}/libnccl\.so\.2\)",
        rf"CUDA runtime: 13\.0 \({folder}/libcudart\.so\.13\)",
        r"CUDA driver: (not found\. .*|\S+ \(/.*\))",
    ]
    for line, pattern in zip(lines, patterns, strict=True):
        assert re.fullmatch(pattern, line)


def test_it_follows_the_library_that_it_finds(muster, double):
    text = run(muster, "--version", env=double.env | {"DOUBLE_NCCL_VERSION": 21403}).stdout
    assert "\nNCCL: 2.14.3 (" in text


def test_a_library_with_another_protocol_is_refused_with_both_versions_named(muster):
    ours = run(muster, "--version").stdout.splitlines()[0]
    assert attach(muster, protocol=99) == (
        f"libmuster 99.0.0 cannot work with {ours}. Install the same version of both.\n"
    )


def test_a_library_of_another_release_with_the_same_protocol_is_placed(muster):
    assert attach(muster, protocol=4) == "placed\n"
