"""`muster check`. GPUs here are those of the CPU double."""

import json
import re
from pathlib import Path

import pytest
from harness import impairments, run, slurm, ssh, start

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
    lines = [line for line in lines if not line.startswith(("Links: ", "Devices: "))]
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
        assert re.search(r"^Links: 1 between 2 nodes; median .*B/s, .* ms", node.stdout, re.M)
        assert re.search(r"^Devices: \d of .*; median .*FLOP/s", node.stdout, re.M)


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


# Links


def add_nodes(network, count):
    return network.add_hosts(*(f"n{i}" for i in range(1, count + 1)))


def check_on(hosts, muster, *flags, status):
    """Runs a node on each host, and returns them all."""
    place = ("--nnodes", len(hosts), "--master-addr", hosts[0].name, "--device", "cpu")
    nodes = [
        host.start(muster, "check", *place, "--node-rank", rank, *flags)
        for rank, host in enumerate(hosts)
    ]
    assert [node.wait(timeout=55) for node in nodes] == [status] * len(hosts)
    return nodes


def findings(process):
    return [line for line in process.stdout.splitlines() if line.startswith("Bad ")]


def test_a_lossy_link_is_named_with_its_figures(muster, network):
    hosts = add_nodes(network, 3)
    impairments.drop(0.2, hosts[1], hosts[2])
    for node in check_on(hosts, muster, status=1):
        (finding,) = findings(node)
        assert re.fullmatch(
            r"Bad link from n2 to n3: [\d.]+ .B/s and \d+% resent, "
            r"where the median is [\d.]+ .B/s and 0%\.",
            finding,
        )
        assert node.stdout.endswith("The check FAILED on 3 ranks, using CPUs: 1 bad link.\n")


def test_loss_towards_the_node_that_measures_in_a_job_of_two(muster, network):
    hosts = add_nodes(network, 2)
    impairments.drop(0.2, hosts[1], hosts[0])
    first, second = check_on(hosts, muster, "--json", status=1)
    (link,) = json.loads(first.stdout)["links"]
    assert (link["from"], link["to"], link["bad"]) == (1, 0, True)
    assert link["figures"]["resent_out"] > link["figures"]["resent_in"]
    assert second.stdout == ""


def test_a_blocked_link_is_named_with_progress(muster, network):
    hosts = add_nodes(network, 3)
    impairments.drop(1, hosts[1], hosts[2])
    first, second, _ = check_on(hosts, muster, status=1)
    assert findings(first) == ["Bad link between n2 and n3: no answer within 2s."]
    assert "The collectives were skipped, since a link is dead." in first.stdout
    assert "muster: testing the links between 3 nodes" in first.stderr
    assert "muster: n2 cannot reach n3; trying again" in second.stderr
    assert "Cause: the check has found a fault" in first.stderr
    assert "First failure" not in first.stderr


def test_a_slow_link_is_named(muster, network):
    hosts = add_nodes(network, 2)
    impairments.throttle(hosts[0], "2mbit")
    first = check_on(hosts, muster, status=1)[0]
    (finding,) = findings(first)
    assert re.match(r"Bad link from n1 to n2: .*kB/s .*, where the median is", finding)
    assert "The collectives were skipped, since a link" in first.stdout


def test_a_large_job_is_sampled_and_its_bad_node_found(muster, network):
    hosts = add_nodes(network, 17)
    for host in hosts[1:]:
        if host is not hosts[4]:
            impairments.unroute(hosts[4], host)
    first = check_on(hosts, muster, status=1)[0]
    (finding,) = findings(first)
    assert re.match(r"Bad node n5: \d+ of its \d+ links are bad, as between n\d and n\d", finding)
    assert re.search(r"Links: \d+, a sample of the 136, between 17 nodes", first.stdout)


def test_nodes_of_one_machine_pass(muster):
    place = ("--nnodes", 3, "--master-addr", "127.0.0.1", "--device", "cpu", "--json")
    nodes = [start(muster, "check", *place, "--node-rank", rank) for rank in range(3)]
    assert [node.wait() for node in nodes] == [0, 0, 0]
    report = json.loads(nodes[0].stdout)
    assert (report["format_version"], report["passed"], report["findings"]) == (1, True, [])
    assert [(link["from"], link["to"]) for link in report["links"]] == [(0, 1), (0, 2), (1, 2)]
    assert all(device["correct"] and device["flops"] > 0 for device in report["devices"])
    assert [trial["correct"] for trial in report["collectives"]] == [True] * 40
    assert (report["good_hosts"], report["links_sampled"]) == (["testhost"], False)


