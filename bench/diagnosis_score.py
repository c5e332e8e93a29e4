"""Compares whom muster named, in a job's events, with what the job's journal says was done."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import diagnosis_plan as plan
from bench.diagnosis_plan import Episode

# Ranks as "2", and hosts as "n2".
Names = frozenset[str]


def names(ranks_or_hosts: Iterable[object]) -> Names:
    return frozenset(map(str, ranks_or_hosts))


@dataclass(frozen=True)
class Statement:
    event: str
    time: float
    named: Names
    text: str


@dataclass(frozen=True)
class Truth:
    answers: list[Names]  # each is right
    involved: Names  # all others are innocent

    @staticmethod
    def of(episode: Episode, host: str) -> "Truth":
        if episode.link:
            ranks = names(int(end[1:]) - 1 for end in episode.link)
            return Truth([names(episode.link)], names(episode.link) | ranks)
        if episode.fault == "gpu":
            return Truth([names([host])], names([host, episode.rank]))
        answers = [names([episode.rank])]
        if episode.detail == "pair":
            # Of two ranks that differ, neither is in the majority.
            answers.append(names([episode.rank, episode.rank ^ 1]))
        return Truth(answers, answers[0])

    def blames_only_innocents(self, named: Names) -> bool:
        return bool(named) and not named & self.involved


@dataclass(frozen=True)
class Outcome:
    episode: Episode
    false_alarms: list[Statement]
    truth: Truth
    fault_time: float
    statements: list[Statement]

    @property
    def namings(self) -> list[Statement]:
        return [statement for statement in self.statements if statement.named]

    @property
    def is_right(self) -> bool:
        """A right verdict does not make up for a wrong warning, nor the reverse."""
        return any(each.named in self.truth.answers for each in self.statements) and all(
            each.named in self.truth.answers
            # Hardware is examined for a verdict, so a warning can only name the ranks on it.
            or (each.event != "verdict" and each.named <= self.truth.involved)
            for each in self.statements
        )

    @property
    def blames_innocent(self) -> bool:
        return any(self.truth.blames_only_innocents(each.named) for each in self.namings)

    @property
    def seconds(self) -> float:
        first = next(each for each in self.statements if each.named in self.truth.answers)
        return first.time - self.fault_time


def _named_by_diagnosis(diagnosis: Any) -> Names:
    ends = [link[end] for link in diagnosis["links"] for end in ("host", "other_host")]
    return names(filter(None, ends)) or names(diagnosis["culprits"]["ranks"])


def _named_by_verdict(verdict: Any) -> Names:
    if hosts := re.findall(r"^(n\d+): GPU", "\n".join(verdict["notes"]), re.MULTILINE):
        return names(hosts)
    if verdict["diagnosis"]:
        return _named_by_diagnosis(verdict["diagnosis"])
    if verdict["first_failure"]:
        return names([verdict["first_failure"]["rank"]])
    return names(re.findall(r"\bn\d+\b", verdict["detail"] or ""))  # a lost node


def _statement(event: Any) -> Statement | None:
    kind = event["event"]
    if kind == "verdict":
        named = _named_by_verdict(event["verdict"])
        text = " / ".join(event["verdict"]["text"].splitlines()[:2])
    elif kind == "ranks_waiting" and event["wait"]:
        named, text = _named_by_diagnosis(event["wait"]), event["wait"]["text"]
    elif kind == "ranks_slow" and event["slow"]:
        named, text = names(event["slow"]["ranks"]), f"slow: {event['slow']}"
    else:
        return None
    return Statement(kind, plan.time_of(event), named, text)


def outcomes(episodes: list[Episode], folder: Path) -> list[Outcome]:
    """Of the episodes that reached their fault."""
    journal = {(e["what"], e["episode"]): e for e in plan.read_lines(folder / "journal")}
    statements = list(filter(None, map(_statement, plan.read_lines(folder / "n1.events"))))
    found = []
    began = 0.0
    for episode in episodes:
        if not (fault := journal.get(("fault", episode.number))):
            break
        before = [each for each in statements if began < each.time <= fault["time"]]
        after = [each for each in statements if each.time > fault["time"]]
        began = next((each.time for each in after if each.event == "verdict"), math.inf)
        given_up = journal.get(("given up", episode.number), {"time": math.inf})
        found.append(
            Outcome(
                episode,
                # A wait for a rank that evaluates or saves is true, and ends nothing.
                [each for each in before if each.event != "ranks_waiting"],
                Truth.of(episode, fault["host"]),
                fault["time"],
                [each for each in after if each.time <= min(began, given_up["time"])],
            )
        )
    return found
