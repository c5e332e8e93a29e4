"""The .deb's units, with systemd as init."""

import json
import re

import pytest
from units import agent, finish, journal, show, start_agents, start_master, wait_for_end

MASTER = "muster-master.service"


@pytest.fixture(scope="module", autouse=True)
def master(head, node):
    start_master(head, node)


def status(head, job):
    return json.loads(head.run(f"muster status --json --job {job.name}"))


def assert_undisturbed(head, job, workers):
    """The master has heard from both nodes, which still have their first workers."""
    both = f"muster status --json --job {job.name} | grep -o '\"connected\":true' | wc -l"
    head.wait_for(f"[[ $({both}) == 2 ]]")
    ranks = status(head, job)["ranks"]
    assert [f"{rank['host']} {rank['pid']}" for rank in ranks] == workers
    assert {rank["state"] for rank in ranks} == {"running"}
    assert job.noted("started") == workers


def test_the_master_is_ready_when_systemctl_returns_and_counts_its_jobs(head, machines, job):
    head.run(f"systemctl restart {MASTER}; muster status --json | grep '\"jobs\":\\[\\]'")
    start_agents(job, machines)
    job.wait_for_start(1)
    head.wait_for(f"systemctl show --property StatusText {MASTER} | grep -x 'StatusText=1 job'")
    finish(job, machines)
    assert f"job {job.name} ended with status 0" in journal(head, MASTER)


def test_a_node_starts_the_master_through_its_socket(head, machines, job):
    head.run(f"systemctl stop {MASTER}")
    assert show(head, MASTER, "ActiveState") == "inactive"
    start_agents(job, machines)
    job.wait_for_start(1)
    assert show(head, MASTER, "ActiveState") == "active"
    finish(job, machines)


@pytest.mark.parametrize(
    "blow, words",
    [
        ("restart", "stopping on SIGTERM"),
        ("kill --signal=KILL", "status=9/KILL"),
        ("kill --signal=STOP", "Watchdog timeout"),
    ],
    ids=["restart", "crash", "watchdog"],
)
def test_workers_outlast_the_masters(head, machines, job, blow, words):
    start_agents(job, machines)
    workers = job.wait_for_start(1)
    before = show(head, MASTER, "InvocationID")
    head.run(f"systemctl {blow} {MASTER}")
    head.wait_for(f"[[ $(systemctl show -P InvocationID {MASTER}) != {before} ]]")
    assert_undisturbed(head, job, workers)
    assert words in journal(head, MASTER)
    finish(job, machines)


def test_stopping_an_agent_lets_all_workers_save_and_a_start_rejoins(node, machines, job):
    start_agents(job, machines)
    workers = job.wait_for_start(1)
    node.run(f"systemctl stop {agent(job)}")
    assert show(node, agent(job), "Result") == "success"
    assert not node.succeeds("pgrep --uid muster")
    node.run(f"systemctl start {agent(job)}")
    job.wait_for_start(2)
    assert job.noted("saved") == workers
    finish(job, machines)


def test_systemd_replaces_an_agent_that_was_killed(node, machines, job):
    start_agents(job, machines)
    job.wait_for_start(1)
    node.run(f"systemctl kill --kill-whom=main --signal=KILL {agent(job)}")
    job.wait_for_start(2)
    finish(job, machines)


def test_a_worker_out_of_memory_is_named_and_restarted(machines, job):
    start_agents(job, machines)
    host = job.wait_for_start(1)[1].split()[0]
    (machine,) = (machine for machine in machines if machine.name == host)
    machine.run(f"systemctl set-property --runtime {agent(job)} MemoryMax=150M")
    job.order("swell.1.1")
    job.wait_for_start(2)
    finish(job, machines)
    assert "out of memory" in journal(machine, agent(job))


def test_workers_cannot_read_the_secret_but_can_write_their_state(node, job):
    (job.folder / "look").write_text("""
        cat /etc/muster/token /run/credentials/*/token /dev/stdin /proc/self/environ | tr -d '\\0'
        for pid in $PPID $(ps -o ppid= $PPID); do true </proc/$pid/mem || echo memory closed; done
        mkdir -p "${XDG_STATE_HOME:-$HOME/.local/state}/muster/test" && echo state written
    """)
    start_agents(job, [node], f"--no-python sh {job.path}/look")
    seen = wait_for_end(node, agent(job))
    assert node.run("cat /etc/muster/token").strip() not in seen
    assert seen.count("memory closed") == 2
    assert "state written" in seen


