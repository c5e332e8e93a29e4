"""The CPU that a launcher uses while its workers run and say nothing.

It is the user and system time of every thread of the launcher and of all its descendants but the
workers, from the kernel's CPU clocks, over the time that passed. Each node has 8 workers and
default settings. A sample spans two heartbeats. The jobs hardly run, so all are measured at once.
"""

import contextlib
import time
from statistics import median

from bench.job import Launchers, and_insecure, running_job
from bench.measure import against_target, print_row, print_title
from bench.processes import cpu_seconds, own_processes

ROUNDS = 3
SAMPLE_SECONDS = 10
MOST_PERCENT = 0.1

_SETTLE_SECONDS = 1
_ROLES = {1: ["one node"], 2: ["the rendezvous's host, of two nodes", "the other node"]}


def _percentages(processes: list[list[int]]) -> list[float]:
    start, before = time.monotonic(), [cpu_seconds(pids) for pids in processes]
    time.sleep(SAMPLE_SECONDS)
    used = [cpu_seconds(pids) - old for pids, old in zip(processes, before, strict=True)]
    elapsed = time.monotonic() - start
    return [100 * seconds / elapsed for seconds in used]


def run(launchers: Launchers) -> None:
    print_title(f"CPU of a quiet job's launcher, in % of a core for {SAMPLE_SECONDS} s", ROUNDS)
    processes: dict[tuple[str, str], list[int]] = {}
    with contextlib.ExitStack() as stack:
        for nodes, contenders in {1: launchers, 2: and_insecure(launchers)}.items():
            for name, launcher in contenders.items():
                job = stack.enter_context(running_job(launcher, nodes, 8))
                workers = job.wait_for_workers()
                for role, node in zip(_ROLES[nodes], job.nodes, strict=True):
                    processes[role, name] = own_processes(node.pid, workers)
        time.sleep(_SETTLE_SECONDS)
        rounds = [_percentages(list(processes.values())) for _ in range(ROUNDS)]

    samples = dict(zip(processes, map(list, zip(*rounds, strict=True)), strict=True))
    for role in (*_ROLES[1], *_ROLES[2]):
        print(f" {role}")
        for (its_role, name), values in samples.items():
            if its_role == role:
                remark = against_target(f"under {MOST_PERCENT}", met=median(values) < MOST_PERCENT)
                print_row(name, values, "%", "" if name == "torchrun" else remark)
