"""The loop of steps on several nodes: copies on partners, losses, drains and resizes."""

import contextlib
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest
from harness import run, start, wait_until
from jobs import LONG_LEASE, Job, account, sh
from loops import LONG, assert_no_step_repeated, await_steps, checkpoints, steps

TOTAL = 3000
# As long as LONG, in fewer steps: each snapshot delays the end after `done`.
OFTEN = ("every=5", "total=1000", "step_ms=60")


def start_job(muster, network, stepper, hosts, *flags, options=(), **conf):
    return Job(muster, network, hosts, *flags, command=[stepper, *LONG, *options], **conf)


def resumed(node):
    return [int(step) for step in re.findall(r"resuming from step (\d+)", node.stderr)]


def test_a_spare_gets_a_lost_nodes_state_from_its_partner(muster, network, stepper):
    flags = "--nnodes=2", "--nproc-per-node=2", "--max-restarts=1"
    job = start_job(muster, network, stepper, 3, *flags, options=OFTEN)
    job.start("n1", "n2")
    await_steps(1, 22)
    job.start_spare("n3")
    # So that nothing can come from the disk.
    for folder in Path("checkpoints").glob("step-*"):
        shutil.rmtree(folder)
    job.power_off("n2")
    await_steps(2)
    assert steps(2, 3)[0] > max(steps(1)) - 10
    job.nodes["n3"].wait_for_output(f"resuming from step {steps(2, 3)[0]}, in memory")
    job.finish()


def test_nodes_that_prepare_their_memory_in_turns_reach_a_snapshot(muster, network, stepper):
    """Rank 1 is late, so the first snapshot is given up before it has asked for memory."""
    command = sh(f"exec {stepper} total=3000 kb=20000 barrier=1 step_ms=20 lag_ms=$((RANK * 30))")
    job = Job(muster, network, 2, "--nnodes=2", command=command)
    job.start(*job.hosts)
    wait_until(checkpoints, "a checkpoint", timeout=30)
    for node in job.nodes.values():
        node.signal(signal.SIGTERM)
    job.wait(143)


def test_the_loss_of_a_node_and_its_partner_leads_to_the_checkpoint(muster, network, stepper):
    job = start_job(muster, network, stepper, 4, "--nnodes=2:4", last_call_timeout=600)
    job.start(*job.hosts)
    await_steps(1, 40)
    job.power_off("n2")
    job.power_off("n4")
    await_steps(2)
    assert steps(2, 0)[0] == 1
    job.nodes["n1"].wait_for_output("so the job goes back to step 1")
    job.finish()


def test_a_job_that_shrinks_by_a_loss_resumes_from_the_last_snapshot(muster, network, stepper):
    job = start_job(
        muster, network, stepper, 3, "--nnodes=2:3", options=OFTEN, last_call_timeout=600
    )
    job.start(*job.hosts)
    await_steps(1, 22)
    job.power_off("n3")
    await_steps(2)
    assert steps(2, 0)[0] > max(steps(1)) - 10
    job.finish()


def test_a_partner_saves_the_state_of_a_node_that_ends_the_job(muster, network, stepper):
    job = start_job(muster, network, stepper, 2, "--nnodes=2", options=OFTEN)
    job.start(*job.hosts)
    await_steps(1, 22)
    job.power_off("n2")
    job.wait(69)
    assert checkpoints()[-1] > max(steps()) - 10


def test_snapshots_outlive_the_master(muster, network, stepper):
    flags = "--nnodes=2:3", "--failover"
    job = start_job(muster, network, stepper, 4, *flags, options=OFTEN, last_call_timeout=600)
    job.start("n1", "n2", "n3")
    await_steps(1)
    job.start_spare("n4")
    await_steps(1, 22)
    job.power_off("n1")
    job.running_on("n2", "n3", "n4")
    wait_until(lambda: resumed(job.nodes["n4"]), "the loop to resume")
    assert resumed(job.nodes["n4"])[0] > max(steps(1)) - 10
    job.finish()


def test_growth_a_drain_and_a_preemption_repeat_no_step(muster, network, stepper):
    job = start_job(muster, network, stepper, 3, "--nnodes=1:3", **LONG_LEASE)
    for generation, name in enumerate(job.hosts, start=1):
        job.start(name)
        await_steps(generation)
    job.hosts["n1"].run(muster, "drain", "n2")
    assert job.nodes.pop("n2").wait() == 143
    await_steps(4)
    job.terminate("n3")
    await_steps(5)
    job.finish()
    assert_no_step_repeated(TOTAL)


def test_a_preemption_of_all_nodes_repeats_no_step(muster, network, stepper):
    job = start_job(muster, network, stepper, 2, "--nnodes=2", "--nproc-per-node=2")
    job.start(*job.hosts)
    await_steps(1)
    for node in job.nodes.values():
        node.signal(signal.SIGTERM)
    assert "got SIGTERM" in job.verdict(143)
    assert_no_step_repeated()
    Path("journal").write_text("")
    Path("done").touch()
    job.start(*job.hosts)
    assert [node.wait() for node in job.nodes.values()] == [0, 0]
    assert_no_step_repeated(TOTAL)


