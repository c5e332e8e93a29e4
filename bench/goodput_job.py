"""A training job on local nodes, and what its workers report."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from bench.job import TIMEOUT, Launchers, environment, free_port
from bench.processes import own_processes

SIZES = {"50 MB": 50 * 10**6, "1 GB": 10**9}

_REPOSITORY = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Setup:
    muster: Path
    torchrun: Path
    peers: Path  # the virtual environment of the optional contenders

    @staticmethod
    def of(launchers: Launchers, peers: Path | None = None) -> "Setup":
        torchrun = Path(launchers["torchrun"][0]).absolute()
        return Setup(Path(launchers["muster"][0]), torchrun, peers or torchrun.parents[1])

    def peers_have(self, package: str) -> bool:
        return any(self.peers.glob(f"lib/python*/site-packages/{package}"))


@dataclass(frozen=True)
class Step:
    """A rank has changed its state for step `number`, at `time` on the wall clock."""

    node: int
    pid: int
    rank: int
    number: int
    ranks: int
    batches: float  # the work before this step, in steps of the whole job
    time: float


class TrainingJob:
    """Every wait raises RuntimeError if a worker finds its state wrong, or after TIMEOUT."""

    def __init__(self, setup: Setup, size: int, folder: Path, cleanup: contextlib.ExitStack):
        self.setup = setup
        self.folder = folder
        self.cleanup = cleanup  # runs once all processes have ended
        self.port = free_port()
        self.nodes: list[subprocess.Popen[bytes]] = []
        self.steps: list[Step] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._reports: list[dict[str, Any]] = []
        os.mkfifo(folder / "reports")
        self._pipe = os.open(folder / "reports", os.O_RDWR)
        cleanup.callback(os.close, self._pipe)
        self._variables = environment(str(folder)) | {
            "PYTHONPATH": f"{setup.muster.parents[1] / 'lib/python'}:{_REPOSITORY}",
            "GLOO_SOCKET_IFNAME": "lo",
            "BENCH_STATE_BYTES": str(size),
        }

    def start(self, command: Iterable[object], **variables: object) -> subprocess.Popen[bytes]:
        """Starts a process in the job's folder, which ends with the job."""
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                env=self._variables | {name: str(value) for name, value in variables.items()},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    def start_node(self, command: Iterable[object], **variables: object) -> None:
        self.nodes.append(self.start(command, BENCH_NODE=len(self.nodes), **variables))

    def signal(self, pids: Iterable[int], number: signal.Signals) -> float:
        """Returns the time."""
        now = time.time()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return now

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        """With its descendants. It is stopped first, so that it starts no others."""
        if process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            self.signal(own_processes(process.pid, ()), signal.SIGKILL)
            process.wait()

    def kill_all(self) -> None:
        for process in reversed(self._processes):
            self.kill(process)

    def _read(self, seconds: float) -> None:
        if not select.select([self._pipe], [], [], max(0, seconds))[0]:
            return
        # Each line is one atomic write, and this takes all that the pipe holds.
        for line in os.read(self._pipe, 1 << 20).splitlines():
            report = json.loads(line)
            if report["kind"] == "wrong":
                raise RuntimeError(report["text"])
            if report["kind"] == "step":
                del report["kind"]
                self.steps.append(Step(**report))
            else:
                self._reports.append(report)

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise RuntimeError(f"waited {TIMEOUT} s for {what}")
            if all(node.poll() is not None for node in self.nodes):
                raise RuntimeError(f"all nodes ended before {what}")
            self._read(1)

    def run_until(self, wall_time: float) -> None:
        self._read(0)
        while (left := wall_time - time.time()) > 0:
            self._read(left)

    def next_step(self, wanted: Callable[[Step], bool] = lambda _: True) -> Step:
        seen = len(self.steps)
        self.wait_until(lambda: any(map(wanted, self.steps[seen:])), "a step")
        return next(filter(wanted, self.steps[seen:]))

    def await_steps(self, count: int, ranks: int = 2) -> None:
        """Waits for `count` steps in a job of that size."""
        seen = len(self.steps)
        self.wait_until(
            lambda: sum(step.ranks == ranks for step in self.steps[seen:]) >= count * ranks,
            f"{count} steps of {ranks} ranks",
        )

    def reports(self, kind: str) -> list[dict[str, Any]]:
        return [report for report in self._reports if report["kind"] == kind]

    def repeated_steps(self) -> int:
        numbers = [step.number for step in self.steps if step.rank == 0]
        return len(numbers) - len(set(numbers))

    def longest_gap(self, since: int) -> float:
        """In seconds, between two of `steps[since:]`."""
        return max(b.time - a.time for a, b in itertools.pairwise(self.steps[since:]))

    def messages(self, node: int) -> list[tuple[float, str]]:
        """What muster has printed on that node, and when."""
        path = self.folder / f"events-{node}"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [
            (datetime.strptime(event["time"], "%Y-%m-%dT%H:%M:%S.%f%z").timestamp(), event["text"])
            for event in map(json.loads, lines)
            if event["event"] == "message"
        ]

    def finish(self) -> None:
        """Has both workers stop training, and check all of their state."""
        (self.folder / "finish").touch()
        self.wait_until(lambda: len(self.reports("checked")) == 2, "the check of the state")


@contextlib.contextmanager
def training_job(setup: Setup, size: int) -> Iterator[TrainingJob]:
    """A job with `size` bytes of state, and no nodes yet."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        job = TrainingJob(setup, size, Path(folder), cleanup)
        log = job.folder / "log"
        log.touch()
        try:
            yield job
            if "start cold" in log.read_text(errors="replace"):
                raise RuntimeError("the workers were not forked from a template")
        except Exception:
            print(log.read_text(errors="replace"))
            raise
        finally:
            job.kill_all()
