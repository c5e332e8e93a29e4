"""`./dev compat`: an all-reduce on two hosts with each real framework. Not part of CI.

The scripts know nothing of muster. Each rank adds its rank + 1, and prints what it got.
"""

import os
import re
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"

# As under `srun muster run` at a site with a proxy. Nothing listens on that port.
MISLEADING = {
    "SLURM_JOB_ID": 7,
    "SLURM_STEP_NODELIST": "n[1-2]",
    "SLURM_NTASKS": 2,
    "SLURM_LOCALID": 0,
    "http_proxy": "http://127.0.0.1:9",
    "https_proxy": "http://127.0.0.1:9",
}

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def launch(muster, network):
    def launch(environment, script, flags, sizes):
        folder = CACHE / f"compat-{environment}"
        if not (folder / "installed").exists():
            pytest.skip(f"{environment} is not installed")
        job = [muster, "run", *flags, "--nnodes=2", "--master-addr=n1", "--label"]
        env = {**MISLEADING, "PATH": f"{folder}/bin:/usr/bin:/bin", "UCX_TLS": "tcp,self"}
        nodes = [
            host.start(
                *(*job, f"--node-rank={rank}", f"--nproc-per-node={sizes[rank]}"),
                SCRIPTS / f"all_reduce_{script}.py",
                env={**env, "SLURM_PROCID": rank},
            )
            for rank, host in enumerate(network.add_hosts("n1", "n2"))
        ]
        return nodes, [node.wait(timeout=280) for node in nodes]

    return launch


@pytest.fixture
def all_reduce(launch):
    def all_reduce(name, framework=None, sizes=(1, 2), script=None):
        flags = [f"--framework={framework or name}"]
        nodes, statuses = launch(name, script or name.replace("-", "_"), flags, sizes)
        assert statuses == [0, 0]
        output = "".join(node.stdout for node in nodes)
        found = re.findall(r"^\[n\d:(\d)\] (.+): rank (\d) of (\d) has (\d+)", output, re.MULTILINE)
        assert found
        size, version = sum(sizes), found[0][1]
        total = size * (size + 1) // 2
        assert sorted(found) == [
            (f"{r}", version, f"{r}", f"{size}", f"{total}") for r in range(size)
        ]
        print(f"{name}: {version}, with {sizes[0]} + {sizes[1]} ranks", flush=True)

    return all_reduce


def test_torch(all_reduce):
    all_reduce("torch")


def test_accelerate(all_reduce):
    all_reduce("accelerate", "torch")


def test_lightning(all_reduce):
    all_reduce("lightning", "torch", sizes=(2, 2))  # It demands equal nodes.


def test_deepspeed(all_reduce):
    all_reduce("deepspeed")


def test_di_engine(all_reduce):
    all_reduce("di-engine")


def test_paddle(all_reduce):
    all_reduce("paddle")


def test_jax(all_reduce):
    all_reduce("jax")


def test_tensorflow(all_reduce):
    all_reduce("tensorflow")


def test_oneflow(all_reduce):
    all_reduce("oneflow", sizes=(2, 2))  # So does this.


def test_mpi(all_reduce):
    all_reduce("mpi")


def test_open_mpi(all_reduce):
    all_reduce("open-mpi", "mpi", script="mpi")
