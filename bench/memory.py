"""The memory of a launcher's own processes on one node, while a job runs."""

import re
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench.job import Launchers, running_job
from bench.measure import against_target, print_row, print_title

ROUNDS = 3
TARGET_MB = 25

# Lets the launchers finish what they do just after starting their workers.
_SETTLE_SECONDS = 0.5


def _own_processes(pid: int, workers: list[int]) -> list[int]:
    """`pid` and its descendants, but for the workers."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
        except OSError:
            continue  # It has ended.
        children[parent].append(int(stat.parent.name))
    found = [pid]
    for member in found:
        found += [child for child in children[member] if child not in workers]
    return found


def _megabytes(pids: list[int], field: str) -> float:
    text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(map(int, re.findall(rf"^{field}: +(\d+) kB", text, re.MULTILINE))) * 1024 / 1e6


def _compare(launchers: Launchers, title: str, roles: list[str]) -> None:
    print_title(title, ROUNDS)
    samples = defaultdict(list)
    for _ in range(ROUNDS):
        for name, launcher in launchers.items():
            with running_job(launcher, len(roles), 8) as job:
                workers = job.wait_for_workers()
                time.sleep(_SETTLE_SECONDS)
                for role, node in zip(roles, job.nodes, strict=True):
                    pids = _own_processes(node.pid, workers)
                    for field in ("Rss", "Pss"):
                        samples[name, role, field].append(_megabytes(pids, field))
    for (name, role, field), values in samples.items():
        if name == "muster":
            remark = against_target(f"under {TARGET_MB} MB", met=median(values) < TARGET_MB)
        else:
            remark = f"{median(values) / median(samples['muster', role, field]):.0f} times muster's"
        print_row(f"{name}{role}, {field.upper()}", values, "MB", remark)


def run(launchers: Launchers) -> None:
    _compare(launchers, "Memory of all the launcher's processes, one node of 8 workers", [""])
    _compare(launchers, "The same for each of two nodes of 8", [", host", ", other"])
    print("  RSS counts a shared page in every process. PSS splits it, here also between nodes.")
