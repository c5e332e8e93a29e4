"""Inflicts faults on a real job, and repairs its nodes as an operator would."""

import signal
import time
from collections.abc import Callable
from typing import TypeVar

from harness import live_processes, wait_until
from jobs import LEASE, Job, Worker, processes_on, signal_all, suspend

from chaos.plan import NODE_FAULTS, Fault, Kind, Moment

T = TypeVar("T")

_WORKER_SIGNALS = {
    Kind.WORKER_KILL: signal.SIGKILL,
    Kind.WORKER_EXCEPTION: signal.SIGUSR1,
    Kind.WORKER_HANG: signal.SIGSTOP,
}
# Enough to pass a snapshot.
_STEPS_BETWEEN_FAULTS = 6


class Injector:
    """`size` is the number of nodes that the job has when it is whole."""

    def __init__(self, job: Job, size: int, *, failover: bool) -> None:
        self._job = job
        self._size = size
        self._failover = failover
        self._doomed: list[Worker] = []  # The generation that the last fault hit.
        self._master = "n1"

    def inflict(self, fault: Fault) -> str:
        """Returns whom it hit. Any node that it takes away is back when this returns."""
        if fault.moment is not Moment.RESTART:
            self._doomed = self.wait_for_workers(training=fault.moment is Moment.TRAINING)
            if self._failover:
                self._master = self._wait(self._find_master, "the nodes to agree on a master")
        time.sleep(fault.delay)

        if fault.kind is Kind.JOB_SUSPENSION:
            self._suspend_job(1.5 * LEASE + fault.outage)
            return "every process"
        if fault.manner not in NODE_FAULTS:
            worker = self._doomed[fault.victim % len(self._doomed)]
            signal_all([worker.pid], _WORKER_SIGNALS[fault.kind])
            return f"rank {worker.rank} on {worker.host}"

        others = [worker.host for worker in self._doomed if worker.host != self._master]
        name = (
            self._master if fault.kind is Kind.MASTER_LOSS else others[fault.victim % len(others)]
        )
        repair = self._take_away(name, fault)
        if self._failover or name != self._master:
            self._wait(lambda: self._goes_on_without(name), f"a generation without {name}")
        else:
            silent = fault.manner in (Kind.NODE_FREEZE, Kind.NETWORK_CUT)
            time.sleep(fault.outage + (1.5 * LEASE if silent else 0))
        repair()
        return name if fault.manner is fault.kind else f"{name}, by {fault.manner.value}"

    def wait_for_workers(self, *, training: bool) -> list[Worker]:
        """Returns a generation of full size that no fault has hit."""
        journal = self._job.journal

        def find() -> list[Worker] | None:
            workers = journal.latest()
            if len(workers) < self._size or workers == self._doomed:
                return None
            if training and journal.who("step").count(workers[0]) < _STEPS_BETWEEN_FAULTS:
                return None
            return workers if {w.pid for w in workers} <= live_processes().keys() else None

        return self._wait(find, "the job to recover")

    def _suspend_job(self, seconds: float) -> None:
        """As a scheduler does. It is the one fault after which the same workers must go on."""
        workers, self._doomed = self._doomed, []
        stopped = suspend()
        time.sleep(seconds)
        signal_all(stopped, signal.SIGCONT)
        self._job.assert_undisturbed(workers, seconds=LEASE)

    def _take_away(self, name: str, fault: Fault) -> Callable[[], None]:
        """Returns the repair."""
        job = self._job
        host = job.hosts[name]
        if fault.manner is Kind.NETWORK_CUT:
            host.cut_off()
            return host.heal
        if fault.manner is Kind.NODE_FREEZE:
            suspend(lambda: processes_on(host))
            return lambda: self._thaw(name)

        if fault.manner is Kind.NODE_TERM:
            job.nodes[name].signal(signal.SIGTERM)
            status = job.nodes.pop(name).wait()
            assert status == 143, f"{name} ended with status {status} on SIGTERM"
        elif fault.victim < 3:
            job.nodes.pop(name).kill()
        else:
            job.power_off(name)
        return lambda: job.start(name)

    def _thaw(self, name: str) -> None:
        # Not the workers: nothing could keep them from a step before the keeper has had its turn.
        processes = processes_on(self._job.hosts[name])
        signal_all([pid for pid in processes if "muster" in processes[pid]], signal.SIGCONT)

    def _goes_on_without(self, name: str) -> bool:
        workers = self._job.journal.latest()
        return bool(workers) and all(worker.host != name for worker in workers)

    def _find_master(self) -> str | None:
        """The node that all other agents have dialled."""
        hosts = self._job.hosts
        dialled = {name: self._dialled_by(name) | {hosts[name].address} for name in hosts}
        agreed = set.intersection(*dialled.values())
        return next((name for name in hosts if {hosts[name].address} == agreed), None)

    def _dialled_by(self, name: str) -> set[str]:
        table = self._job.hosts[name].run("ss", "-Htanp").stdout
        agent = f"pid={self._job.nodes[name].pid},"
        rows = [line.split() for line in table.splitlines() if agent in line]
        listening = {row[3].rpartition(":")[2] for row in rows if row[0] == "LISTEN"}
        return {
            # A dual-stack socket shows its peer as [::ffff:10.0.0.1]:29400.
            other_end.rpartition(":")[0].strip("[]").removeprefix("::ffff:")
            for state, _, _, own_end, other_end, *_ in rows
            if state == "ESTAB" and own_end.rpartition(":")[2] not in listening
        }

    def _wait(self, condition: Callable[[], T | None], what: str) -> T:
        def watch() -> T | None:
            for name, node in self._job.nodes.items():
                assert node.returncode is None, f"{name} ended with status {node.returncode}"
            time.sleep(0.02)  # The workers need the cores.
            return condition()

        return wait_until(watch, what, timeout=120)
