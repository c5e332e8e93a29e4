"""Debian 13's Slurm, with control groups. The user is alice, whose home is not shared."""

import json
import re

import pytest
from machines import wait_until
from slurm_cluster import start_cluster, start_nodes, submit, wait_for_end, wait_for_idle_nodes

TWO_HOSTS = "--nodes 2 --nodelist n1,n2"
SHOW_GPUS = """
for n in 0 1; do true 2>/dev/null </dev/nvidia$n && open=$open$n; done
echo "rank $RANK of $WORLD_SIZE, local $LOCAL_RANK: sees $CUDA_VISIBLE_DEVICES, opens $open"
"""


@pytest.fixture(scope="module", autouse=True)
def cluster(head, node):
    start_cluster(head, node)
    assert head.run("srun --version").startswith("slurm-wlm 24.11")


@pytest.fixture(autouse=True)
def empty_queue(head, job):
    yield
    head.run("scancel --user alice")
    wait_for_idle_nodes(head)


def places(output):
    return sorted(re.findall(r"rank \d of .*", output))


def test_the_batch_script_has_a_worker_for_each_gpu(head, job):
    (job.folder / "show").write_text(SHOW_GPUS)
    script = "/shared/deploy/slurm/job.sbatch --no-python sh show"
    number = submit(head, job, f"{TWO_HOSTS} --gpus-per-node 2 {script}")
    assert wait_for_end(head, number) == "COMPLETED", job.read("log")
    assert places(job.read("log")) == [
        f"rank {rank} of 4, local {rank % 2}: sees 0,1, opens 01" for rank in range(4)
    ]


@pytest.mark.parametrize(
    "request_, opens",
    [("--gpus-per-node 1", "00"), ("--ntasks-per-node 2 --gpus-per-task 1", "0101")],
    ids=["node", "task"],
)
def test_a_worker_has_only_the_device_of_its_node_or_task(head, job, request_, opens):
    (job.folder / "show").write_text(SHOW_GPUS)
    srun = f"srun {TWO_HOSTS} {request_} muster run --no-python sh {job.path}/show"
    output = head.run(f"export MUSTER_TOKEN=$(muster token); {srun}", user="alice")
    assert places(output) == [
        f"rank {rank} of {len(opens)}, local 0: sees 0, opens {device}"
        for rank, device in enumerate(opens)
    ]


def test_scancel_lets_workers_save_and_leaves_no_process(head, machines, job):
    (job.folder / "run").write_text(f"""
        setsid --fork sh -c 'trap "" TERM; cat /proc/self/cgroup >cgroup.$RANK; exec sleep 3600'
        exec python {job.worker}
    """)
    number = submit(head, job, f"{TWO_HOSTS} --wrap 'muster run --no-python sh run'")
    workers = job.wait_for_start(1)
    for rank in (0, 1):
        job.wait_for_text(f"cgroup.{rank}", f"/job_{number}/step_0/")
    head.run(f"scancel {number}")
    assert wait_for_end(head, number) == "CANCELLED"
    wait_for_idle_nodes(head)
    assert job.noted("saved") == workers
    assert [machine.succeeds("pgrep --uid alice") for machine in machines] == [False, False]


@pytest.mark.parametrize("how", ["exec", "srun"])
def test_a_job_of_one_node_saves_at_scancel_and_leaves_its_record(head, job, how):
    run = f"XDG_STATE_HOME={job.path}/state; export XDG_STATE_HOME; {how} muster run {job.worker}"
    number = submit(head, job, f"--nodelist n1 --wrap '{run}'")
    workers = job.wait_for_start(1, ranks=1)
    head.wait_for(f"ls {job.path}/state/muster/jobs/*.record")
    head.run(f"scancel {number}")
    wait_for_idle_nodes(head)
    assert job.noted("saved") == workers
    history = head.run(f"XDG_STATE_HOME={job.path}/state muster history --json", user="alice")
    assert [entry["outcome"] for entry in json.loads(history)["jobs"]] == ["stopped"]


@pytest.mark.parametrize(
    "how, signal", [("exec", "B:USR1"), ("srun", "USR1")], ids=["exec", "srun"]
)
def test_the_warning_before_the_time_limit_reaches_each_worker(head, job, how, signal):
    run = f"{how} muster run --nproc-per-node 2 {job.worker}"
    number = submit(head, job, f"--nodelist n1 --time 60 --signal {signal}@600 --wrap '{run}'")
    workers = job.wait_for_start(1)
    head.run(f"scontrol update JobId={number} TimeLimit=9")
    wait_until(lambda: job.noted("warned") == workers, "SIGUSR1 in both workers")
    job.order("done")
    assert wait_for_end(head, number) == "COMPLETED", job.read("log")
    assert job.noted("started") == workers and job.noted("saved") == []


