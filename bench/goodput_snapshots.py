"""What muster.steps costs without faults, at orderly stops, and when a node is lost.

The job and its steps are those of goodput.py.

- No faults: the time from the first step to the last, beside a loop that saves nothing. That
  includes the first snapshots, which touch new memory, and the first checkpoint.
- The pause: the time between two steps that have a snapshot between them, once its memory has been
  used before. The same processes copy the same state into touched memory, also both at once. A
  sample is the slower rank's.
- Stops: a node gets SIGTERM, another joins and is drained, a third joins, and then all get SIGTERM
  and the job is started again.
- A lost node: all its processes are frozen, so that it falls silent as in a power cut. The folder
  has been emptied before. The time is from muster's "lost" line to the next step's all-reduce.
"""

import shutil
import signal
import socket
from collections import defaultdict
from statistics import median

from bench.goodput import undisturbed_step_seconds
from bench.goodput_contenders import add_muster_node, start_muster
from bench.goodput_job import SIZES, Setup, TrainingJob, training_job
from bench.job import TIMEOUT, Launchers
from bench.measure import against_target, print_row, print_title, share
from bench.processes import own_processes

QUIET_STEPS = 250
PAUSE_EVERY = 8
PAUSE_WARM_UP = 4
PAUSE_ROUNDS = 5
STEPS_BETWEEN_STOPS = 5
LOSSES = 3

MOST_SLOWDOWN = 0.02
MOST_OF_A_COPY = {"1 GB": 1.5}
MOST_SECONDS_AFTER_LOSS = 1

# The time until a loss is known is not measured, so the lease is short.
_SHORT_LEASE = "keep_alive_interval=0.5,keep_alive_max_attempt=4"


