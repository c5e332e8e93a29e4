"""The worker library under other launchers, where each process starts an agent of its own."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import live_processes, run, sanitizer, slurm, ssh, start, wait_until
from harness.linux import SYSTEM_PATH

TWICE = ["init", "sum=host", "finalize", "init", "sum=host"]

# Runs its arguments as steps, and prints what each found.
MIXED = """
import ctypes, os, sys

def muster():
    library = ctypes.CDLL("libmuster.so")
    library.muster_last_error.restype = ctypes.c_char_p
    assert library.muster_init(None) == 0, library.muster_last_error()
    assert library.muster_barrier(ctypes.c_uint64(1), None) == 0, library.muster_last_error()
    return library.muster_world_size()

def finalize():
    return ctypes.CDLL("libmuster.so").muster_finalize(None)

def torch():
    dist.init_process_group("gloo")
    dist.barrier()
    return dist.get_world_size()

def mpi():
    library = ctypes.CDLL(os.environ["LIBMPI"], ctypes.RTLD_GLOBAL)
    return library.MPI_Init(None, None) or library.MPI_Finalize()

if "torch" in sys.argv:
    import torch.distributed as dist
for step in sys.argv[1:]:
    os.write(1, f"{step}: {globals()[step]()}\\n".encode())
if "torch" in sys.argv:
    dist.destroy_process_group()
"""


@pytest.fixture
def env(prefix):
    Path("mixed.py").write_text(MIXED)
    return {"LD_LIBRARY_PATH": prefix / "lib", "OMP_NUM_THREADS": 1}


@pytest.fixture
def probe(built):
    yield built("workers/probe")
    wait_until(lambda: not live_processes(), "the own agents to end")


def assert_one_job(output, local_sizes, inits=2):
    """Every rank knew its place each time, and they all added up their numbers."""
    size = sum(local_sizes)
    places = [f"local {rank} of {here}" for here in local_sizes for rank in range(here)]
    found = re.findall(rf"rank (\d+) init: of {size}, (local \d+ of \d+)", output)
    assert sorted(found) == sorted([(str(r), place) for r, place in enumerate(places)] * inits)
    assert output.count(f"sum=host: {size * (size + 1) // 2}\n") == size * inits


# torchrun


def test_under_torchrun_on_two_hosts(torchrun, probe, env, network):
    flags = ["--nnodes=2", "--master-addr=a", "--nproc-per-node=2", "--no-python"]
    env |= {"MUSTER_TOKEN": os.urandom(32).hex()}
    nodes = [
        host.start(torchrun, *flags, f"--node-rank={n}", probe, *TWICE, env=env)
        for n, host in enumerate(network.add_hosts("a", "b"))
    ]
    assert [node.wait() for node in nodes] == [0, 0]
    assert_one_job(nodes[0].stdout + nodes[1].stdout, [2, 2])
    assert "muster:" not in nodes[0].stderr + nodes[1].stderr


@pytest.mark.parametrize("each_torch_python", ["torch-1.13"], indirect=True)
def test_under_a_torchrun_whose_store_has_the_old_dialect(each_torch_python, probe, env):
    # On Python 3.11 it fails to read its own defaults for these two.
    flags = ["--redirects=9:1", "--tee=9:1", "--monitor_interval=0.1", "--nproc_per_node=2"]
    torchrun = each_torch_python.with_name("torchrun")
    assert_one_job(run(torchrun, *flags, "--no_python", probe, *TWICE, env=env).stdout, [2])


def test_a_restart_by_torchrun_passes_over_the_key_of_a_killed_master(torchrun, probe, env):
    script = f"""
        [ $TORCHELASTIC_RESTART_COUNT = 0 ] || exec {probe} init sum=host
        [ $RANK = 0 ] && exec {probe} init
        until [ -e killed ]; do sleep 0.01; done; exit 1"""
    flags = ["--standalone", "--nproc-per-node=2", "--max-restarts=1", "--no-python"]
    job = start(torchrun, *flags, "sh", "-c", script, env=env | {"GLOG_logtostderr": 1})
    job.wait_for_output("master listens")
    (agent,) = [pid for pid, command in live_processes().items() if "own-agent" in command]
    os.kill(agent, signal.SIGKILL)
    Path("killed").touch()
    assert job.wait() == 0
    assert_one_job(job.stdout, [2], inits=1)


def test_beside_torch_distributed_in_either_order(torch_python, env):
    """Rank 0 serves PyTorch's store here, as under torchrun before 2.5."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 4000, "WORLD_SIZE": 2}
    steps = ["muster", "torch", "finalize", "muster"]
    env |= sanitizer.preload()
    ranks = [start(torch_python, "mixed.py", *steps, env=env | job | {"RANK": r}) for r in (1, 0)]
    for rank in ranks:
        assert rank.wait() == 0
        assert rank.stdout == "muster: 2\ntorch: 2\nfinalize: 0\nmuster: 2\n"


def test_a_rank_that_finds_no_store_says_where_it_looked(probe, env):
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 4000, "WORLD_SIZE": 2, "RANK": 1}
    job |= {"TORCHELASTIC_USE_AGENT_STORE": "False", "MUSTER_TIMEOUT": 0.5}
    rank = run(probe, "init", env=env | job, status=1)
    assert re.search("Missing: rank 0, .*MASTER_PORT=4000: Connection refused", rank.stdout)