def test_a_worker_beyond_the_memory_limit_is_named_and_restarted(head, job):
    run = f"muster run --max-restarts 1 --report report.json {job.worker}"
    number = submit(head, job, f"{TWO_HOSTS} --mem 200M --wrap '{run}'")
    job.wait_for_start(1)
    job.order("swell.1.1")
    job.wait_for_start(2)
    job.order("done")
    state = wait_for_end(head, number)
    report = json.loads(job.read("report.json"))
    failure = report["earlier"][0]["first_failure"]
    assert (failure["rank"], failure["out_of_memory"], report["exit_status"]) == (1, True, 0)
    assert state in ("FAILED", "OUT_OF_MEMORY")


def test_snapshots_stay_within_the_memory_limit(head, node, job):
    """Two versions of this state would not fit beside the worker."""
    run = f"muster run /shared/workers/count.py /var/tmp/checkpoints {job.path}/steps 6 1 60"
    number = submit(head, job, f"--nodelist n2 --mem 320M --wrap 'srun {run}'")
    assert wait_for_end(head, number) == "COMPLETED", job.read("log")
    assert node.run("ls /var/tmp/checkpoints").split()[-1] == "step-00000006"


def test_a_suspension_longer_than_the_lease_keeps_the_workers(head, node, job):
    number = submit(head, job, f"{TWO_HOSTS} --wrap 'muster run --max-restarts 1 {job.worker}'")
    workers = job.wait_for_start(1)
    head.run(f"scontrol suspend {number}")
    frozen = f"/sys/fs/cgroup/system.slice/*slurmstepd.scope/job_{number}/step_0/user/cgroup.events"
    for machine in (head, node):
        machine.wait_for(f"grep -x 'frozen 1' {frozen}")
    head.run(f"sleep 40; scontrol resume {number}")
    for machine in (head, node):
        machine.wait_for(f"grep -x 'frozen 0' {frozen}")
    # Longer than a lease again, within which a job that had taken harm would restart.
    head.run("sleep 20")
    job.order("done")
    assert wait_for_end(head, number) == "COMPLETED", job.read("log")
    assert job.noted("started") == workers, job.read("log")


def steps(job, rank):
    return [int(step) for step in job.read(f"steps.{rank}").split()]


def test_a_requeued_job_repeats_no_step(head, job):
    run = "muster run /shared/workers/count.py checkpoints steps 25 2 1"
    number = submit(head, job, f"{TWO_HOSTS} --requeue --wrap '{run}'")
    wait_until(lambda: len(steps(job, 0)) >= 2, "steps")
    head.run(f"scontrol requeue {number}")
    assert wait_for_end(head, number) == "COMPLETED", job.read("log")
    assert re.search("starting at step [1-9]", job.read("log"))
    assert steps(job, 0) == steps(job, 1) == list(range(25))


def test_the_loop_stops_before_the_time_limit_and_the_requeued_job_repeats_no_step(head, job):
    (job.folder / "job.sbatch").write_text(
        "#!/bin/bash\n"
        "muster run /shared/workers/count.py checkpoints steps 40 2 1\n"
        "status=$?\n"
        "echo left $((SLURM_JOB_END_TIME - $(date +%s))) with $status\n"
        "[[ $status == 143 ]] || exit $status\n"
        "scontrol requeue $SLURM_JOB_ID\n"
    )
    number = submit(head, job, f"{TWO_HOSTS} --requeue --time 2 job.sbatch")
    job.wait_for_text("log", "with 0\n")
    assert wait_for_end(head, number) == "COMPLETED", job.read("log")
    log = job.read("log")
    assert re.search(r"^left [1-9]\d* with 143$", log, re.MULTILINE) and "TIME LIMIT" not in log
    assert steps(job, 0) == steps(job, 1) == list(range(40))


def test_a_spare_replaces_a_node_that_loses_power(head, node, job):
    # n3 comes late, so that it is the spare.
    (job.folder / "run").write_text(f"""
        while [ $SLURMD_NODENAME = n3 -a ! -e started.1.1 ]; do sleep 1; done
        exec muster run --nnodes 2 --max-restarts 3 --rdzv-conf last_call_timeout=5 \\
            --report report.json {job.worker}
    """)
    script = "export MUSTER_TOKEN=$(muster token); srun --no-kill sh run"
    number = submit(head, job, f"--nodes 3 --no-kill --wrap '{script}'")
    hosts = [worker.split()[0] for worker in job.wait_for_start(1)]
    assert hosts == ["head", "node"]
    head.wait_for("runuser -u alice -- muster status | grep '1 spare'")
    node.cut_power()
    assert [worker.split()[0] for worker in job.wait_for_start(2)] == ["head", "head"]
    head.wait_for(f"squeue --noheader --jobs {number} --format %N | grep -Fx 'n[1,3]'")
    assert len(job.noted("started")) == 4 and job.noted("saved", 2) == []
    job.order("done")
    wait_for_end(head, number)
    report = json.loads(job.read("report.json"))
    assert (report["exit_status"], report["earlier"][0]["cause"]) == (0, "node_lost")
    node.boot()
    start_nodes(node)
