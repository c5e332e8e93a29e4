"""Decides what to import next."""

from __future__ import annotations

import sys

from _muster_warm.auto import modules
from _muster_warm.auto.sources import Opening, Sources
from _muster_warm.auto.step import LEARNT, NAMED, OPENING, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _muster_warm.auto.reports import Context


class Plan:
    """Holds until one of `sources` changes. sys.path must be the script's."""

    def __init__(self, command: list[str], named: list[str]) -> None:
        self.sources = Sources()
        self.wanted: set[str] = set()  # the modules that all workers are known to import
        self.unfit: set[str] = set()  # those that only a worker may import
        opening = Opening(self.sources, command)
        self._steps = opening.steps
        for name in named:
            self._steps.append(Step(name, NAMED))
            self._steps[-1].assignments = opening.assignments
        self._postponed: dict[str, str] = {}  # for a step, the module that is not wanted yet
        self._is_own: dict[str, bool] = {}  # for top-level modules

    def next_steps(self) -> list[Step]:
        waiting = {name for name, lacks in self._postponed.items() if lacks not in self.wanted}
        return [
            step
            for step in self._steps
            if step.kind != LEARNT or waiting.isdisjoint(modules.lineage(step.name))
        ]

    def learn(self, name: str, contexts: list[Context]) -> None:
        """Takes a module that all workers import, and the state of each at that time."""
        if name in self.wanted:
            return
        self.wanted.add(name)
        step = Step(name, LEARNT)
        step.folders = {folder for _, folders, _ in contexts for folder in folders}
        step.may_have_seeded = any(seeded for _, _, seeded in contexts)
        if self._reads_own(name, step.folders):
            return
        step.unknown = set(self.sources.conditionals)
        for variable in {variable for changes, _, _ in contexts for variable in changes}:
            values = {(variable, changes.get(variable)) for changes, _, _ in contexts}
            if len(values) == 1 and values <= self.sources.constants:
                step.assignments.append((*values.pop(), False))
            else:
                step.unknown.add(variable)
        self._steps.append(step)

    def finish(self, steps: list[Step]) -> None:
        done = set(steps)
        self._steps = [step for step in self._steps if step not in done]

    def postpone(self, step: Step, unwanted: str) -> None:
        """The workers may still be on their way to that module."""
        self._postponed[step.name] = unwanted

    def leave_out(self, step: Step, unfit: list[str], begun: list[tuple[str, set[bytes]]]) -> None:
        """`begun` has what the step imported on its way, with the variables that it had set."""
        self.unfit.update(unfit)
        at = self._steps.index(step)
        later = self._steps[at + 1 :]
        if step.kind == OPENING:  # The rest comes after code that the template has not run.
            later = [each for each in later if each.kind != OPENING]
        parts = []
        if step.kind != LEARNT:
            for name, changed in begun:
                if name == step.name and not step.parts:
                    continue
                self.wanted.add(name)
                parts.append(Step(name, LEARNT))
                parts[-1].assignments, parts[-1].unknown = step.assignments, changed
        self._steps[at:] = parts + later

    def _reads_own(self, name: str, folders: set[str]) -> bool:
        """Adds the module to `sources`, if it is the user's own."""
        top = name.partition(".")[0]
        before = sys.path[:]
        sys.path[:0] = folders
        try:
            if top not in self._is_own:
                spec = modules.locate(top)
                self._is_own[top] = spec is not None and not modules.is_installed(spec)
            if self._is_own[top] and (spec := modules.locate(name)):
                self.sources.note(spec.origin)
        finally:
            sys.path[:] = before
        return self._is_own[top]
