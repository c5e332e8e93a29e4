"""How often and how soon muster names the guilty rank, link or host, and what that costs.

Real PyTorch jobs on Gloo run side by side, each in namespaces of its own. Each generation is an
episode: a healthy stretch, then a fault. A fault is named right if muster names exactly the
culprit, and no warning or verdict says otherwise. Before the fault, a verdict or a slow mark is a
false alarm.

BENCH_EPISODES=3,17 plays only those episodes. BENCH_LOGS names a folder that keeps all records.
"""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from bench import diagnosis_cost, diagnosis_peers
from bench import diagnosis_plan as plan
from bench.diagnosis_job import ROOT, play
from bench.diagnosis_plan import Episode
from bench.diagnosis_score import Outcome, outcomes
from bench.job import Launchers
from bench.measure import against_target

LEAST_RIGHT = 0.95
MOST_COMPARISON_SECONDS = 1

COMPARE_RANKS = ROOT / "bazel-bin/bench/compare_ranks/compare_ranks"


def _play_all(launchers: Launchers, jobs: list[list[Episode]], folder: Path) -> list[Outcome]:
    def play_one(episodes: list[Episode]) -> list[Outcome]:
        records = folder / f"muster{episodes[0].number}"
        play(launchers, "muster", episodes, records)
        return outcomes(episodes, records)

    with ThreadPoolExecutor(len(jobs)) as pool:
        return [outcome for job in pool.map(play_one, jobs) for outcome in job]


def _print_fault_row(label: str, group: list[Outcome]) -> None:
    if not group:
        return
    times = [outcome.seconds for outcome in group if outcome.is_right]
    innocents = sum(outcome.blames_innocent for outcome in group)
    spread = f"{median(times):>10.1f}{max(times):>9.1f}" if times else f"{'-':>10}{'-':>9}"
    print(f"  {label:<28}{len(group):>6}{len(times) / len(group):>8.0%}{innocents:>16}{spread}")


def _print_faults(played: list[Outcome], planned: int) -> None:
    flags = f"--hang-timeout {plan.HANG_TIMEOUT} --wait-warning {plan.WAIT_WARNING}"
    print(f"\nFaults named, with {flags} and steps of {plan.STEP_SECONDS} s (seed {plan.SEED})")
    print(f"  {'fault':<28} count   right  innocent alone  median s  worst s")
    for kind, label in plan.FAULTS.items():
        _print_fault_row(label, [each for each in played if each.episode.fault == kind])
    for layout in plan.LAYOUTS:
        _print_fault_row(f"all in {layout}", [e for e in played if e.episode.layout == layout])
    _print_fault_row("all", played)
    if len(played) < planned:
        print(f"  {planned - len(played)} faults were NOT PLAYED, and count as misses")
    right = sum(outcome.is_right for outcome in played)
    verdict = against_target(f"{LEAST_RIGHT:.0%}", met=right >= LEAST_RIGHT * planned)
    print(f"  {right} of {planned} right; {verdict}")
    innocents = sum(outcome.blames_innocent for outcome in played)
    print(f"  {innocents} with an innocent named alone; {against_target('0', met=not innocents)}")


def _print_stretches(played: list[Outcome]) -> None:
    print(f"\nHealthy stretches of {plan.STRETCH_STEPS} steps; pauses take {plan.PAUSE_SECONDS} s")
    print(f"  {'stretch':<28} count  false alarms")
    for kind, label in plan.STRETCHES.items():
        alarms = [len(each.false_alarms) for each in played if each.episode.stretch == kind]
        print(f"  {label:<28}{len(alarms):>6}{sum(alarms):>14}")
    total = sum(len(outcome.false_alarms) for outcome in played)
    print(f"  {total} false alarms in {len(played)}; {against_target('0', met=not total)}")


def _print_misses(played: list[Outcome]) -> None:
    for outcome in played:
        episode = outcome.episode
        where = f"episode {episode.number}, {episode.layout}, {episode.ranks} ranks"
        for alarm in outcome.false_alarms:
            print(f"False alarm in {where}: {episode.stretch} (rank {episode.busy_rank})")
            print(f"  {alarm.text}")
        if not outcome.is_right:
            culprit = episode.detail if episode.link else f"rank {episode.rank} {episode.detail}"
            print(f"Miss in {where}: {plan.FAULTS[episode.fault]} ({culprit.strip()})")
            for statement in outcome.statements:
                print(f"  after {statement.time - outcome.fault_time:.1f} s: {statement.text}")


def _time_comparison() -> None:
    print("\nThe master's comparison of generated ranks (1 round)")
    for line in subprocess.check_output([COMPARE_RANKS], text=True).splitlines():
        result = json.loads(line)
        met = result["right"] and result["seconds"] < MOST_COMPARISON_SECONDS
        label = f"{result['fault']}, {result['ranks']:,} ranks"
        print(
            f"  {label:<26}{result['seconds']:>8.3f} s  {'right' if result['right'] else 'WRONG'}; "
            + against_target(f"right in under {MOST_COMPARISON_SECONDS} s", met=met),
            flush=True,
        )


def _chosen_jobs() -> list[list[Episode]]:
    if not (chosen := os.environ.get("BENCH_EPISODES")):
        return plan.jobs()
    episodes = [episode for job in plan.jobs() for episode in job]
    return [[episodes[int(number)]] for number in chosen.split(",")]


def run(launchers: Launchers) -> None:
    if "torchrun" not in launchers:
        print("\nWithout PyTorch, diagnosis is not measured.")
        return
    jobs = _chosen_jobs()
    with tempfile.TemporaryDirectory() as scratch:
        logs = os.environ.get("BENCH_LOGS")
        folder = Path(tempfile.mkdtemp(dir=logs) if logs else scratch).absolute()
        played = _play_all(launchers, jobs, folder)
        _print_faults(played, sum(map(len, jobs)))
        _print_stretches(played)
        print()
        _print_misses(played)
        if "BENCH_EPISODES" in os.environ:
            return
        diagnosis_peers.compare(launchers, played, folder)
    _time_comparison()
    diagnosis_cost.run(launchers)
