"""The memory of a launcher's own processes on one node, while a job runs.

It is the sum over the launcher and all its descendants but the workers, from the kernel's
smaps_rollup, half a second after all 8 workers of each node have reported. The target is held
against RSS, which counts a page that muster's two processes share twice. PSS splits a shared page,
here also between nodes and with whatever else on the machine maps it.
"""

import re
import time
from collections import defaultdict
from pathlib import Path

from bench.job import Launchers, and_insecure, running_job
from bench.measure import print_row, print_title, share
from bench.processes import own_processes

ROUNDS = 3
MOST = 0.1

# Lets the launchers finish what they do just after starting their workers.
_SETTLE_SECONDS = 0.5


def _megabytes(pids: list[int], field: str) -> float:
    text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(map(int, re.findall(rf"^{field}: +(\d+) kB", text, re.MULTILINE))) * 1024 / 1e6


def _compare(launchers: Launchers, title: str, roles: list[str]) -> None:
    print_title(title, ROUNDS)
    samples: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for name, launcher in launchers.items():
            with running_job(launcher, len(roles), 8) as job:
                workers = job.wait_for_workers()
                time.sleep(_SETTLE_SECONDS)
                for role, node in zip(roles, job.nodes, strict=True):
                    pids = own_processes(node.pid, workers)
                    for field in ("Rss", "Pss"):
                        samples[role, field][name].append(_megabytes(pids, field))
    for (role, field), by_name in samples.items():
        print(f" {field.upper()}{role}")
        theirs = by_name.pop("torchrun", None)
        if theirs:
            print_row("torchrun", theirs, "MB")
        for name, ours in by_name.items():
            most = MOST if field == "Rss" else None
            print_row(name, ours, "MB", share(ours, theirs, most=most) if theirs else "")


def run(launchers: Launchers) -> None:
    _compare(launchers, "Memory of all the launcher's processes, one node of 8 workers", [""])
    roles = [" of the rendezvous's host", " of the other node"]
    _compare(and_insecure(launchers), "The same for each of two nodes of 8", roles)