def test_a_standing_master_may_restart_under_a_loop(muster, stepper):
    run(muster, "token", "secret")
    command = muster, "master", "--state-dir=state", "--token-file=secret"
    master = start(*command)
    flags = "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:29400", "--rdzv-id=j", "--nnodes=2"
    options = "total=3000", "step_ms=20", "every=2"
    master.wait_for_output("listens on")
    nodes = [
        start(muster, "run", *flags, "--token-file=secret", "--no-python", stepper, *options)
        for _ in range(2)
    ]
    for _ in range(3):
        await_steps(1, len(steps(1, 0)) + 10)
        master.kill()
        master = start(*command)
    await_steps(1, len(steps(1, 0)) + 10)
    nodes[0].signal(signal.SIGTERM)
    assert [node.wait() for node in nodes] == [143, 143]
    assert_no_step_repeated()
    assert checkpoints()[-1] == max(steps()) + 1
    master.signal(signal.SIGTERM)
    assert master.wait() == 0


def test_folders_that_are_not_shared_are_an_error(muster, network, stepper):
    command = sh(f"mkdir $RANK && cd $RANK && exec {stepper}")
    job = Job(muster, network, 2, "--nnodes=2", command=command)
    job.start(*job.hosts)
    job.wait(1)
    assert "Give the loop one folder that all nodes share" in account(job.nodes["n1"])


def listening_ports(host):
    table = host.run("cat", "/proc/net/tcp", "/proc/net/tcp6", status=None).stdout
    rows = [line.split() for line in table.splitlines()]
    addresses = [row[1].split(":") for row in rows if row[3] == "0A"]
    return {int(port, 16) for address, port in addresses if int(address, 16) == 0}


@pytest.mark.parametrize("flags", [[], ["--insecure"]], ids=["secret", "plain"])
def test_only_own_state_travels_and_under_the_secret(muster, network, stepper, flags):
    """After step 1, the shared buffer is full of 1, and rank 1's own of 101."""
    command = [stepper, "total=1", "kb=32"]
    job = Job(muster, network, 2, "--nnodes=2", *flags, command=command)
    with job.hosts["n2"].entered():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))  # all protocols
    try:
        tap.setsockopt(socket.SOL_SOCKET, 33, 8 << 20)  # SO_RCVBUFFORCE
    except PermissionError:
        tap.close()
        pytest.skip("only root gets a buffer that holds all the traffic")
    job.start(*job.hosts)
    job.wait(0)
    seen = b""
    with tap, contextlib.suppress(BlockingIOError):
        while True:
            seen += tap.recv(1 << 17, socket.MSG_DONTWAIT)
    assert (bytes([101]) * 64 in seen) == bool(flags)
    assert b'"place"' in seen or not flags
    assert b'"weights"' not in seen


def test_garbage_on_the_agents_ports_harms_nothing(muster, network, stepper):
    command = [stepper, "total=3000", "step_ms=20"]
    job = Job(muster, network, 2, "--nnodes=2", command=command)
    job.start(*job.hosts)
    await_steps(1)
    host = job.hosts["n2"]
    ports = listening_ports(host)
    assert ports
    with contextlib.ExitStack() as connections, host.entered():
        for port in ports:
            for data in (b"", b"\x16\x03\x01" + bytes(500), bytes(range(256)) * 8):
                address = host.address, port
                connections.enter_context(socket.create_connection(address)).sendall(data)
        await_steps(1, len(steps(1, 0)) + 20)
    job.finish()
    assert "warning" not in job.nodes["n1"].stderr


def test_a_job_grows_only_once_the_newcomer_has_preloaded(muster, network):
    Path("slow.py").write_text(
        "import os, socket, time\n"
        "while socket.gethostname() == 'n2' and not os.path.exists('imported'):\n"
        "    time.sleep(0.02)\n"
    )
    Path("train.py").write_text(
        "import os, time\n"
        "print('size', os.environ['WORLD_SIZE'], flush=True)\n"
        "while not os.path.exists('done'):\n"
        "    time.sleep(0.02)\n"
    )
    flags = "--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1", "--rdzv-id=j"
    command = muster, "run", *flags, "--rdzv-conf=last_call_timeout=0.1", "--preload=slow"
    first, second = network.add_hosts("n1", "n2")
    nodes = [first.start(*command, "train.py")]
    nodes[0].wait_for_output("size 1")
    nodes.append(second.start(*command, "train.py"))
    nodes[1].wait_for_output("this node is still preloading")
    Path("imported").touch()
    nodes[1].wait_for_output("size 2")
    Path("done").touch()
    assert [node.wait() for node in nodes] == [0, 0]
