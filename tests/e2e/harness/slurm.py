"""A real Slurm cluster inside the test: slurmctld on the first host, and slurmd on each."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import process
from harness.hosts import Host

_CONFIG = """\
ClusterName=test
SlurmctldHost={controller}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
NodeName={nodes}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """The client of a running cluster."""

    def __init__(self, programs: Path, host: Host, env: dict[str, object]) -> None:
        self.bin = programs / "bin"
        self._host = host
        self._env = env

    def start(
        self, program: str, *arguments: object, env: dict[str, Any] | None = None
    ) -> process.Process:
        """Starts srun or another client, on the first host."""
        variables = self._env | (env or {})
        return self._host.start(self.bin / program, *arguments, env=variables)


@contextlib.contextmanager
def cluster(programs: Path, hosts: list[Host], folder: Path) -> Iterator[Slurm]:
    """Runs a cluster until the block ends. `programs` holds Slurm's and MUNGE's bin and sbin."""
    names = [host.name for host in hosts]
    config = folder / "slurm.conf"
    config.write_text(_CONFIG.format(controller=names[0], folder=folder, nodes=",".join(names)))
    env: dict[str, object] = {"SLURM_CONF": config}
    # Some releases of Debian add "-wlm" to the names.
    sbin = {path.name.removesuffix("-wlm"): path for path in (programs / "sbin").iterdir()}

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
        for host in hosts:
            (folder / host.name).mkdir()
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
