"""A real Slurm cluster inside the test: slurmctld on the first host, and slurmd on each."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import linux, process, unpacked
from harness.hosts import Host

_CONFIG = """\
ClusterName=test
SlurmctldHost={controller}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire={requeue_delay}
ProctrackType=proctrack/{tracking}
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
{nodes}
{topology}
PartitionName=all Nodes=ALL Default=YES
"""

# Slurm only counts these, and numbers them in CUDA_VISIBLE_DEVICES.
_GPUS = "Name=gpu File=/dev/null,/dev/zero Flags=nvidia_gpu_env\n"


class Slurm:
    """The client of a running cluster."""

    def __init__(self, programs: Path, host: Host, env: dict[str, object]) -> None:
        self.bin = programs / "bin"
        self._host = host
        self.env = env | {"PATH": f"{self.bin}:{linux.SYSTEM_PATH}"}

    def start(
        self, program: str, *arguments: object, env: dict[str, Any] | None = None, **options: Any
    ) -> process.Process:
        """Starts srun or another client, on the first host."""
        variables = self.env | (env or {})
        return self._host.start(self.bin / program, *arguments, env=variables, **options)

    def run(
        self, program: str, *arguments: object, status: int = 0, **options: Any
    ) -> process.Process:
        """Runs a client to its end, which must be with `status`."""
        client = self.start(program, *arguments, **options)
        assert client.wait() == status, f"{client} ended with status {client.returncode}"
        return client


@contextlib.contextmanager
def cluster(
    hosts: list[Host],
    folder: Path,
    *,
    names: list[str] | None = None,
    tracking: str = "linuxproc",
    requeue_delay: int = 120,
    switches: str = "",
) -> Iterator[Slurm]:
    """Runs a cluster until the block ends. Each node has four CPUs and two made-up GPUs.

    `names` are what Slurm calls the hosts, and `tracking` is how it finds a step's processes.
    A requeued job waits `requeue_delay` seconds, which is how long credentials last.
    `switches` is the text of a topology.conf.
    """
    programs = unpacked.programs("slurm")
    nodes = dict(zip(names or [host.name for host in hosts], hosts, strict=True))
    lines = "\n".join(
        f"NodeName={name} NodeHostname={host.name} NodeAddr={host.address} CPUs=4 Gres=gpu:2"
        for name, host in nodes.items()
    )
    (folder / "gres.conf").write_text(_GPUS)
    (folder / "topology.conf").write_text(switches)
    config = folder / "slurm.conf"
    config.write_text(
        _CONFIG.format(
            controller=hosts[0].name,
            folder=folder,
            nodes=lines,
            tracking=tracking,
            topology="TopologyPlugin=topology/tree" if switches else "",
            requeue_delay=requeue_delay,
        )
    )
    env: dict[str, object] = {"SLURM_CONF": config}
    # Some releases of Debian add "-wlm" to the names, under which the daemons ignore GPUs.
    sbin = {}
    for path in (programs / "sbin").iterdir():
        link = folder / path.name.removesuffix("-wlm")
        link.symlink_to(path)
        sbin[link.name] = link

    key = folder / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    munge_files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    flags = [f"--{flag}={folder}/munge.{suffix}" for flag, suffix in munge_files.items()]
    daemons = [process.start(sbin["munged"], "--foreground", "--force", *flags)]
    try:
        process.wait_until((folder / "munge.socket").exists, "munged")
        daemons.append(hosts[0].start(sbin["slurmctld"], "-D", env=env))
        daemons[-1].wait_for_output("Running as primary controller")
        for name, host in nodes.items():
            (folder / name).mkdir()
            daemons.append(host.start(sbin["slurmd"], "-D", "-d", sbin["slurmstepd"], env=env))
        slurm = Slurm(programs, hosts[0], env)

        def all_idle() -> bool:
            sinfo = slurm.start("sinfo", "--noheader", "--Node", "--format=%T")
            sinfo.wait()
            return sinfo.stdout.split() == ["idle"] * len(hosts)

        process.wait_until(all_idle, "idle Slurm nodes")
        yield slurm
    finally:
        for daemon in reversed(daemons):
            daemon.signal(signal.SIGTERM)
            daemon.wait()