def test_the_control_commands_work_on_both_machines(head, node, machines, job):
    start_agents(job, machines)
    job.wait_for_start(1)
    assert f"job {job.name} is running" in node.run("muster status", user="muster")
    assert "PyEval_EvalCode" in head.run(f"muster stacks --job {job.name}")
    assert "you have no job" in head.run("muster status", user="alice", status=69)
    home = f"/var/lib/muster-jobs/{job.name}"
    # A job that is stopped in its first 3 s leaves no record.
    for machine in machines:
        machine.wait_for(f"ls {home}/.local/state/muster/jobs/*.record")
    head.run(f"muster stop --job {job.name}")
    for machine in machines:
        wait_for_end(machine, agent(job))
    assert len(job.noted("saved")) == 2
    for machine in machines:
        history = machine.run(f"HOME={home} muster history --json")
        assert [entry["outcome"] for entry in json.loads(history)["jobs"]] == ["stopped"]


def test_a_loop_of_steps_goes_on_from_its_snapshot_after_a_crash(node, machines, job):
    """The units' limits must leave room for the library, a warm start and the snapshots."""
    loop = f"/shared/workers/count.py {job.path}/checkpoints {job.path}/steps 12 1 1"
    start_agents(job, machines, f"--preload json {loop}")
    job.wait_for_text("steps.1", "3\n")
    ranks = json.loads(node.run("muster status --json", user="muster"))["ranks"]
    (pid,) = (rank["pid"] for rank in ranks if rank["host"] == node.name)
    node.run(f"kill -KILL {pid}")
    for machine in machines:
        text = wait_for_end(machine, agent(job))
        assert re.search("starting at step [1-9]", text) and "warning" not in text, text


def test_the_master_writes_events_and_another_machine_reads_its_metrics(head, node, job):
    drop_in = f"/run/systemd/system/{MASTER}.d/metrics.conf"
    command = "muster master --token-file ${CREDENTIALS_DIRECTORY}/token --metrics-addr :9401"
    events = "/var/lib/muster/events.jsonl"
    head.write(drop_in, f"[Service]\nExecStart=\nExecStart={command} --events {events}\n")
    head.run(f"systemctl daemon-reload; systemctl restart {MASTER}")
    assert "\nmuster_jobs 0\n" in node.run("curl --silent --fail http://head:9401/metrics")
    start_agents(job, [head, node])
    job.wait_for_start(1)
    finish(job, [head, node])
    lines = map(json.loads, head.run(f"cat {events}").splitlines())
    joined = [line["job_id"] for line in lines if line["event"] == "node_joined"]
    assert joined == [job.name] * 2


def test_after_both_machines_reboot_the_job_goes_on_and_has_its_devices(machines, job):
    """nvidia-modprobe is a stand-in, which also needs root to load a module and make a device."""
    (job.folder / "run").write_text(f"""
        set -e
        test -c /dev/nvidia-uvm -a -d /sys/module/dummy
        muster kv add --job starts >{job.path}/starts.$MUSTER_GENERATION.$RANK
        exec python {job.worker}
    """)
    stand_in = "#!/bin/sh\nmodprobe dummy numdummies=0 && mknod -m 666 /dev/nvidia-uvm c 1 3\n"
    for machine in machines:
        machine.write("/usr/bin/nvidia-modprobe", stand_in, mode="755")
        machine.run(f"systemctl enable {agent(job)}")
    start_agents(job, machines, f"--no-python sh {job.path}/run")
    job.wait_for_start(1)
    for generation, machine in enumerate(reversed(machines), start=2):
        machine.reboot()
        job.wait_for_start(generation)
        assert len(job.noted("saved", generation - 1)) == 2
    assert sorted(int(job.read(f"starts.3.{rank}")) for rank in (0, 1)) == [5, 6]
    finish(job, machines)
