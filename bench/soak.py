"""Restarts a job of two nodes many times, and fails if muster's processes or files grow.

The first sample follows a fifth of the restarts, when the lists of earlier verdicts are full.
"""

import argparse
import os
import re
import signal
import sys
import time
from pathlib import Path

from bench.job import Job, running_job
from bench.processes import own_processes

MEMORY = "private memory, kB"
MOST_MEMORY_GROWTH = 1.05

# Lets the launchers finish what they do just after starting their workers.
_SETTLE_SECONDS = 0.5


def _sample(job: Job, workers: list[int]) -> dict[str, int]:
    time.sleep(_SETTLE_SECONDS)
    pids = [pid for node in job.nodes for pid in own_processes(node.pid, workers)]
    processes = [Path(f"/proc/{pid}") for pid in pids]
    status = "".join((process / "status").read_text() for process in processes)
    (temporary,) = re.findall("\0TMPDIR=([^\0]*)", (processes[0] / "environ").read_text())
    return {
        MEMORY: sum(map(int, re.findall(r"^RssAnon:\s+(\d+)", status, re.MULTILINE))),
        "processes": len(pids),
        "threads": sum(len(os.listdir(process / "task")) for process in processes),
        "descriptors": sum(len(os.listdir(process / "fd")) for process in processes),
        "temporary files": len(list(Path(temporary).rglob("*"))),
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("restarts", nargs="?", type=int, default=5000)
    restarts = parser.parse_args().restarts
    if restarts < 1000:
        parser.error("give at least 1000 restarts, or growth cannot be told from warming up")
    muster = [str(Path("bazel-bin/prefix/bin/muster").absolute()), "run"]
    flags = [f"--max-restarts={restarts}", "--max-restart-delay=0"]
    samples = []
    with running_job(muster, 2, 2, *flags) as job:
        workers = job.wait_for_workers()
        for restart in range(1, restarts + 1):
            os.kill(workers[restart % len(workers)], signal.SIGKILL)
            workers = job.wait_for_workers()
            if restart in (restarts // 5, restarts):
                samples.append(_sample(job, workers))

    first, last = samples
    print(f"Both nodes together, after {restarts // 5} and after {restarts} restarts; loopback")
    grown = [
        name
        for name in first
        if last[name] > first[name] * (MOST_MEMORY_GROWTH if name == MEMORY else 1)
    ]
    for name in first:
        print(f"  {name:<20}{first[name]:>8}{last[name]:>8}{'  GREW' * (name in grown)}")
    return 1 if grown else 0


if __name__ == "__main__":
    sys.exit(main())
