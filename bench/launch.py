"""The time to start 8 workers that do nothing, and see them finish."""

import os
import select
import shutil
import subprocess
import tempfile
import time
from statistics import median

from bench.job import TIMEOUT, Launchers, environment
from bench.measure import against_target, print_row, print_title, speedup, take_turns

ROUNDS = 15


def _time_ms(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        # Input stays open: Hydra can die of SIGPIPE when it passes its end to a finished worker.
        with subprocess.Popen(command, env=environment(folder), stdin=subprocess.PIPE) as process:
            # Popen.wait would poll if given a timeout, and so round the time up.
            pidfd = os.pidfd_open(process.pid)
            select.select([pidfd], [], [], TIMEOUT)
            elapsed = time.perf_counter() - start
            os.close(pidfd)
            process.kill()
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return elapsed * 1e3


def run(launchers: Launchers) -> None:
    print_title("8 no-op workers on one node, started and finished", ROUNDS)
    flags = ["--standalone", "--nproc-per-node=8", "--no-python", "/bin/true"]
    commands = {name: [*launcher, *flags] for name, launcher in launchers.items()}
    if hydra := shutil.which("mpiexec.hydra"):
        commands["Hydra"] = [hydra, "-n", "8", "/bin/true"]
    times = take_turns(commands, _time_ms, ROUNDS)

    print_row("muster", times["muster"], "ms")
    if "torchrun" in times:
        remark = speedup(times["muster"], times["torchrun"], target=50)
        print_row("torchrun", times["torchrun"], "ms", remark)
    if hydra:
        ratio = median(times["muster"]) / median(times["Hydra"])
        target = against_target("at most 2", met=ratio <= 2)
        remark = f"muster takes {ratio:.2f} times as long; {target}"
        print_row("MPICH's Hydra", times["Hydra"], "ms", remark)
    else:
        print("  mpiexec.hydra is missing, so there is no comparison with it.")
