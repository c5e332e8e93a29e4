"""`muster run` with no placement flag, under mpirun and under schedulers other than Slurm.

mpirun and mpiexec are real. The others are variables, made up after their documentation.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from harness import run, slurm, ssh
from harness.linux import SYSTEM_PATH
from jobs import sh

PLACE = 'echo "$RANK/$WORLD_SIZE $LOCAL_RANK $(hostname)"'
HOLD = "echo up; until [ -e go ]; do sleep 0.05; done; " + PLACE


def lines(*jobs):
    return sorted(line for job in jobs for line in job.stdout.splitlines() if line != "up")


@pytest.fixture
def named_torchrun(muster):
    link = Path("torchrun").absolute()
    link.symlink_to(muster)
    return link


# mpirun


class Mpirun:
    def __init__(self, name):
        self.is_hydra = name == "mpiexec.hydra"
        self.program = shutil.which(name, path=SYSTEM_PATH)
        if not self.program:
            pytest.skip(f"{name} is missing; `./dev setup` installs it where there is apt")

    def tells_its_hosts(self):
        return self.is_hydra or ") 4." in run(self.program, "--version").stdout

    def __call__(self, ranks, hosts=None, shell=None):
        words = [self.program, "-n", ranks]
        if self.is_hydra:
            remote = ["-hosts", hosts, "-launcher", "ssh", "-launcher-exec", shell]
        else:
            words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
            remote = ["--host", hosts, "--mca", "plm_rsh_agent", shell]
        # A login's home is the machine's real one.
        return [*words, *(remote if hosts else []), "env", f"XDG_CONFIG_HOME={Path.cwd()}/config"]


@pytest.fixture(params=["mpiexec.hydra", "mpirun.openmpi"])
def mpirun(request):
    return Mpirun(request.param)


def test_ranks_on_one_host_become_workers(muster, mpirun, network):
    (a,) = network.add_hosts("a")
    jobs = [a.start(*mpirun(ranks), muster, "run", *sh(HOLD)) for ranks in (2, 3)]
    for job in jobs:
        job.wait_for_output("^up")
    Path("go").touch()
    for job, ranks in zip(jobs, (2, 3), strict=True):
        assert job.wait() == 0
        assert lines(job) == [f"{rank}/{ranks} {rank} a" for rank in range(ranks)]

    job = a.run(*mpirun(2), muster, "run", "--nproc-per-node=2", *sh(PLACE))
    assert lines(job) == ["0/2 0 a", "1/2 1 a"]
    assert a.start(*mpirun(2), muster, "run", *sh("exit 3")).wait() != 0
    job = a.start(*mpirun(2), muster, "run", "--nnodes=2", *sh(PLACE))
    assert job.wait() != 0
    assert "--nnodes asks for 2 nodes, but mpirun has 1 host" in job.stderr


def test_workers_get_the_cpus_and_gpus_of_all_ranks(muster, mpirun, network):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    (a,) = network.add_hosts("a")
    Path("bind").write_text(f"""rank=$OMPI_COMM_WORLD_LOCAL_RANK$MPI_LOCALRANKID
        [ $rank = 0 ] && cpu={cpus[0]} || cpu={cpus[1]}
        CUDA_VISIBLE_DEVICES=$((rank + 4)) exec taskset -c $cpu "$@" """)
    show = "unset OMP_NUM_THREADS; echo $(nproc) $CUDA_VISIBLE_DEVICES"
    show += " $OMPI_COMM_WORLD_LOCAL_RANK$MPI_LOCALRANKID"
    assert lines(a.run(*mpirun(2), "sh", "bind", muster, "run", *sh(show))) == ["2 4,5"] * 2


def test_ranks_stay_apart_where_that_is_meant(muster, named_torchrun, mpirun, network):
    (a,) = network.add_hosts("a")
    job = a.run(*mpirun(2), muster, "run", "--standalone", *sh(PLACE))
    assert (lines(job), job.stderr) == (["0/1 0 a"] * 2, "")
    job = a.run(*mpirun(2), named_torchrun, "--no-python", *sh(PLACE))
    assert lines(job) == ["0/1 0 a"] * 2
    assert "a job of one node, though mpirun has 2 ranks" in job.stderr


def test_mpirun_on_several_hosts(muster, mpirun, network, tmp_path_factory):
    hosts = login, a, _ = network.add_hosts("login", "a", "b")
    with ssh.servers(hosts, tmp_path_factory.mktemp("ssh")) as shell:

        def launch(host, ranks, spread, *flags, code=PLACE):
            return host.start(
                *mpirun(ranks, spread, shell.command), muster, "run", *flags, *sh(code)
            )

        def placed(*arguments, **options):
            job = launch(*arguments, **options)
            assert job.wait() == 0
            return lines(job)

        assert placed(a, 4, "a:2,b:2") == ["0/4 0 a", "1/4 1 a", "2/4 0 b", "3/4 1 b"]
        dial = 'bash -c ": </dev/tcp/$MASTER_ADDR/$MASTER_PORT" && echo $WORLD_SIZE'
        assert placed(a, 2, "a:1,b:1", "--nproc-per-node=2", code=dial) == ["4"] * 4

        uneven = []
        if not mpirun.tells_its_hosts():
            job = launch(a, 3, "a:2,b:1")
            assert job.wait() != 0 and "Give that number as --nnodes" in job.stderr
            uneven = ["--nnodes=2"]
        for spread in ("a:2,b:1", "a:2,b:2,login:2"):
            assert placed(a, 3, spread, *uneven) == ["0/3 0 a", "1/3 1 a", "2/3 0 b"]
        if mpirun.is_hydra:
            # It deals the ranks out in rounds.
            assert placed(a, 5, "a,b") == ["0/5 0 a", "1/5 1 a", "2/5 2 a", "3/5 0 b", "4/5 1 b"]

        # Hydra answers only the first of these.
        once = " ".join([str(muster), "run", *sh(PLACE)])
        job = a.run(*mpirun(2, "a:1,b:1", shell.command), *sh(f"{once} && {once}"))
        assert lines(job) == ["0/2 0 a", "0/2 0 a", "1/2 0 b", "1/2 0 b"]

        job = launch(login, 2, "a:1,b:1", "--rdzv-conf=join_timeout=7")
        assert job.wait() != 0
        assert "If no rank runs there, give --master-addr" in job.stderr
        assert placed(login, 2, "a:1,b:1", "--master-addr=b") == ["0/2 0 a", "1/2 0 b"]


def test_uneven_ranks_on_an_unknown_number_of_hosts_are_refused(muster):
    env = {"PMI_SIZE": 3, "PMI_RANK": 0, "MPI_LOCALNRANKS": 2, "MPI_LOCALRANKID": 0}
    assert "as --nnodes" in run(muster, "run", *sh(PLACE), env=env, status=2).stderr


def test_mpirun_in_a_slurm_job(muster, mpirun, network, tmp_path_factory):
    hosts = network.add_hosts("a", "b")
    with slurm.cluster(hosts, tmp_path_factory.mktemp("slurm")) as cluster:
        command = " ".join(map(str, [*mpirun(4), muster, "run", *sh(PLACE)]))
        Path("batch").write_text(f"#!/bin/sh\nPATH={cluster.bin}:$PATH\n{command}\n")
        cluster.run("sbatch", "--wait", "-N2", "--ntasks-per-node=2", "-o", "out", "batch")
    said = [line for line in Path("out").read_text().splitlines() if line[:1].isdigit()]
    assert sorted(said) == ["0/4 0 a", "1/4 1 a", "2/4 0 b", "3/4 1 b"]


# Made-up variables, for the job `job` on hosts a and b.


def pbs(rank, job="7"):
    if not Path("nodes").exists():
        Path("nodes").write_text("a.cluster\na.cluster\nb.cluster\nb.cluster\n")
    return {"PBS_JOBID": f"{job}.head", "PBS_NODEFILE": "nodes", "PBS_NODENUM": rank}


def lsf(rank, job="7"):
    ids = {"LSB_JOBID": 5, "LSB_JOBINDEX": job, "LSF_PM_TASKID": rank + 1}
    return ids | {"LSB_MCPU_HOSTS": "a 4 b 4 "}


def sagemaker(rank, job="7"):
    return {"SM_HOSTS": '["a","b"]', "SM_CURRENT_HOST": "ab"[rank], "TRAINING_JOB_NAME": job}


def skypilot(rank, job="7"):
    hosts = "10.77.0.1\n10.77.0.2"
    return {"SKYPILOT_NODE_RANK": rank, "SKYPILOT_NODE_IPS": hosts, "SKYPILOT_TASK_ID": job}


# Of three tasks, the first two are on a.
FLUX = """#!/bin/sh
case "$*" in
  "job taskmap --hostname=0 ƒ"*) echo a;;
  "job taskmap --nodeid="[01]" ƒ"*) echo 0;;
  "job taskmap --nodeid=2 ƒ"* | "job taskmap --ntasks=1 ƒ"*) echo 1;;
  "job taskmap --ntasks=0 ƒ"* | "getattr size") echo 2;;
  "getattr jobid") [ $FLUX_URI = local://allocation ] && echo ƒ1;;
  *) exit 1;;
