"""The template under `--preload auto`. It imports nothing itself, so it always answers at once."""

from __future__ import annotations

import select
import time

from _muster_warm import linux
from _muster_warm.auto.children import Child, keep_only
from _muster_warm.auto.plan import Plan
from _muster_warm.auto.reports import Reports
from _muster_warm.auto.step import NAMED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from _muster_warm.auto.step import Step
    from _muster_warm.wire import Wire

# Workers that have reported nothing for so many seconds are probably past an import.
_QUIET = 0.2
_TIME_TO_DIE = 0.05


class _OutdatedError(Exception):
    """The plan and its stages have to be made anew."""


class Coordinator:
    """Takes a stage that has imported nothing, its sealed fork, and a way to name this process."""

    def __init__(
        self, control: Wire, bare: Child, bare_sealed: Child, show_as: Callable[[bytes], None]
    ) -> None:
        self._control = control
        self._show_as = show_as
        self._bare = bare, bare_sealed
        self._stage, self._sealed = self._bare
        self._on_trial: list[Child] = []
        self._is_tidy = True
        self._is_ready = False
        self._reports = Reports()
        self._quiet_at = 0.0
        self._singly = 0  # how many steps are to have a trial each

    def run(self, command: list[str], named: list[str]) -> NoReturn:
        while True:
            self._plan = Plan(command, named)
            try:
                while steps := self._plan.next_steps():
                    self._try(steps)
                if not self._is_ready:
                    self._is_ready = True
                    self._control.send("idle")
                self._follow_workers()
            except _OutdatedError:
                self._stage, self._sealed = self._bare
                self._end_trial()

    def _follow_workers(self) -> NoReturn:
        while True:
            if (wait := self._quiet_at - time.monotonic()) > 0:
                self._attend(timeout=wait)
            elif steps := self._plan.next_steps():
                self._try(steps)
            else:
                self._show_as(b"muster-template")
                self._attend()

    def _try(self, steps: list[Step]) -> None:
        """Takes some of the steps off the plan, or finds out how to."""
        self._show_as(b"muster-learning")
        if self._singly:
            self._singly -= 1
            steps = steps[:1]
        plan = self._plan
        try:
            trial = self._stage.fork("try", [vars(step) for step in steps], plan.wanted, plan.unfit)
        except EOFError:
            if self._stage is self._bare[0]:
                raise
            raise _OutdatedError from None
        self._on_trial = [trial]
        if not self._is_ready:
            self._control.send("importer", trial.pid)
        taken = []
        while (answer := self._hear(trial))[0] == "begun":
            taken.append(steps[answer[1]])
        if answer[0] == "done":
            self._adopt(trial, taken, steps[: answer[1]])
        elif answer[0] == "unwanted":
            plan.postpone(taken[-1], answer[1])
        else:
            self._leave_out(taken[-1] if taken else steps[0], *answer[1:])
        self._end_trial()

    def _adopt(self, trial: Child, taken: list[Step], steps: list[Step]) -> None:
        """`taken` are those of the steps that were not skipped."""
        if not taken:
            return self._plan.finish(steps)
        try:
            self._on_trial.append(sealed := trial.fork("seal"))
        except EOFError:
            return self._leave_out(taken[-1], "the template cannot be forked after it", [], [])
        if (answer := self._hear(sealed))[0] == "sealed":
            self._stage, self._sealed = trial, sealed
            self._plan.finish(steps)
        elif len(taken) == 1:
            self._leave_out(taken[0], *answer[1:])
        else:
            self._singly = len(steps)

    def _leave_out(self, step: Step, why: str, unfit: list[str], begun: list[Any]) -> None:
        self._plan.leave_out(step, unfit, begun)
        if step.kind == NAMED:
            self._control.send("remark", f"{step.name} is not preloaded: {why}.")

    def _end_trial(self) -> None:
        self._on_trial = []
        self._tidy()

    def _tidy(self) -> None:
        self._is_tidy = not keep_only([*self._bare, self._stage, self._sealed, *self._on_trial])

    def _hear(self, child: Child) -> tuple[Any, ...]:
        while not self._attend(child):
            pass
        try:
            return child.wire.get()
        except EOFError:
            return "unfit", "its import ended the process", [], []

    def _attend(self, child: Child | None = None, timeout: float | None = None) -> bool:
        """Serves the keeper and the workers once. Returns whether `child` has something to say."""
        if not self._is_tidy:
            self._tidy()
            timeout = _TIME_TO_DIE
        sources: list[Any] = [self._control, self._reports, *([child.wire] if child else [])]
        ready = select.select(sources, [], [], timeout)[0]
        if self._reports in ready:
            self._quiet_at = time.monotonic() + _QUIET
            for name, contexts in self._reports.read():
                self._plan.learn(name, contexts)
        if self._control in ready:
            self._fork_blanks(int(self._control.receive()[0]))
        return child is not None and child.wire in ready

    def _fork_blanks(self, count: int) -> None:
        # An edit may have put something before an import.
        is_current = not self._plan.sources.have_changed() and self._sealed.is_alive()
        wire = (self._sealed if is_current else self._bare[1]).wire
        linux.adopt_orphans(wanted=False)  # The blanks are for the keeper.
        wire.put(count, self._reports.expect(count))
        wire.get()
        linux.adopt_orphans(wanted=True)
        self._control.send("idle")
        if not is_current:
            raise _OutdatedError
