"""A job on several hosts, for the tests of failures, and a journal of what its workers did."""

import contextlib
import json
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Host, Network, Process, live_processes, run, sanitizer, wait_until

# Short, but with room for a loaded machine.
LEASE = 2.0
SHORT_LEASE = {"keep_alive_interval": 0.5, "keep_alive_max_attempt": 4}
# Longer than any test, so a job that waits for it fails the test.
LONG_LEASE = {"keep_alive_interval": 0.5, "keep_alive_max_attempt": 7200}

# Runs until the file `done` exists. SIGUSR1 makes it exit with status 7.
WORKER = """
note() {
  echo $1 $MUSTER_GENERATION $host $RANK $WORLD_SIZE $TORCHELASTIC_RESTART_COUNT $$ >>journal
}
read -r host </proc/sys/kernel/hostname
trap 'exit 7' USR1
eval "$SETUP"
note start
until [ -e done ]; do sleep 0.05; note step; done
"""

# Values of $SETUP.
IGNORE_SIGTERM = "trap '' TERM"
SAVE_ON_SIGTERM = "trap 'note saving; sleep 0.3; note saved; exit 0' TERM"


@dataclass(frozen=True)
class Worker:
    generation: int
    host: str
    rank: int
    world_size: int
    restarts: int
    pid: int

    def fail(self) -> None:
        os.kill(self.pid, signal.SIGUSR1)


