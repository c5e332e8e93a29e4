"""A training loop whose state outlives its process."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from muster import _arguments
from muster._arguments import Timeout
from muster._errors import InvalidStateError
from muster._steps import handle, kinds
from muster._steps.handle import Folder
from muster._steps.session import Session

_EPOCHS = "Use one loop for all epochs, and compute the epoch from the step."

# The models whose loop has finished, by that loop's folder and total, and their id.
_Key = tuple[bytes, int, int]
_trained: weakref.WeakValueDictionary[_Key, Any] = weakref.WeakValueDictionary()


class Steps:
    """The steps that are left, to be iterated once.

    `start` is the first of them. `saved_world_size` is the size of the job whose state has been
    restored, or 0 if there was none.
    """

    def __init__(self, session: Session, total: int, models: dict[_Key, Any]) -> None:
        self.start: int = session.start
        self.saved_world_size: int = session.saved_world_size
        self._session: Session | None = session
        self._models = models
        self._total = total
        self._ends = False

    def end(self) -> None:
        """Makes the present step the last, and so saves it. All ranks must call it in that step."""
        self._ends = True

    def __iter__(self) -> Iterator[int]:
        # The iterator takes the session, so that leaving a `for` statement ends it.
        session, self._session = self._session, None
        if session is None:
            raise InvalidStateError(
                f"The result of muster.steps can be iterated only once. {_EPOCHS}"
            )
        return self._iterate(session)

    def _iterate(self, session: Session) -> Iterator[int]:
        try:
            for step in range(session.start, self._total):
                if self._ends:
                    break
                session.begin_step()
                yield step
            session.finish()
            _trained.update(self._models)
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
    options = handle.options(folder, every, checkpoint_interval, keep, timeout)
    path = os.path.realpath(options[0])
    models = {
        (path, total, id(value)): value
        for _, value in kinds.leaves(state)
        if kinds.is_module(value)
    }
    session = Session(options)
    if any(key in _trained for key in models) and session.start >= total > 0:
        session.close()
        raise InvalidStateError(
            f"This model has finished the {total} steps of {os.fsdecode(path)}, so a second loop "
            f"would do none. {_EPOCHS} For other work, use another folder."
        )
    session.adopt(state)
    return Steps(session, total, models)
