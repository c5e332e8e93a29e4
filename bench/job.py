"""A job of idle workers on several local nodes, under any launcher with torchrun's flags."""

import contextlib
import os
import select
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# The start of each launcher's command line, by name.
Launchers = dict[str, list[str]]

TIMEOUT = 120

# A shell starts in a millisecond, so what is measured is the launcher. The worker reports on a
# pipe of its own, not through the launcher, and succeeds once its input is closed.
_WORKER = 'echo "$RANK $$" >"$1"; read -r _; exit 0'


def environment(folder: str) -> dict[str, str]:
    """An environment with no placement variables. The launchers' files go to `folder`."""
    return {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder, "OMP_NUM_THREADS": "1"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def node_commands(
    launcher: list[str], nodes: int, workers: int, worker: list[str]
) -> list[list[str]]:
    """One for each node. The first hosts the rendezvous."""
    common = [
        *launcher,
        f"--nnodes={nodes}",
        f"--nproc-per-node={workers}",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{free_port()}",
        "--local-addr=127.0.0.1",
    ]
    return [
        [*common, f"--rdzv-conf=is_host={int(node == 0)}", "--no-python", *worker]
        for node in range(nodes)
    ]


def and_insecure(launchers: Launchers) -> Launchers:
    """Adds muster without a secret, which is how torchrun runs."""
    return launchers | {"muster --insecure": [*launchers["muster"], "--insecure"]}


class Job:
    """`nodes` has each node's launcher; the first one hosts the rendezvous."""

    def __init__(self, reports: int, world_size: int) -> None:
        self.nodes: list[subprocess.Popen[bytes]] = []
        self._reports = reports
        self._world_size = world_size

    def wait_for_workers(self) -> list[int]:
        """Returns the pids, by rank, once every rank has started since the last call."""
        pids: dict[int, int] = {}
        while len(pids) < self._world_size:
            if not select.select([self._reports], [], [], TIMEOUT)[0]:
                raise RuntimeError(f"only ranks {sorted(pids)} started in {TIMEOUT} s")
            for line in os.read(self._reports, 1 << 16).splitlines():
                rank, pid = map(int, line.split())
                pids[rank] = pid
        return [pids[rank] for rank in range(self._world_size)]


@contextlib.contextmanager
def running_job(launcher: list[str], nodes: int, workers: int, *flags: str) -> Iterator[Job]:
    """Starts `nodes` nodes of `workers` each. After the block, the job must end well."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "ab") as log:
        Path(folder, "worker.sh").write_text(_WORKER)
        os.mkfifo(f"{folder}/reports")
        reports = os.open(f"{folder}/reports", os.O_RDWR)
        job = Job(reports, nodes * workers)
        worker = ["/bin/sh", f"{folder}/worker.sh", f"{folder}/reports"]
        try:
            for command in node_commands([*launcher, *flags], nodes, workers, worker):
                job.nodes.append(
                    subprocess.Popen(
                        command,
                        env=environment(folder),
                        stdin=subprocess.PIPE,
                        stdout=log,
                        stderr=log,
                    )
                )
            yield job
            _release_workers(job)
            statuses = [process.wait(TIMEOUT) for process in job.nodes]
            if any(statuses):
                raise RuntimeError(f"the nodes ended with statuses {statuses}")
        except Exception:
            print(Path(folder, "log").read_text(errors="replace"))
            raise
        finally:
            _release_workers(job)
            for process in job.nodes:
                process.kill()
                process.wait()
            os.close(reports)


def _release_workers(job: Job) -> None:
    for process in job.nodes:
        assert process.stdin
        process.stdin.close()