# mpirun


class Mpi:
    def __init__(self, name):
        self.is_hydra = name == "hydra"
        # Not the user's PATH, which may find /bin/mpirun first: Open MPI 4 refuses to run as that.
        program = "mpiexec.hydra" if self.is_hydra else "mpirun.openmpi"
        self.program = shutil.which(program, path=SYSTEM_PATH)
        if not self.program:
            pytest.skip(f"{name} is missing; `./dev setup` installs it where there is apt")
        self.library = "libmpich.so.12" if self.is_hydra else "libmpi.so.40"

    def command(self, ranks, env, hosts=None, remote_shell=None):
        words = [self.program, "-n", ranks]
        if not self.is_hydra:
            words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        if hosts and self.is_hydra:
            words += ["-hosts", hosts, "-launcher", "ssh", "-launcher-exec", remote_shell]
        elif hosts:
            words += ["--host", hosts, "--mca", "plm_rsh_agent", remote_shell]
        return [*words, "env", *(f"{name}={value}" for name, value in env.items())]


@pytest.fixture(params=["hydra", "open-mpi"])
def mpi(request):
    return Mpi(request.param)


def test_two_mpirun_jobs_share_a_host(mpi, probe, env, network):
    (host,) = network.add_hosts("a")
    steps = ["init", "await-file=go", *TWICE[1:]]
    jobs = [host.start(*mpi.command(ranks, env), probe, *steps) for ranks in (2, 3)]
    for job in jobs:
        job.wait_for_output("init: of")
    Path("go").touch()
    for job, ranks in zip(jobs, (2, 3), strict=True):
        assert job.wait() == 0
        assert_one_job(job.stdout, [ranks])
        assert "muster" not in job.stderr


@sanitizer.skip("MPICH crashes when it is preloaded", under=("tsan",))
def test_beside_mpi_in_either_order(mpi, env, network):
    (host,) = network.add_hosts("a")
    command = mpi.command(2, env | sanitizer.preload() | {"LIBMPI": mpi.library})
    job = host.run(*command, sys.executable, "mixed.py", "muster", "mpi", "finalize", "muster")
    assert sorted(job.stdout.splitlines()) == sorted(
        ["muster: 2", "mpi: 0", "finalize: 0", "muster: 2"] * 2
    )


def test_under_mpirun_on_two_hosts(mpi, probe, env, network, tmp_path_factory):
    hosts = login, a, b = network.add_hosts("login", "a", "b")
    # A login's home is the machine's real one.
    env = env | {"XDG_CONFIG_HOME": tmp_path_factory.mktemp("config")}
    with ssh.servers(hosts, tmp_path_factory.mktemp("ssh")) as shell:

        def mpirun(host, env, *steps, status=0):
            return host.run(
                *mpi.command(3, env, "a:2,b:1", shell.command), probe, *steps, status=status
            )

        assert_one_job(mpirun(a, env, *TWICE).stdout, [2, 1])
        assert "sum=host: 6" in mpirun(b, env, "init", "sum=host").stdout

        lost = mpirun(login, env | {"MUSTER_TIMEOUT": 0.5}, "try-init")
        assert lost.stdout.count("Set MASTER_ADDR to rank 0's host") == 3
        assert_one_job(mpirun(login, env | {"MASTER_ADDR": "a"}, *TWICE).stdout, [2, 1])


def test_ranks_of_an_unknown_launcher_are_never_jobs_of_one(probe, env):
    rank = run(probe, "init", env=env | {"PMI_RANK": 1, "PMI_SIZE": 2}, status=1)
    assert re.search("PMI_SIZE says .* Set MASTER_ADDR .* MASTER_PORT", rank.stdout)


# srun


def test_under_srun(probe, env, network, tmp_path_factory):
    hosts = network.add_hosts("n1", "n2")
    with slurm.cluster(hosts, tmp_path_factory.mktemp("slurm"), names=["s1", "s2"]) as cluster:

        def srun(*words, status=0, **variables):
            return cluster.run("srun", *words, env=env | variables, status=status).stdout

        assert_one_job(srun("-N2", "-n3", probe, *TWICE), [2, 1])
        assert_one_job(srun("-N1", "-n2", probe, *TWICE), [2])
        exported = {"MASTER_ADDR": "n1", "MASTER_PORT": 4000, "WORLD_SIZE": 2}
        assert_one_job(srun("-N2", probe, *TWICE, **exported), [1, 1])
        refusal = srun("-N2", probe, "init", MASTER_ADDR="localhost", status=1)
        assert refusal.count("MASTER_ADDR is localhost, but the step has 2 nodes") == 2

        # One task that starts ranks of its own.
        ranks = f"for r in 0 1 2; do RANK=$r {probe} init sum=host & done; wait"
        assert_one_job(
            srun("-n1", "-ws1", "sh", "-c", ranks, **exported | {"WORLD_SIZE": 3}), [3], inits=1
        )

        cluster.run("sbatch", "--wait", "-N2", "-n4", "-o", "out", f"--wrap={probe} init", env=env)
        assert "init: of 1," in Path("out").read_text()