class Journal:
    """A file that all workers append to, so that the order of its lines is that of events."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path = path
        self._bytes_read = 0
        self._entries: list[tuple[str, Worker]] = []

    def entries(self) -> list[tuple[str, Worker]]:
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _unfinished = file.read().split(b"\n")
        for line in lines:
            self._bytes_read += len(line) + 1
            event, generation, host, *numbers = line.decode().split()
            self._entries.append((event, Worker(int(generation), host, *map(int, numbers))))
        return self._entries

    def who(self, event: str) -> list[Worker]:
        return [worker for name, worker in self.entries() if name == event]

    def generation(self, number: int) -> list[Worker]:
        """Its workers by rank; none until all have started."""
        workers = [worker for worker in self.who("start") if worker.generation == number]
        if not workers or len(workers) < workers[0].world_size:
            return []
        return sorted(workers, key=lambda worker: worker.rank)

    def latest(self) -> list[Worker]:
        starts = self.who("start")
        return self.generation(starts[-1].generation) if starts else []

    def assert_undisturbed(self, workers: list[Worker], seconds: float) -> None:
        """Waits until each worker has done that much more work, with no generation since."""
        steps = self.who("step")
        goal = {worker: steps.count(worker) + seconds / 0.05 for worker in workers}

        def reached() -> bool:
            assert set(workers) <= set(self.latest()), f"{self.who('start')[-1]} has started"
            assert {worker.pid for worker in workers} <= live_processes().keys(), "a worker ended"
            steps = self.who("step")
            return all(steps.count(worker) >= count for worker, count in goal.items())

        wait_until(reached, "the workers' progress")

    def check(self) -> None:
        """Guarantees 1 and 3: one generation at a time, with ranks that its nodes agree on."""
        ranks: dict[int, Worker] = {}
        for event, worker in self.entries():
            peer = next(iter(ranks.values()), worker)
            assert worker.generation >= peer.generation, f"{worker} ran after {peer} had started"
            if worker.generation > peer.generation:
                ranks, peer = {}, worker
            if event == "start":
                agreed = (worker.world_size, worker.restarts) == (peer.world_size, peer.restarts)
                assert agreed, f"{worker} disagrees with {peer}"
                assert worker.rank in range(worker.world_size), f"{worker} is out of range"
                assert worker.rank not in ranks, f"{worker} has the rank of {ranks[worker.rank]}"
                ranks[worker.rank] = worker


def processes_on(host: Host) -> dict[int, str]:
    """The name of each live process of a host, by pid."""
    with host.entered():
        network = os.readlink("/proc/thread-self/ns/net")
    found = {}
    for pid in live_processes():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if os.readlink(f"/proc/{pid}/ns/net") == network:
                name = Path(f"/proc/{pid}/comm").read_text().strip()
                # Newer releases of sshd serve each connection in a program of this name.
                found[pid] = "sshd" if name == "sshd-session" else name
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def suspend(find: Callable[[], Iterable[int]] = live_processes) -> list[int]:
    """Stops all that `find` lists, also what they start meanwhile. Returns their pids."""
    stopped: set[int] = set()
    while running := set(find()) - stopped:
        signal_all(running, signal.SIGSTOP)
        stopped |= running
    return sorted(stopped)


def is_suspended(pid: int) -> bool:
    """Whether it has stopped, or will before it runs again.

    A shell whose child was stopped between vfork and exec waits in state D, with SIGSTOP pending.
    """
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":\t", 1) for line in lines)
    pending = int(status["ShdPnd"], 16) >> (signal.SIGSTOP - 1) & 1
    return status["State"].startswith("T") or bool(pending)


def power_off(host: Host) -> None:
    """Kills all that runs there, and leaves none of it time to react."""
    signal_all(processes_on(host), signal.SIGSTOP)
    while pids := processes_on(host):
        signal_all(pids, signal.SIGKILL)


def sh(code: str) -> list[str]:
    """A command that runs `code` from a file: in arguments, muster turns $$ into $."""
    fd, path = tempfile.mkstemp(suffix=".sh", dir=".")
    with os.fdopen(fd, "w") as file:
        file.write(code)
    return ["sh", path]


def run_sh(muster: Path, code: str, *flags: object, status: int) -> Process:
    """Runs a job of one node, which must end with `status`."""
    return run(muster, "run", *flags, "--no-python", *sh(code), status=status, timeout=30)


def account(node: Process) -> str:
    """The final verdict that a node printed."""
    starts = list(re.finditer(r"^muster: job ", node.stderr, re.MULTILINE))
    assert starts, f"{node} printed no verdict"
    return node.stderr[starts[-1].start() :]


class Job:
    """A c10d job whose endpoint is n1, on hosts n1, n2 and so on. No node runs at first.

    `conf` is added to a short lease and a short last call; a value of None removes a key.
    """

    def __init__(
        self,
        muster: Path,
        network: Network,
        hosts: int,
        *flags: object,
        command: Iterable[object] = (),
        env: dict[str, object] | None = None,
        **conf: object,
    ) -> None:
        names = [f"n{number}" for number in range(1, hosts + 1)]
        self.hosts = dict(zip(names, network.add_hosts(*names), strict=True))
        self.nodes: dict[str, Process] = {}
        self.journal = Journal(Path("journal").absolute())
        settings = {**SHORT_LEASE, "last_call_timeout": 0.3, **conf}
        self._command = list(command) or sh(WORKER)
        self._env = env or {}
        self._launcher = [
            *(muster, "run", "--rdzv-backend=c10d", "--rdzv-endpoint=n1", "--rdzv-id=j1"),
            "--rdzv-conf=" + ",".join(f"{k}={v}" for k, v in settings.items() if v is not None),
            *("--no-python", *flags),
        ]

    def start(self, *names: str, flags: Iterable[object] = (), setup: str = "") -> None:
        """Runs muster on these hosts. Their workers run the shell code `setup` first."""
        for name in names:
            self.nodes[name] = self.hosts[name].start(
                *self._launcher,
                *flags,
                f"--report={name}.json",
                *self._command,
                env={**self._env, "SETUP": setup},
            )

    def start_spare(self, name: str, setup: str = "") -> None:
        self.start(name, setup=setup)
        self.nodes[name].wait_for_output("^muster: .*spare")

    def power_off(self, name: str) -> None:
        power_off(self.hosts[name])
        self.nodes.pop(name).wait()

    def terminate(self, name: str) -> None:
        self.nodes[name].signal(signal.SIGTERM)
        assert self.nodes.pop(name).wait() == 143

    def running_on(self, *names: str, after: Iterable[Worker] = ()) -> list[Worker]:
        """Waits until the latest generation is on just these hosts, and is later than `after`."""
        former = set(after)

        def find() -> list[Worker] | None:
            workers = self.journal.latest()
            wanted = {worker.host for worker in workers} == set(names)
            return workers if wanted and former.isdisjoint(workers) else None

        return wait_until(find, f"a generation on {', '.join(names)}", timeout=30)

    def assert_undisturbed(self, workers: list[Worker], seconds: float) -> None:
        self.journal.assert_undisturbed(workers, seconds)

    def finish(self) -> None:
        """Lets the workers succeed. Every node that is still listed must then succeed too."""
        Path("done").touch()
        self.wait(0)

    def wait(self, status: int) -> None:
        """Waits until every listed node has ended with `status`, and checks the journal."""
        statuses = {
            name: node.wait(timeout=30 * sanitizer.SLOWNESS) for name, node in self.nodes.items()
        }
        assert statuses == dict.fromkeys(self.nodes, status), f"{statuses}, not all {status}"
        self.journal.check()

    def verdict(self, status: int) -> str:
        """Guarantee 5: waits for the end, and returns the account that every node printed."""
        self.wait(status)
        accounts = {account(node) for node in self.nodes.values()}
        assert len(accounts) == 1, "the nodes disagree:\n" + "\n".join(accounts)
        return accounts.pop()

    def report(self, name: str) -> Any:
        return json.loads(Path(f"{name}.json").read_text())
