"""A training loop whose state outlives its process."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from muster import _arguments
from muster._arguments import Timeout
from muster._errors import InvalidStateError
from muster._steps import handle, kinds
from muster._steps.handle import Folder
from muster._steps.session import Session


class Steps:
    """The steps that are left, to be iterated once.

    `start` is the first of them. `saved_world_size` is the size of the job whose state has been
    restored, or 0 if there was none.
    """

    def __init__(self, session: Session, total: int) -> None:
        self.start: int = session.start
        self.saved_world_size: int = session.saved_world_size
        self._session: Session | None = session
        self._total = total

    def __iter__(self) -> Iterator[int]:
        # The iterator takes the session, so that leaving a `for` statement ends it.
        session, self._session = self._session, None
        if session is None:
            raise InvalidStateError(
                "The result of muster.steps can be iterated only once. Use one loop for all "
                "epochs, and compute the epoch from the step."
            )
        return _iterate(session, self._total)


def _iterate(session: Session, total: int) -> Iterator[int]:
    try:
        for step in range(session.start, total):
            session.begin_step()
            yield step
        session.finish()
    finally:
        session.close()


def steps(
    total: int,
    state: Mapping[str, Any],
    folder: Folder,
    *,
    every: int | None = None,
    checkpoint_interval: Timeout = None,
    keep: int | None = None,
    timeout: Timeout = None,
) -> Steps:
    """Restores the newest whole `state` in place, and gives the steps from there to `total` - 1.

        for step in muster.steps(10_000, {"model": model, "optimizer": optimizer}, "checkpoints"):
            ...

    Every rank calls it. Between two steps it takes a snapshot, by default as often as costs 2% of
    the time, or else after `every` steps. Under `muster run`, `folder` gets a checkpoint each
    `checkpoint_interval` seconds. It holds the newest `keep`. If the job is being stopped, the
    loop saves and raises SystemExit(143).

    Raises InvalidStateError if the saved state does not fit `state`.
    """
    total = _arguments.integer("total", total, 0, 2**63 - 1)
    kinds.check_state(state)
    session = Session(handle.options(folder, every, checkpoint_interval, keep, timeout))
    session.adopt(state)
    return Steps(session, total)
