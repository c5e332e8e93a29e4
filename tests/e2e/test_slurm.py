"""muster on a real Slurm cluster of two nodes, each with four CPUs and two made-up GPUs."""

import contextlib
import json
import os
import pty
import re
import signal
import time
from pathlib import Path

import pytest
from harness import slurm, wait_until
from jobs import WORKER, Journal, is_suspended, sh

PLACE = 'echo "$RANK/$WORLD_SIZE node $GROUP_RANK local $LOCAL_RANK on $(hostname)"'
FOUR = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 4000, "WORLD_SIZE": 4, "RANK": 0}
ALONE = "0/1 node 0 local 0 on n1"

# Tells of signals, and saves on SIGTERM.
PATIENT = """
trap 'echo usr1 $RANK' USR1
trap 'sleep 0.2; echo saved $RANK; exit 0' TERM
echo up $TORCHELASTIC_RUN_ID $MASTER_PORT
until [ -e done ]; do sleep 0.05; done
"""


@pytest.fixture
def make_cluster(network, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def make(hosts=("n1", "n2"), **options):
            folder = tmp_path_factory.mktemp("slurm")
            return stack.enter_context(slurm.cluster(network.add_hosts(*hosts), folder, **options))

        yield make


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


def places(*workers):
    """What PLACE prints where n1 and n2 have that many workers."""
    slots = [(node, local) for node, count in enumerate(workers) for local in range(count)]
    return [
        f"{rank}/{len(slots)} node {node} local {local} on n{node + 1}"
        for rank, (node, local) in enumerate(slots)
    ]


def lines(text):
    return sorted(line for line in text.splitlines() if not line.startswith("muster:"))


def srun(cluster, muster, step, *flags, script=PLACE, **options):
    command = [muster, "run", *flags, *sh(script)]
    return cluster.run("srun", *step.split(), *command, **options)


def sbatch(cluster, flags, *command, **options):
    """Submits a script of one command, and returns the job's id. Its output goes to `out`."""
    Path("out").write_text("")
    flags = [*flags.split(), "--parsable", "--output=out", "--open-mode=append"]
    wrap = "--wrap=" + " ".join(map(str, command))
    return cluster.run("sbatch", *flags, wrap, **options).stdout.strip()


def output_with(pattern, count):
    def find():
        text = Path("out").read_text()
        return text if len(re.findall(pattern, text, re.MULTILINE)) >= count else None

    return wait_until(find, f"{count} of {pattern!r} in the job's output", timeout=30)


def final_output(cluster):
    wait_until(lambda: not cluster.run("squeue", "--noheader").stdout, "the job's end")
    return Path("out").read_text()


def test_the_step_gives_nodes_and_workers(muster, cluster):
    def placed(step, *flags):
        return lines(srun(cluster, muster, step, *flags).stdout)

    assert placed("-N2") == places(1, 1)
    assert placed("-N2", "--nproc-per-node=3") == places(3, 3)
    assert placed("-N2 --gpus-per-node=2") == places(2, 2)
    assert placed("-N2 --gpus=3") in (places(2, 1), places(1, 2))
    assert placed("-N2 -n5") in (places(4, 1), places(3, 2))
    assert placed("-w n1 -N1 -n3") == places(3)
    assert placed("-N2 --ntasks-per-node=2", "--nproc-per-node=1") == places(1, 1)
    assert placed("-N2", "--standalone") == [ALONE, ALONE.replace("n1", "n2")]


def test_tasks_with_gpus_of_their_own_each_start_their_workers(muster, cluster):
    script = "echo $RANK/$WORLD_SIZE local $LOCAL_RANK gpu $CUDA_VISIBLE_DEVICES"
    step = srun(cluster, muster, "-N2 --ntasks-per-node=2 --gpus-per-task=1", script=script)
    assert lines(step.stdout) == [f"{rank}/4 local 0 gpu {rank % 2}" for rank in range(4)]


def test_a_nodes_other_tasks_lend_their_cpus_and_stay(muster, cluster):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    bound = f'shift $SLURM_LOCALID; exec taskset -c $1 {muster} run --no-python sh -c "$WORK"'
    # With --wait, srun kills the step a second after any task has exited.
    env = {"WORK": "sleep 2.5; env -u OMP_NUM_THREADS nproc"}
    step = cluster.run("srun", "-N1", "-n2", "--wait=1", "sh", "-c", bound, "sh", *cpus, env=env)
    assert step.stdout == "2\n2\n"


def test_a_failure_ends_the_step_with_its_status(muster, cluster):
    script = '[ "$RANK" = 3 ] && exit 7; exec sleep 99'
    step = srun(cluster, muster, "-N2 --ntasks-per-node=2", script=script, status=7)
    assert re.search(r"^muster: job 1\.0 failed.*\nFirst failure: rank 3 \(n2", step.stderr, re.M)


def test_a_step_wins_over_the_four_variables(muster, cluster):
    # A batch script's exports are the same on every node.
    step = srun(cluster, muster, "-N2", "--nproc-per-node=2", env=FOUR)
    assert lines(step.stdout) == places(2, 2)
    assert len(re.findall(r"^muster: .*Slurm", step.stderr, re.MULTILINE)) == 2
    assert lines(srun(cluster, muster, "-w n1 -N1", env=FOUR).stdout) == [ALONE]


def test_a_step_on_part_of_the_allocation(muster, cluster):
    sbatch(cluster, "-N2 -n4", "srun -N1 -n1 -w n2", muster, "run", *sh(PLACE))
    assert lines(final_output(cluster)) == [ALONE.replace("n1", "n2")]


def test_two_jobs_share_their_nodes(muster, cluster):
    steps = [cluster.start("srun", "-N2", muster, "run", *sh(PATIENT)) for _ in range(2)]
    ids, ports = zip(
        *(step.wait_for_output(r"^up (\S+) (\d+)", count=2).groups() for step in steps), strict=True
    )
    Path("done").touch()
    assert [step.wait() for step in steps] == [0, 0]
    assert sorted(ids) == ["1.0", "2.0"]
    assert ports[0] != ports[1]


def test_names_that_only_slurm_knows(muster, make_cluster):
    cluster = make_cluster(names=["gpu09", "gpu10"])
    script = "echo $MASTER_ADDR"
    by_scontrol = ["env", "SLURM_CONF=absent", f"PATH={Path.cwd()}:/bin"]
    scontrol = Path("scontrol")
    conf = cluster.env["SLURM_CONF"]
    scontrol.write_text(f'#!/bin/sh\nSLURM_CONF={conf} exec {cluster.bin}/scontrol "$@"\n')
    scontrol.chmod(0o755)
    for way in (by_scontrol, ["env", "PATH=/bin"]):
        step = cluster.run("srun", "-N2", *way, muster, "run", *sh(script))
        assert step.stdout == "10.77.0.1\n" * 2


@pytest.mark.parametrize(("how", "tracking"), [("srun", "linuxproc"), ("exec", "pgid")])
def test_usr1_reaches_each_worker_once_and_scancel_lets_them_save(
    muster, make_cluster, how, tracking
):
    """Slurm signals the workers itself with the first kind of tracking, and not with the second."""
    cluster = make_cluster(tracking=tracking)
    job = sbatch(cluster, "-N2 --ntasks-per-node=2", how, muster, "run", *sh(PATIENT))
    output_with("^up", 4)
    # As --signal=USR1 does before the time limit.
    cluster.run("scancel", "--signal=USR1", job)
    output_with("^usr1", 4)
    cluster.run("scancel", job)
    said = re.findall(r"^(?:usr1|saved) \d", final_output(cluster), re.MULTILINE)
    assert sorted(said) == [f"{word} {rank}" for word in ("saved", "usr1") for rank in range(4)]


@pytest.mark.parametrize("how", ["", "exec", "srun"])
def test_a_batch_job_of_one_node_saves_at_scancel_or_is_warned(muster, make_cluster, how):
    cluster = make_cluster(tracking="pgid")
    Path("worker").write_text(PATIENT.replace("echo saved $RANK", "touch saved"))
    job = sbatch(cluster, "-N1", how, muster, "run --no-python sh worker; true")
    warned = "`exec muster run`" in output_with("^up", 1)
    assert warned == (not how)
    if not warned:
        cluster.run("scancel", job)
        wait_until(Path("saved").exists, "the worker to save")
    Path("done").touch()
    final_output(cluster)


def test_a_requeued_job_starts_again_under_a_new_id(muster, make_cluster):
    cluster = make_cluster(requeue_delay=5)
    job = sbatch(cluster, "-N2 --requeue", "srun", muster, "run", *sh(PATIENT))
    output_with(r"^up 1\.0 ", 2)
    cluster.run("scontrol", "requeue", job)
    output_with("^saved", 2)
    output_with(r"^up 1\.\d\.r1 ", 2)
    Path("done").touch()
    final_output(cluster)


@pytest.mark.parametrize("restarts", [3, 0])
def test_a_job_goes_on_after_scontrol_suspend_and_resume(muster, cluster, restarts):
    journal = Journal(Path("journal"))
    lease = 6  # Well over the 2 s between Slurm's SIGTSTP and its SIGSTOP, as the default is.
    conf = f"--rdzv-conf=keep_alive_interval=1,keep_alive_max_attempt={lease}"
    flags = f"--max-restarts={restarts}", conf, "--report=report.json"
    step = cluster.start("srun", "-N2", muster, "run", *flags, *sh(WORKER))
    workers = wait_until(journal.latest, "the workers")
    cluster.run("scontrol", "suspend", 1)
    wait_until(lambda: all(is_suspended(worker.pid) for worker in workers), "stopped workers")
    time.sleep(1.5 * lease)  # The length of the suspension.
    cluster.run("scontrol", "resume", 1)
    journal.assert_undisturbed(workers, seconds=1.2 * lease)
    Path("done").touch()
    assert step.wait() == 0
    report = json.loads(Path("report.json").read_text())
    assert (report["generation"], report["restarts_used"]) == (1, 0)


def test_a_batch_script_fans_out_with_a_secret(muster, cluster):
    script = PLACE + "; cat /proc/$SLURM_TASK_PID/cmdline >cmdline.$RANK"
    script += "; echo $X >x.$RANK"
    path = f"PATH={cluster.env['PATH']} SLURM_CONF={cluster.env['SLURM_CONF']}"
    sbatch(
        cluster, "-N2 --gpus-per-node=2 --export=NONE", path, muster, "run --env X=1", *sh(script)
    )
    output = final_output(cluster)
    assert lines(output) == places(2, 2)
    assert len(re.findall("^muster: .*2 nodes .*srun", output, re.MULTILINE)) == 1
    assert "secret" not in output
    assert [path.read_text() for path in Path().glob("x.*")] == ["1\n"] * 4
    for path in [Path("out"), *Path().glob("cmdline.*")]:
        assert not re.search("[0-9a-f]{64}", path.read_text())


def test_a_batch_script_does_not_fan_out_if_placed_or_called_as_torchrun(muster, cluster):
    Path("torchrun").symlink_to(muster)
    worker = " ".join(sh(PLACE))
    sbatch(cluster, "-N2", f"./torchrun {worker}; exec {muster} run --standalone {worker}")
    warning, *shown = final_output(cluster).splitlines()
    assert "a job of one node" in warning and shown == [ALONE, ALONE]


def test_a_batch_job_is_no_step_although_a_step_submitted_it(muster, cluster):
    Path("torchrun").symlink_to(muster)
    submit = f"sbatch -w n1 -N1 -n1 -o out --wrap './torchrun {' '.join(sh(PLACE))}'"
    cluster.run("srun", "-N2", "sh", "-c", f"[ $SLURM_PROCID = 1 ] || {submit}")
    assert final_output(cluster).splitlines() == [ALONE]


def test_an_interactive_shell_is_no_step_but_can_start_one(muster, cluster):
    command = " ".join([str(muster), "run", *sh(PLACE)])
    shell = f"[ $SLURM_PROCID = 0 ] || exit 0; {command} >alone; srun --overlap {command} >step; :"
    _, terminal = pty.openpty()
    cluster.run("srun", "-N2", "--pty", "sh", "-c", shell, stdin=terminal, stdout=terminal)
    assert lines(Path("alone").read_text()) == [ALONE]
    assert lines(Path("step").read_text()) == places(1, 1)


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_batch_script_in_deploy_needs_no_shared_home(muster, cluster, nodes):
    script = Path(__file__).parents[2] / "deploy/slurm/job.sbatch"
    env = {"PATH": f"{muster.parent}:{cluster.env['PATH']}", "XDG_CONFIG_HOME": "/proc/none"}
    flags = ["--wait", f"--nodes={nodes}", "--gpus-per-node=2", "--output=out", "--error=err"]
    cluster.run("sbatch", *flags, script, *sh(PLACE), env=env)
    assert lines(Path("out").read_text()) == [
        f"[n{rank // 2 + 1}:{rank}] {place}" for rank, place in enumerate(places(*[2] * nodes))
    ]


def test_a_containers_hook_does_not_make_a_task_a_worker(muster, cluster):
    hook = "export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS"
    hook += ' MASTER_ADDR=n1 MASTER_PORT=49153; exec "$@"'
    for flags in ("--gpus-per-node=2", "--ntasks-per-node=2"):
        step = cluster.run("srun", "-N2", flags, *sh(hook), muster, "run", *sh(PLACE))
        assert lines(step.stdout) == places(2, 2)


def test_a_worker_starts_a_job_of_its_own_unless_it_runs_srun(muster, cluster):
    inner = " ".join([str(muster), "run", *sh(PLACE)])
    assert lines(srun(cluster, muster, "-N2", script=inner).stdout) == [ALONE, ALONE[:-1] + "2"]
    outer = cluster.run("salloc", "-N2", muster, "run", *sh(f"srun {inner}"))
    assert lines(outer.stdout) == places(1, 1)


@pytest.mark.parametrize("flags", [[], ["--nproc-per-node=gpu"]], ids=["default", "gpu"])
def test_tasks_that_see_the_same_gpus_divide_them(muster, cluster, double, flags):
    step = "-N2 --gpus-per-node=2 --ntasks-per-node=2 --gpu-bind=closest"
    script = "echo $RANK/$WORLD_SIZE local $LOCAL_RANK gpu $CUDA_VISIBLE_DEVICES"
    job = srun(cluster, muster, step, *flags, script=script, env=double.env if flags else {})
    assert lines(job.stdout) == [f"{rank}/4 local 0 gpu {rank % 2}" for rank in range(4)]


def test_the_step_supplies_what_the_flags_leave_open(muster, cluster):
    for flags in (
        "--nnodes=1:2 --rdzv-backend=c10d",
        "--nnodes=1:2",
        "--nnodes=2",
        "--master-port=4000",
        "--master-addr=n1",
        "--rdzv-backend=c10d",
        "--rdzv-backend=c10d --rdzv-endpoint=n2:4000",
    ):
        job = srun(cluster, muster, "-N2 --gpus-per-node=2", *flags.split())
        assert lines(job.stdout) == places(2, 2), flags
    script = "echo $MASTER_PORT"
    assert srun(cluster, muster, "-N2", "--master-port=4000", script=script).stdout == "4000\n" * 2


def test_flags_that_ask_for_separate_jobs_or_for_too_many_nodes(muster, cluster):
    apart = [ALONE, ALONE.replace("n1", "n2")]
    for flags in ("--nnodes=1", "--rdzv-backend=c10d --rdzv-endpoint=localhost:0"):
        assert lines(srun(cluster, muster, "-N2", *flags.split()).stdout) == apart
    job = srun(cluster, muster, "-N2", "--master-addr=localhost")
    assert lines(job.stdout) == apart and "a job of its own" in job.stderr
    assert "the Slurm step has 2" in srun(cluster, muster, "-N2", "--nnodes=3", status=2).stderr


def test_one_launcher_for_each_host_whatever_the_tasks(muster, cluster):
    flags = ["--nnodes=2", "--nproc_per_node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1"]
    step = "-N2 --ntasks-per-node=2"
    assert lines(srun(cluster, muster, step, *flags).stdout) == places(2, 2)
    bound = srun(cluster, muster, f"{step} --gpus-per-task=1", *flags, status=2)
    assert "--nnodes counts hosts" in bound.stderr and not bound.stdout
    each_task = srun(cluster, muster, step, "--nnodes=4", *flags[2:], script="echo $GROUP_RANK")
    assert lines(each_task.stdout) == list("0123")


def test_a_batch_script_supplies_the_nodes_or_says_that_srun_is_missing(muster, cluster):
    sbatch(cluster, "-N2", muster, "run --nnodes=1:2", *sh(PLACE))
    assert lines(final_output(cluster)) == places(1, 1)
    flags = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=n1"
    job = sbatch(cluster, "-N2", muster, "run", flags, "true")
    output_with("^muster: hint: a batch script .* Put srun before", 1)
    cluster.run("scancel", job)
    final_output(cluster)


def kill_agent_of(worker):
    """The worker's parent is the keeper."""
    pid = worker.pid
    for _ in range(2):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("victim", [0, 1], ids=["master", "other"])
def test_a_job_does_not_wait_for_a_replacement_that_cannot_come(muster, cluster, victim):
    journal = Journal(Path("journal"))
    step = cluster.start("srun", "-N2", muster, "run", "--max-restarts=3", *sh(WORKER))
    kill_agent_of(wait_until(journal.latest, "the workers")[victim])
    assert step.wait() != 0
    assert "starts no replacement" in step.stderr


@pytest.mark.parametrize(("nodes", "size"), [("2", 2), ("1:3", 2)], ids=["spare", "shrinks"])
def test_the_allocations_other_nodes_go_on(muster, make_cluster, nodes, size):
    cluster = make_cluster(hosts=("n1", "n2", "n3"))
    journal = Journal(Path("journal"))
    sbatch(cluster, "-N3", muster, f"run --nnodes={nodes} --max-restarts=1", *sh(WORKER))
    victim = wait_until(journal.latest, "the workers")[-1]
    if nodes == "2":
        output_with("is a spare", 1)
    kill_agent_of(victim)
    workers = wait_until(lambda: journal.generation(2), "the second generation")
    assert len(workers) == size and victim.host not in [worker.host for worker in workers]
    Path("done").touch()
    final_output(cluster)


def test_ranks_follow_slurms_switches(muster, make_cluster):
    switches = "SwitchName=s1 Nodes=n1,n3\nSwitchName=s2 Nodes=n2\nSwitchName=top Switches=s1,s2\n"
    cluster = make_cluster(hosts=("n1", "n2", "n3"), switches=switches)
    job = srun(cluster, muster, "-N3", "--rdzv-backend=c10d", script="echo $RANK $(hostname)")
    assert lines(job.stdout) == ["0 n1", "1 n3", "2 n2"]


@pytest.fixture
def mixed_cluster(make_cluster):
    return make_cluster(hosts=("cpu1", "gpu1", "gpu2"))


def in_two_components(cluster, muster, start, on_gpus):
    """The hosts by rank."""
    command = [muster, "run", *sh("echo $RANK $WORLD_SIZE $(hostname)")]
    first = f"{start} -w gpu[1-2] -N2 {on_gpus}".split()
    step = cluster.run(*first, *command, ":", "-w", "cpu1", "-N1", "-n1", *command)
    ranks, sizes, hosts = zip(*map(str.split, lines(step.stdout)), strict=True)
    assert (ranks, sizes) == (tuple("01234"), ("5",) * 5)
    return " ".join(hosts)


def test_a_heterogeneous_job(muster, mixed_cluster):
    hosts = in_two_components(
        mixed_cluster, muster, "srun", "--ntasks-per-node=2 --gpus-per-node=2"
    )
    assert hosts == "gpu1 gpu1 gpu2 gpu2 cpu1"


def test_a_heterogeneous_step_in_an_ordinary_job(muster, mixed_cluster):
    hosts = in_two_components(
        mixed_cluster, muster, "salloc -N3 -n12 srun", "-n4 --ntasks-per-node=2"
    )
    assert hosts == "cpu1 gpu1 gpu1 gpu2 gpu2"


def test_tasks_that_differ_are_not_merged_silently(muster, cluster):
    Path("torchrun").symlink_to(muster)

    def each(launcher, **options):
        line = f"{launcher} --no-python echo seed=$SLURM_PROCID"
        return cluster.run("srun", "-N1", "-n2", *sh(line), **options)

    assert "different commands" in each(f"{muster} run", status=2).stderr
    assert lines(each("./torchrun").stdout) == ["seed=0", "seed=1"]


def test_merged_tasks_lend_the_gpus_that_a_wrapper_gave_them(muster, cluster):
    name = "CUDA_VISIBLE_DEVICES"
    line = f"{name}=$SLURM_LOCALID {muster} run --no-python printenv {name}"
    assert cluster.run("srun", "-N1", "-n2", *sh(line)).stdout == "0,1\n" * 2


def test_a_script_may_choose_the_task_that_runs_muster(muster, cluster):
    flags = "--nnodes=2 --node-rank=$SLURM_NODEID --master-addr=n1"
    line = f"[ $SLURM_LOCALID = 1 ] || exit 0; {muster} run {flags} {' '.join(sh(PLACE))}"
    step = cluster.run("srun", "-N2", "--ntasks-per-node=2", *sh(line))
    assert lines(step.stdout) == places(1, 1)


def test_a_range_that_ends_at_the_number_of_tasks_counts_tasks(muster, cluster):
    flags = ["--nnodes=2:4", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-endpoint=n1"]
    step = srun(cluster, muster, "-N2 --ntasks-per-node=2", *flags, script="echo $WORLD_SIZE")
    assert step.stdout == "4\n" * 4


def test_a_batch_script_never_keeps_to_one_node_silently(muster, cluster):
    # The mark is that of a worker that has submitted the job.
    sbatch(
        cluster,
        "-N2",
        muster,
        "run --master-port=4000",
        *sh(PLACE),
        env={"TORCHELASTIC_RUN_ID": "x"},
    )
    assert lines(final_output(cluster)) == places(1, 1)
    sbatch(cluster, "-N2", muster, "run --rdzv-backend=c10d --rdzv-endpoint=n1 true")
    assert "a job of one node, though the batch job has 2 nodes" in final_output(cluster)


def test_a_late_spare_does_not_miss_a_short_job(muster, make_cluster):
    cluster = make_cluster(hosts=("n1", "n2", "n3"))
    late = 'until [ $SLURM_NODEID != 2 ] || [ -e go ]; do sleep 0.05; done; exec "$@"'
    step = cluster.start("srun", "-N3", *sh(late), muster, "run", "--nnodes=2", "true")
    step.wait_for_output("for the job's spares", stream="stderr")
    Path("go").touch()
    assert step.wait() == 0


def test_a_tool_under_muster_exec_is_not_split_silently(muster, cluster, torch_python):
    tool = [
        torch_python,
        "-m",
        "torch.distributed.run",
        "--master-port=4000",
        "--no-python",
        "true",
    ]
    assert "a job of its own" in cluster.run("srun", "-N2", muster, "exec", *tool).stderr
