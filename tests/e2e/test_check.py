"""`muster check`. GPUs here are those of the CPU double."""

import re

import pytest
from harness import run

OPERATIONS = [
    *("all-reduce", "reduce", "broadcast", "all-gather", "gather", "scatter"),
    *("reduce-scatter", "all-to-all", "send/receive"),
    *("object broadcast", "object all-gather", "object gather", "object scatter"),
]
SIZES = ["1 KiB", "256 KiB", "8 MiB"]
NO_GPUS = {"DOUBLE_GPUS": 0}


def table(process):
    """The rows of the one table, as (operation, back end, result), and the closing line."""
    header, *lines, closing = process.stdout.splitlines()
    assert re.split("  +", header) == ["operation", "back end", *SIZES, "result"]
    assert len(lines) + 2 < 24 and len(header) < 80
    rows = []
    for line in lines:
        operation, backend, *times, result = re.split("  +", line)
        timed = [bool(re.fullmatch(r"[\d.]+ ms", time)) for time in times]
        assert timed == [True] + [operation != "barrier"] * 2
        rows.append((operation, backend, result))
    return rows, closing


def assert_passed(process, ranks, backend):
    assert process.wait() == 0
    rows, closing = table(process)
    assert rows == [("barrier", "master", "ok")] + [
        (operation, backend, "ok") for operation in OPERATIONS
    ]
    devices = {"gloo": "CPUs", "nccl": "GPUs"}[backend]
    assert closing == f"All 40 checks passed on {ranks}, using {devices}."


def start_on_two_hosts(muster, network, env_a, env_b, *flags):
    """Two workers on host a, and one on host b."""
    return [
        host.start(
            *(muster, "check", "--nnodes", 2, "--node-rank", node, "--master-addr", "a"),
            *("--nproc-per-node", 2 - node, *flags),
            env=env,
        )
        for node, (host, env) in enumerate(
            zip(network.add_hosts("a", "b"), (env_a, env_b), strict=True)
        )
    ]


@pytest.mark.parametrize(
    "gpus, flags, backend",
    [
        (0, [], "gloo"),
        (8, [], "nccl"),
        (8, ["--device", "cpu"], "gloo"),
        (8, ["--device", "gpu"], "nccl"),
    ],
)
def test_one_node(muster, double, gpus, flags, backend):
    env = double.env | {"DOUBLE_GPUS": gpus}
    check = run(muster, "check", "--nproc-per-node", 2, *flags, env=env)
    assert_passed(check, "2 ranks", backend)


def test_one_rank_with_whatever_the_machine_has(muster):
    _, closing = table(run(muster, "check", "--nproc-per-node", 1))
    assert closing.startswith("All 37 checks passed on 1 rank,")


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_two_hosts(muster, network, double, backend):
    env = double.env | (NO_GPUS if backend == "gloo" else {})
    for node in start_on_two_hosts(muster, network, env, env):
        assert_passed(node, "3 ranks", backend)


def test_ranks_without_a_gpu_are_named(muster, network, double):
    nodes = start_on_two_hosts(muster, network, double.env, double.env | NO_GPUS)
    assert [node.wait() for node in nodes] == [1, 1]
    assert all(node.stdout == "" for node in nodes)
    assert "a GPU for ranks 0-1, but none for rank 2" in nodes[0].stderr + nodes[1].stderr
    assert re.search("rank 2: .*CUDA could not find a GPU", nodes[1].stderr)


def test_asking_for_absent_gpus_fails(muster, double):
    env = double.env | NO_GPUS
    check = run(muster, "check", "--nproc-per-node", 2, "--device", "gpu", env=env, status=1)
    assert re.search("ranks 0-1 .*CUDA could not find a GPU", check.stderr)


@pytest.mark.parametrize("broken", [OPERATIONS[0::2], OPERATIONS[1::2]])
def test_one_wrong_bit_on_another_rank_is_caught(muster, built, broken):
    env = {"LD_PRELOAD": built("workers/libflip_bit.so"), "FLIP_BIT_IN": ",".join(broken)}
    check = run(muster, "check", "--nproc-per-node", 2, "--device", "cpu", env=env, status=1)
    rows, closing = table(check)
    assert [row for row in rows if row[2] != "ok"] == [(name, "gloo", "WRONG") for name in broken]
    assert closing == f"{len(broken)} of 40 checks FAILED on 2 ranks, using CPUs."
    for name in broken:
        assert f"rank 1 got a wrong result from {name} of 8 MiB" in check.stderr