# Devices


def test_slow_and_wrong_gpus_are_named_but_not_those_of_a_slower_model(muster, double):
    faults = {"DOUBLE_FAST_GPU": 0, "DOUBLE_SLOW_GPU": 1, "DOUBLE_WRONG_GPU": 2}
    check = run(muster, "check", env=double.env | {"DOUBLE_GPUS": 3} | faults, status=1)
    assert findings(check) == [
        "Bad GPU 1 on testhost (rank 1): 458 GFLOP/s, where the median is 1.37 TFLOP/s.",
        "Bad GPU 2 on testhost (rank 2): its arithmetic gave wrong results.",
    ]
    assert check.stdout.endswith("The check FAILED on 3 ranks, using GPUs: 2 bad devices.\n")


def test_a_cpu_that_miscalculates_is_named(muster, built):
    env = {"LD_PRELOAD": built("workers/libflip_bit.so"), "FLIP_BIT_IN": "arithmetic"}
    check = run(muster, "check", "--device", "cpu", env=env, status=1)
    assert findings(check) == ["Bad CPU on testhost (rank 1): its arithmetic gave wrong results."]


def test_a_driver_without_a_ptx_compiler_is_no_bad_gpu(muster, double):
    check = run(muster, "check", env=double.env | {"DOUBLE_GPUS": 1, "DOUBLE_JIT_ERROR": 221})
    assert "Devices: 1 not tested: the driver's PTX compiler is missing" in check.stdout


@pytest.mark.parametrize(
    "fault, problem",
    [(NO_GPUS, "CUDA could not find a GPU"), ({"DOUBLE_FAIL": "cuLaunchKernel:2"}, "(700)")],
)
def test_a_document_names_an_unusable_gpu(muster, network, double, fault, problem):
    nodes = start_on_two_hosts(muster, network, double.env, double.env | fault, "--json")
    assert [node.wait() for node in nodes] == [1, 1]
    report = json.loads(nodes[0].stdout)
    assert [device["bad"] for device in report["devices"]] == [False, False, True]
    assert problem in report["devices"][2]["problem"]
    assert (report["good_hosts"], report["collectives_skipped"]) == (["a"], "a GPU is unusable")


# Documents


def test_the_good_hosts_through_ssh_are_a_host_file(muster, network, tmp_path_factory):
    front, *hosts = network.add_hosts("front", "n1", "n2", "n3")
    impairments.unroute(hosts[1], hosts[2])
    with ssh.servers(hosts, tmp_path_factory.mktemp("ssh")) as shell:
        command, env = (muster, "check", "--device=cpu"), {"MUSTER_SSH": shell.command}
        check = front.run(*command, "--hosts=n1,root@n2,n3", "--good-hosts", env=env, status=1)
        assert check.stdout == "n1 slots=1\nroot@n2 slots=1\n# n3: its link with root@n2 is bad\n"
        assert "Bad link between root@n2 and n3: no route to host." in check.stderr

        Path("good").write_text(check.stdout)
        report = json.loads(front.run(*command, "--hostfile=good", "--json", env=env).stdout)
        assert (report["passed"], report["good_hosts"]) == (True, ["n1", "root@n2"])


def test_one_document_under_slurm(muster, network, tmp_path_factory):
    with slurm.cluster(add_nodes(network, 2), tmp_path_factory.mktemp("slurm")) as cluster:
        check = cluster.run("srun", "-N2", muster, "check", "--device=cpu", "--good-hosts")
    assert check.stdout == "n1 slots=1\nn2 slots=1\n"


@pytest.mark.parametrize(
    "flag",
    [
        *("--good-hosts", "--label", "--tee=1", "--redirects=0:3"),
        *("--local-ranks-filter=1", "--max-restarts=1"),
    ],
)
def test_flags_that_would_spoil_a_document_are_refused(muster, flag):
    check = run(muster, "check", "--json", flag, status=2)
    assert f"one document on stdout, which {flag.partition('=')[0]} would spoil" in check.stderr
