"""The time from a worker's death until all new workers run, on 4 nodes of 2.

Each sample is the first restart of a new job, since repeated quick ones back off.

torchrun does not pass a failure on: its other nodes restart when their own workers fail, or when
they see the failed node waiting to join. So there are two cases. In one, a single worker dies and
its peers notice nothing. In the other all die at once, as if a collective had told them instantly.
"""

import contextlib
import functools
import os
import random
import signal
import time

from bench.job import Launchers, running_job
from bench.measure import print_row, print_title, speedup, take_turns

ROUNDS = 5


def _time_ms(launcher: list[str], victims: slice) -> float:
    with running_job(launcher, 4, 2, "--max-restarts=1") as job:
        # Opened first, since the launcher may stop and reap a victim before its turn comes.
        pidfds = [os.pidfd_open(pid) for pid in job.wait_for_workers()[victims]]
        # A random delay, so that the death falls anywhere in a launcher's polling cycle.
        time.sleep(random.uniform(0.5, 1.5))
        start = time.perf_counter()
        for pidfd in pidfds:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            os.close(pidfd)
        job.wait_for_workers()
        return (time.perf_counter() - start) * 1e3


def run(launchers: Launchers) -> None:
    cases = {"one worker's death": slice(-1, None), "the death of all workers": slice(None)}
    for case, victims in cases.items():
        print_title(f"From {case} to all new workers running, 4 nodes of 2", ROUNDS)
        times = take_turns(launchers, functools.partial(_time_ms, victims=victims), ROUNDS)
        print_row("muster", times["muster"], "ms")
        if "torchrun" in times:
            remark = speedup(times["muster"], times["torchrun"], target=50)
            print_row("torchrun", times["torchrun"], "ms", remark)