esac
"""


def flux_program():
    Path("bin").mkdir(exist_ok=True)
    if not Path("bin/flux").exists():
        Path("bin/flux").write_text(FLUX)
        Path("bin/flux").chmod(0o755)
    return {"PATH": f"{Path.cwd()}/bin:{SYSTEM_PATH}"}


def flux(rank, job="7"):
    sizes = {"FLUX_JOB_SIZE": 2, "FLUX_JOB_NNODES": 2, "FLUX_TASK_LOCAL_ID": 0}
    return flux_program() | sizes | {"FLUX_JOB_ID": f"ƒ{job}", "FLUX_TASK_RANK": rank}


each_scheduler = pytest.mark.parametrize("scheduler", [pbs, lsf, sagemaker, skypilot, flux])


@pytest.fixture
def hosts(network):
    both = network.add_hosts("a", "b")
    for host in both:
        host.write_etc_hosts("10.77.0.1 a a.cluster\n10.77.0.2 b b.cluster")
    return both


def start_all(hosts, scheduler, *command, job="7"):
    return [host.start(*command, env=scheduler(rank, job)) for rank, host in enumerate(hosts)]


def finish(nodes):
    assert [node.wait() for node in nodes] == [0] * len(nodes)
    return lines(*nodes)


@each_scheduler
def test_two_jobs_on_the_same_hosts(muster, hosts, scheduler):
    jobs = [start_all(hosts, scheduler, muster, "run", *sh(HOLD), job=job) for job in "78"]
    for nodes in jobs:
        nodes[1].wait_for_output("^up")
    Path("go").touch()
    for nodes in jobs:
        assert finish(nodes) == ["0/2 0 a", "1/2 0 b"]


@each_scheduler
def test_what_keeps_to_one_node(muster, named_torchrun, hosts, scheduler):
    def alone(*command, **variables):
        job = hosts[1].run(*command, *sh(PLACE), env=scheduler(1) | variables)
        assert lines(job) == ["0/1 0 b"]
        return job.stderr

    assert alone(muster, "run", "--standalone") == ""
    assert alone(muster, "run", "--nnodes=1") == ""
    assert alone(muster, "run", TORCHELASTIC_RUN_ID="outer") == ""
    assert "warning: this is a job of one node" in alone(named_torchrun, "--no-python")


def test_flags_are_completed_or_obeyed(muster, named_torchrun, hosts):
    def placed(*command, scheduler=skypilot):
        return finish(start_all(hosts, scheduler, *command, *sh(PLACE)))

    assert placed(named_torchrun, "--nnodes=2", "--no-python") == ["0/2 0 a", "1/2 0 b"]
    assert placed(muster, "run", "--nnodes=1:2") == ["0/2 0 a", "1/2 0 b"]

    def backwards(rank, job):
        return skypilot("bad") | {"PET_NODE_RANK": 1 - rank}

    flags = ["--nnodes=2", "--master-addr=b"]
    assert placed(muster, "run", *flags, scheduler=backwards) == ["0/2 0 b", "1/2 0 a"]


@pytest.mark.parametrize(("scheduler", "hint"), [(pbs, "Put mpiexec before"), (lsf, "blaunch -z")])
def test_a_batch_script_says_how_to_start_the_others(muster, hosts, scheduler, hint):
    node = hosts[0].start(muster, "run", *sh(PLACE), env=scheduler(0))
    node.wait_for_output(hint)
    other = hosts[1].start(muster, "run", *sh(PLACE), env=scheduler(1))
    assert finish([node, other]) == ["0/2 0 a", "1/2 0 b"]


def test_a_hidden_node_file_of_pbs_is_a_warning(muster):
    job = run(muster, "run", *sh(PLACE), env=pbs(0) | {"PBS_NODEFILE": "absent"})
    assert "warning: PBS_NODEFILE is 'absent'" in job.stderr


def test_tasks_of_flux_that_share_a_host(muster, hosts):
    worker = sh(PLACE)

    def task(rank):
        env = flux(rank) | {"FLUX_JOB_SIZE": 3, "FLUX_TASK_LOCAL_ID": rank % 2}
        return hosts[rank // 2].start(muster, "run", *worker, env=env)

    assert finish([task(rank) for rank in range(3)]) == ["0/3 0 a", "1/3 1 a", "2/3 0 b"]


def test_the_script_of_a_flux_allocation_is_refused(muster):
    command = muster, "run", *sh(PLACE)
    job = run(*command, env=flux_program() | {"FLUX_URI": "local://allocation"}, status=2)
    assert "Put `flux run -N 2` before" in job.stderr
    assert run(*command, env=flux_program() | {"FLUX_URI": "local://cluster"}).stderr == ""


def test_sagemaker_without_its_toolkit(muster, hosts):
    put = 'mount -t tmpfs none /opt && mkdir -p "${1%/*}" && echo "$2" >"$1"'
    for host in hosts:
        resources = json.dumps({"current_host": host.name, "hosts": ["a", "b"]})
        host.run("sh", "-c", put, "sh", "/opt/ml/input/config/resourceconfig.json", resources)
    nodes = start_all(hosts, lambda _, job: {"TRAINING_JOB_NAME": job}, muster, "run", *sh(PLACE))
    assert finish(nodes) == ["0/2 0 a", "1/2 0 b"]


def test_nodes_with_no_common_home_need_a_secret(muster, hosts):
    def node(rank, **variables):
        env = skypilot(rank) | {"XDG_CONFIG_HOME": Path(f"config{rank}").absolute()} | variables
        return hosts[rank].start(muster, "run", *sh(PLACE), env=env)

    first, second = node(0), node(1)
    assert second.wait() == 2
    assert "MUSTER_TOKEN" in second.stderr
    first.wait_for_output("with the same MUSTER_TOKEN")
    token = Path("config0/muster/token").read_text().strip()
    assert finish([first, node(1, MUSTER_TOKEN=token)]) == ["0/2 0 a", "1/2 0 b"]


@pytest.mark.parametrize(
    ("scheduler", "name", "value"),
    [
        (pbs, "PBS_NODEFILE", "absent"),
        (pbs, "PBS_NODEFILE", "/dev/null"),
        (lsf, "LSB_MCPU_HOSTS", "a 4 b"),
        (lsf, "LSB_MCPU_HOSTS", "a 4 c 4"),
        (lsf, "LSF_PM_TASKID", "3"),
        (sagemaker, "SM_HOSTS", "a,b"),
        (sagemaker, "SM_HOSTS", '["b", 1]'),
        (sagemaker, "SM_CURRENT_HOST", "c"),
        (skypilot, "SKYPILOT_NODE_RANK", "2"),
        (skypilot, "SKYPILOT_NODE_IPS", ""),
        (flux, "FLUX_JOB_NNODES", "two"),
        (flux, "FLUX_JOB_ID", "unknown"),
        (lambda _: {"PMI_SIZE": 2, "PMI_RANK": 0}, "MPI_LOCALNRANKS", "3"),
    ],
)
def test_a_bad_variable_is_named(muster, hosts, scheduler, name, value):
    job = hosts[1].run(muster, "run", *sh(PLACE), env=scheduler(1) | {name: value}, status=2)
    assert name in job.stderr


def test_copies_that_could_put_a_job_on_one_host_are_refused(muster):
    ranks = {"SIZE": 4, "RANK": 0, "LOCAL_SIZE": 2, "LOCAL_RANK": 0}
    env = {f"OMPI_COMM_WORLD_{name}": value for name, value in ranks.items()}
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=testhost"]
    assert "end up on one host" in run(muster, "run", *flags, "true", env=env, status=2).stderr
