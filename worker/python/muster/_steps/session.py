"""One rank's run of a loop: what `steps` and the frameworks' callbacks are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from muster._native import LOOP_SAVE, LOOP_STOPPED
from muster._steps import loader_processes, streams
from muster._steps.buckets import BucketOrders
from muster._steps.decode import Decoder
from muster._steps.encode import Encoder
from muster._steps.files import Layout
from muster._steps.handle import Handle
from muster._steps.restore import Plan
from muster._steps.saved import Saved

_STOPPED_STATUS = 143


class Session:
    """Call `adopt` once, `begin_step` before each step, and `finish` after the last.

    A method that raises has closed the session.
    """

    def __init__(self, options: tuple[Any, ...]) -> None:
        """Waits until the job has chosen the step to start from."""
        self._handle = Handle.of_job(options)
        loader_processes.protect(in_loop=True)
        start = self._handle.start
        self.start: int = start.step
        self.saved_world_size: int = start.saved_world_size
        self._done = self.start
        self._state: Mapping[str, Any] = {}
        self._buckets = BucketOrders({})
        self._layouts: dict[str, Layout] = {}
        self._rewinds: list[Callable[[], object]] = []
        self._saved: Saved | None = None
        if self.saved_world_size:
            self._saved = Saved(self._handle, start.rank % self.saved_world_size)

    def peek(self, name: str) -> Any:
        """A copy of one saved entry, or None if nothing is saved. Only before the first step."""
        try:
            return self._saved and Decoder(self._saved).decode(self._saved.entry(name))
        except BaseException:
            self.close()
            raise

    def adopt(self, state: Mapping[str, Any]) -> None:
        """Makes `state` what snapshots hold, and fills it with what was saved."""
        try:
            self._state = state
            self._buckets = BucketOrders(state)
            if self._saved:
                self._restore(self._saved)
        except BaseException:
            self.close()
            raise

    def _restore(self, saved: Saved) -> None:
        plan = Plan(saved, self._state)
        if not saved.resized:
            # First, so that whatever its backward pass disturbs is overwritten.
            self._buckets.replay(saved.structure["buckets"])
        plan.carry_out()
        self._rewinds = plan.generator_setters
        if self._handle.start.rank < self.saved_world_size:
            states = Decoder(saved).decode(saved.structure["random"])
            streams.set_all(states)
            self._rewinds.append(lambda: streams.set_all(states))

    def let_streams_run(self) -> None:
        """For a caller whose draws before the first step are ones that the saved job never made."""
        self._rewinds = []

    def begin_step(self) -> None:
        self._advance(last=False)
        self._done += 1

    def finish(self) -> None:
        self._advance(last=True)
        self.close()

    def close(self) -> None:
        self._saved = None
        self._buckets.stop_watching()
        if self._handle.free.alive:  # Otherwise another loop may be open by now.
            self._handle.free()
            loader_processes.protect(in_loop=False)

    def _advance(self, *, last: bool) -> None:
        try:
            if self._saved:
                self._saved = None
                # What was drawn since the restore, as by iter(loader), the saved job drew earlier.
                while self._rewinds:
                    self._rewinds.pop()()
            while (action := self._handle.advance(self._done, last)) == LOOP_SAVE:
                self._save()
            if action == LOOP_STOPPED:
                raise SystemExit(_STOPPED_STATUS)
        except BaseException:
            self.close()
            raise

    def _save(self) -> None:
        parts = Encoder().snapshot(self._state, self._buckets.describe())
        places = []
        for name, part in parts.items():
            layout = self._layouts.get(name)
            if layout is None or layout.entries != part.entries:
                layout = self._layouts[name] = Layout(part.entries)
            address = self._handle.reserve(name, layout.size)
            if address is None:
                return
            places.append((part, layout, address))
        for part, layout, address in places:
            part.write(layout, address)
        self._handle.commit()
