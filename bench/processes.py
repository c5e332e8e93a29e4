"""Starting launchers, and reading what their processes use."""

import os
import select
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import IO

from bench.job import TIMEOUT, environment


def seconds_to_finish(commands: list[list[str]], folder: str, stdout: IO[bytes]) -> float:
    """From starting the first of `commands` until all have ended, which they must do well."""
    variables = environment(folder)
    processes: list[subprocess.Popen[bytes]] = []
    with open(f"{folder}/stderr", "ab") as stderr:
        try:
            start = time.perf_counter()
            # Stdin stays open: Hydra can die of SIGPIPE when it forwards the EOF to a finished
            # worker.
            processes.extend(
                subprocess.Popen(
                    command, env=variables, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
                )
                for command in commands
            )
            for process in processes:
                # Popen.wait would poll if given a timeout, and so round the time up.
                pidfd = os.pidfd_open(process.pid)
                select.select([pidfd], [], [], max(0, start + TIMEOUT - time.perf_counter()))
                os.close(pidfd)
            elapsed = time.perf_counter() - start
        finally:
            for process in processes:
                with process:
                    process.kill()
    for process in processes:
        if process.returncode != 0:
            print(Path(stderr.name).read_text(errors="replace"))
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return elapsed


def own_processes(pid: int, workers: Collection[int]) -> list[int]:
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


def cpu_seconds(pids: list[int]) -> float:
    """User and system time of all their threads, ended ones too, by the scheduler's clock."""
    # Python lacks clock_getcpuclockid(3); this is how Linux numbers those clocks.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
