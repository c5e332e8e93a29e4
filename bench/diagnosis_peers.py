"""Whom torchrun's report and torchfrtrace name, for one fault of each kind.

The script helps them. It has `record`, and a timeout of 10 s. A thread dumps the flight recorder
four times a second, and so does a rank that fails, so even a frozen or aborted rank has a dump.
It also adds the list of groups, which the dumps of Gloo lack.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import diagnosis_plan as plan
from bench.diagnosis_job import play, torch_program
from bench.diagnosis_score import Names, Outcome, Truth, names
from bench.job import TIMEOUT, Launchers

_JOBS_AT_ONCE = 3


def _root_causes(folder: Path) -> Names:
    """Each host's torchrun has a report of its own."""
    text = "".join(log.read_text(errors="replace") for log in folder.glob("n?.log"))
    return names(re.findall(r"^Root Cause.*?^ +rank +: (\d+)", text, re.MULTILINE | re.DOTALL))


def _traced(launchers: Launchers, folder: Path) -> Names | None:
    """The ranks of its first finding, since later ones follow from that. None if it fails."""
    result = subprocess.run(
        [torch_program(launchers, "torchfrtrace"), "--prefix=rank_", str(folder / "dumps")],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    (folder / "torchfrtrace.log").write_text(result.stdout)
    for line in result.stdout.splitlines():
        if missing := re.search(r"missing ranks: (.*)", line):
            return names(re.findall(r"\d+", missing[1]))
        if culprits := re.findall(r"Culprit rank (\d+)", line):
            return names(culprits)
    return None if result.returncode else names([])


def _cell(named: Names | None, truth: Truth) -> str:
    if not named:
        return "fails" if named is None else "nobody"
    mark = " innocent" if truth.blames_only_innocents(named) else " inexact"
    return ",".join(sorted(named)) + (" right" if named in truth.answers else mark)


def _row(launchers: Launchers, ours: Outcome, folder: Path) -> list[str]:
    play(launchers, "torchrun", [ours.episode], folder)
    cells = [
        f"{plan.FAULTS[ours.episode.fault]} ({ours.episode.layout})",
        ",".join(sorted(ours.truth.answers[0])),
        _cell(ours.namings[-1].named if ours.namings else names([]), ours.truth),
    ]
    if not plan.read_lines(folder / "journal") or not any((folder / "dumps").iterdir()):
        return [*cells, "not played", "not played"]
    theirs = _root_causes(folder), _traced(launchers, folder)
    return [*cells, *(_cell(named, ours.truth) for named in theirs)]


def compare(launchers: Launchers, outcomes: list[Outcome], folder: Path) -> None:
    first_of_kind = {outcome.episode.fault: outcome for outcome in reversed(outcomes)}
    subset = [first_of_kind[kind] for kind in (*plan.RANK_FAULTS, "link") if kind in first_of_kind]
    line = "  {:<38}{:<9}{:<18}{:<18}{}"
    print("\nWhom each tool names, for the first fault of a kind")
    print(line.format("fault", "culprit", "muster", "torchrun", "torchfrtrace"), flush=True)
    with ThreadPoolExecutor(_JOBS_AT_ONCE) as pool:
        for cells in pool.map(
            lambda ours: _row(launchers, ours, folder / f"torchrun{ours.episode.number}"), subset
        ):
            print(line.format(*cells), flush=True)
