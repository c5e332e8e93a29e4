"""The life of the processes that hold imports. Each is a child of the coordinator, and obeys it.

A stage is forked for a trial, which becomes the next stage if it passes. It is also forked to be
sealed: that ends the watches, after which it can fork workers, but import no more.
"""

from __future__ import annotations

import os
import select
import sys

from _muster_warm import hazards, linux
from _muster_warm.auto.step import Step
from _muster_warm.wire import PeerWire

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable, Iterable
    from typing import Any

    from _muster_warm.auto.trial import Trial
else:
    import _signal as signal


class Stage:
    """Starts with all signals blocked. `mask` is the one for the imports, and for a worker."""

    def __init__(self, wire: PeerWire, coordinator: int, mask: Iterable[int]) -> None:
        self.wire = wire
        self.mask = mask
        self._coordinator = coordinator
        linux.tie_to(coordinator)

    def run(self, trial: Trial, keeper: int, show_as_worker: Callable[[bool], None]) -> None:
        """Returns only in a fork that is to be sealed."""
        show_as_worker(False)
        while (order := self.wire.get())[0] != "seal":
            if order[0] == "fork":
                self._fork(keeper)
                continue
            _, steps, wanted, unfit = order
            show_as_worker(True)
            # So that a daemon that an import starts shows up as a child of this process.
            linux.adopt_orphans(wanted=True)
            signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)
            count = trial.run(self.wire, [Step.of(each) for each in steps], wanted, unfit)
            self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            linux.adopt_orphans(wanted=False)
            show_as_worker(False)
            self.wire.put("done", count)

    def _fork(self, keeper: int) -> None:
        """Returns in both. An intermediate process exits, so that the coordinator gets the fork."""
        # `random` reseeds itself at a fork, which would hide where its state came from.
        generator: Any = getattr(sys.modules.get("random"), "_inst", None)
        state = generator and generator.getstate()
        if intermediate := os.fork():
            hazards.wait_for(intermediate)
            return self.wire.put(None)
        own, coordinators_end = PeerWire.pair()
        if pid := os.fork():
            self.wire.put(pid, fd=coordinators_end)
            hazards.remove_openmp_files(os.getpid())
            os._exit(0)
        os.close(coordinators_end)
        self.wire.close()
        self.wire = own
        if generator:
            generator.setstate(state)
        select.select([own], [], [])  # The first order comes after the adoption.
        linux.tie_to(self._coordinator, tracer=keeper)