def no_faults(setup: Setup, label: str, size: int) -> None:
    print(f"\nNo faults, with {label} of state, for {QUIET_STEPS} steps (1 round)")
    baseline = undisturbed_step_seconds(setup, size)
    with training_job(setup, size) as job:
        start_muster(job)
        first = job.next_step()
        middle = job.next_step(lambda step: step.number >= QUIET_STEPS // 2)
        last = job.next_step(lambda step: step.number >= QUIET_STEPS)
        job.finish()
    whole, late = ((last.time - s.time) / (last.number - s.number) for s in (first, middle))
    slowdown = whole / baseline - 1
    verdict = against_target(f"at most {MOST_SLOWDOWN:.0%}", met=slowdown <= MOST_SLOWDOWN)
    for name, seconds, remark in (
        ("no saving", baseline, ""),
        ("muster.steps", whole, f", {slowdown:.1%} slower; {verdict}"),
        ("its second half", late, f", {late / baseline - 1:.1%} slower"),
    ):
        print(f"  {name:<26}{seconds * 1e3:>8.1f} ms a step{remark}", flush=True)


def pause(setup: Setup, label: str, size: int) -> None:
    print_title(f"The pause for a snapshot of {label}", PAUSE_ROUNDS)
    with training_job(setup, size) as job:
        start_muster(job, f"--time-pauses-every={PAUSE_EVERY}")
        job.await_steps(PAUSE_EVERY * (PAUSE_WARM_UP + PAUSE_ROUNDS))
        job.finish()
    rounds = defaultdict(list)
    for report in job.reports("pause"):
        rounds[report["number"]].append(report)
    steady = list(rounds.values())[PAUSE_WARM_UP:][:PAUSE_ROUNDS]
    pauses, copies = (
        [max(report[key] for report in ranks) * 1e3 for ranks in steady]
        for key in ("pause", "copy")
    )
    print_row("muster.steps", pauses, "ms")
    print_row("a plain copy", copies, "ms", share(pauses, copies, most=MOST_OF_A_COPY.get(label)))


def stops(setup: Setup, label: str, size: int) -> None:
    print(f"\nOrderly stops, with {label} of state (1 round)")
    nodes, conf = "1:2", "last_call_timeout=0.1"
    with training_job(setup, size) as job:

        def train_on(event: str, ranks: int) -> None:
            before = job.repeated_steps()
            seen = len(job.steps) - 1
            job.await_steps(STEPS_BETWEEN_STOPS, ranks)
            gap = job.longest_gap(seen)
            repeated = job.repeated_steps() - before
            print(f"  {event:<26}{repeated:>8} steps repeated, {gap:.2f} s between two", flush=True)

        start_muster(job, nodes=nodes, conf=conf)
        job.await_steps(STEPS_BETWEEN_STOPS)
        job.nodes[-1].terminate()
        train_on("a node is pre-empted", 1)
        add_muster_node(job, nodes=nodes, conf=conf)
        train_on("the job grows", 2)
        node = f"{socket.gethostname()}:{job.nodes[-1].pid}"
        job.start([setup.muster, "drain", f"--pid={job.nodes[0].pid}", node])
        train_on("a node is drained", 1)
        add_muster_node(job, nodes=nodes, conf=conf)
        train_on("the job grows", 2)
        for process in job.nodes:
            process.terminate()
        for process in job.nodes:
            process.wait(TIMEOUT)
        job.run_until(0)
        start_muster(job)
        train_on("all are pre-empted", 2)
        job.finish()
    repeated = job.repeated_steps()
    print(f"  {'in all':<26}{repeated:>8} steps repeated; {against_target('0', met=not repeated)}")


def _lose_node(job: TrainingJob) -> tuple[float, bool]:
    """The seconds until the job trains again, and whether all its state came from memory."""
    victim = job.nodes[-1]
    spare = len(job.nodes)
    add_muster_node(job, conf=_SHORT_LEASE)
    # It says so once it has preloaded.
    job.wait_until(lambda: any("is a spare" in text for _, text in job.messages(spare)), "a spare")
    job.await_steps(STEPS_BETWEEN_STOPS)
    for checkpoint in job.folder.glob("checkpoints/step-*"):
        shutil.rmtree(checkpoint)
    frozen_at = job.signal(own_processes(victim.pid, ()), signal.SIGSTOP)
    back = job.next_step(lambda step: step.node == spare)
    job.kill(victim)
    job.await_steps(2)
    said = [(at, text) for node in (0, spare) for at, text in job.messages(node) if at > frozen_at]
    lost_at = min(at for at, text in said if text.startswith("lost "))
    resumes = [text for _, text in said if text.startswith("resuming from")]
    return back.time - lost_at, bool(resumes) and all("in memory" in text for text in resumes)


def lost_node(setup: Setup, label: str, size: int) -> None:
    print_title(f"A node lost for good, with a spare and {label} of state", LOSSES)
    with training_job(setup, size) as job:
        start_muster(job, conf=_SHORT_LEASE)
        job.wait_until(lambda: any(job.folder.glob("checkpoints/step-*")), "a checkpoint")
        losses = [_lose_node(job) for _ in range(LOSSES)]
        job.finish()
    seconds = [seconds for seconds, _ in losses]
    met = median(seconds) <= MOST_SECONDS_AFTER_LOSS
    verdict = against_target(f"at most {MOST_SECONDS_AFTER_LOSS}", met=met)
    print_row("from lost to training", seconds, "s", verdict)
    print(f"  {'steps repeated in all':<26}{job.repeated_steps():>8}")
    in_memory = sum(from_memory for _, from_memory in losses)
    verdict = against_target("all", met=in_memory == LOSSES)
    print(f"  {'resumed without the disk':<26}{in_memory:>8} of {LOSSES}; {verdict}", flush=True)


def run(launchers: Launchers) -> None:
    if "torchrun" not in launchers:
        print("\nWithout PyTorch, snapshots are not measured.")
        return
    for measure in (no_faults, pause, stops, lost_node):
        for label, size in SIZES.items():
            measure(Setup.of(launchers), label, size)
