"""muster on a real Slurm cluster of two nodes, each with four CPUs and two made-up GPUs."""

import contextlib
import json
import os
import pty
import re
import time
from pathlib import Path

import pytest
from harness import slurm, wait_until
from jobs import WORKER, Journal, sh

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
        hosts = network.add_hosts("n1", "n2")
        folder = tmp_path_factory.mktemp("slurm")
        yield lambda **options: stack.enter_context(slurm.cluster(hosts, folder, **options))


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
    stats = [Path(f"/proc/{worker.pid}/stat") for worker in workers]
    wait_until(lambda: all(") T " in stat.read_text() for stat in stats), "stopped workers")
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
    sbatch(cluster, "-N2", f"./torchrun {worker}; {muster} run --standalone {worker}")
    assert final_output(cluster).splitlines() == [ALONE, ALONE]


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


def test_the_batch_script_in_deploy(muster, cluster):
    script = Path(__file__).parents[2] / "deploy/slurm/job.sbatch"
    env = {"PATH": f"{muster.parent}:{cluster.env['PATH']}"}
    flags = ["--wait", "--nodes=2", "--gpus-per-node=2", "--output=out"]
    cluster.run("sbatch", *flags, script, *sh(PLACE), env=env)
    assert lines(Path("out").read_text()) == [
        f"[n{rank // 2 + 1}:{rank}] {place}" for rank, place in enumerate(places(2, 2))
    ]
