"""Goodput of a PyTorch job whose workers are killed: muster.steps beside other ways to resume.

The job has two nodes of one worker, on Gloo. A step does a small real all-reduce, changes a number
in every 64 KiB of the state, and then waits until 0.2 s after its own start, as a process does
whose GPU is busy. So a pause between steps is never hidden, while work in the background has the
processors almost to itself. Both ranks hold the same state, half in a model and half in its
optimizer. Those numbers are checked after each resume, and all of the state at the end.

Goodput is the time that a run with no faults and no saving takes to a step, over the time with
them. Time counts from the first step. Each contender gets the same SIGKILLs at the same times, and
runs up to its first new step after KILLS periods. A kill that is due during a restart waits for
the restart. Where a kill falls between two saves is chance, so few kills give a rough figure.

DLRover and torchft run if the virtual environment in $BENCH_PEERS has them, or else PyTorch's:

    pip install 'dlrover[k8s]' torchft 'opentelemetry-sdk==1.39.*'

The other targets of snapshots are in goodput_snapshots.py.
"""

import os
import random
import signal
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import goodput_contenders as contenders
from bench.goodput_job import SIZES, Setup, TrainingJob, training_job
from bench.job import Launchers
from bench.measure import against_target

SEED = 1
KILLS = 3
PERIOD_SECONDS = 30
BASELINE_STEPS = 40

LEAST_GOODPUT = 0.95
MOST_OF_TORCHRUNS_LOSS = 0.25


@dataclass(frozen=True)
class Kill:
    seconds: float
    node: int


def _schedule() -> list[Kill]:
    """One kill in the first half of each period, so that the last is overcome within the run."""
    chance = random.Random(SEED)
    return [
        Kill((period + chance.uniform(1 / 6, 1 / 2)) * PERIOD_SECONDS, chance.randrange(2))
        for period in range(KILLS)
    ]


def undisturbed_step_seconds(setup: Setup, size: int) -> float:
    """The median over stretches of steps, so that a hiccup in this short run flatters nobody."""
    with training_job(setup, size) as job:
        contenders.start_without_saving(job)
        job.await_steps(BASELINE_STEPS)
        job.finish()
    times = [step.time for step in job.steps if step.rank == 0]
    stretch = BASELINE_STEPS // 4
    return median(end - start for start, end in zip(times, times[stretch:], strict=False)) / stretch


def _kill_and_await_restart(job: TrainingJob, node: int) -> float:
    """Returns the seconds until both nodes train again."""
    victim = next(step.pid for step in reversed(job.steps) if step.node == node)
    killed_at = job.signal([victim], signal.SIGKILL)
    back = job.next_step(lambda step: step.node == node and step.pid != victim)
    job.await_steps(2)
    return back.time - killed_at


def _measure(job: TrainingJob, step_seconds: float) -> tuple[float, str]:
    """The goodput, and what it is made of."""
    first = job.next_step()
    job.await_steps(2)
    restarts = []
    for kill in _schedule():
        job.run_until(first.time + kill.seconds)
        restarts.append(_kill_and_await_restart(job, kill.node))
    job.run_until(first.time + KILLS * PERIOD_SECONDS)
    furthest = max(step.number for step in job.steps)
    last = job.next_step(lambda step: step.number > furthest)
    job.finish()
    details = [
        f"restarts of {min(restarts):.2f} to {max(restarts):.2f} s",
        f"{job.repeated_steps()} steps repeated",
        *(report["text"] for report in job.reports("remark")),
    ]
    goodput = (last.batches - first.batches) * step_seconds / (last.time - first.time)
    return goodput, "; ".join(details)


def _compare(setup: Setup, label: str, size: int) -> None:
    times = ", ".join(f"{kill.seconds:.0f}" for kill in _schedule())
    print(f"\nGoodput with {label} of state, and a worker killed at {times} s (1 round)")
    step_seconds = undisturbed_step_seconds(setup, size)
    print(f"  {'no faults, no saving':<26}{step_seconds * 1e3:>8.1f} ms a step", flush=True)
    goodputs = {}
    for name, contender in contenders.ALL.items():
        if contender.needs and not setup.peers_have(contender.needs):
            print(f"  {name:<26}skipped: {contender.needs} is not installed in {setup.peers}")
            continue
        with training_job(setup, size) as job:
            contender.start(job, PERIOD_SECONDS)
            goodputs[name], details = _measure(job, step_seconds)
        print(f"  {name:<26}{goodputs[name] * 100:>8.1f} %  {details}", flush=True)

    ours = goodputs["muster"]
    verdict = against_target(f"{LEAST_GOODPUT:.0%}", met=ours >= LEAST_GOODPUT)
    print(f"  muster keeps {ours:.1%}; {verdict}")
    best = max(contenders.TORCHRUN, key=goodputs.__getitem__)
    share = (1 - ours) / (1 - goodputs[best])
    met = share <= MOST_OF_TORCHRUNS_LOSS
    verdict = against_target(f"at most {MOST_OF_TORCHRUNS_LOSS}", met=met)
    print(f"  its loss is {share:.2f} times that of {best}; {verdict}", flush=True)


def run(launchers: Launchers) -> None:
    if "torchrun" not in launchers:
        print("\nWithout PyTorch, goodput is not measured.")
        return
    peers = os.environ.get("BENCH_PEERS")
    setup = Setup.of(launchers, Path(peers).absolute() if peers else None)
    for label, size in SIZES.items():
        _compare(setup, label, size)
