"""The exceptions: one for each code of the C interface, and one for `launch`."""

from __future__ import annotations

from typing import Any


class Error(RuntimeError):
    """The base of all of muster's exceptions."""

    # KeyError would put the message in quotes.
    __str__ = RuntimeError.__str__


class InvalidArgumentError(Error, ValueError):
    """A bad argument or environment variable, here or on the rank that the message names."""


class ArgumentTypeError(InvalidArgumentError, TypeError):
    """An argument on this rank is of the wrong type."""


class InvalidStateError(Error):
    """The process is not in a job, or the ranks do not fit together."""


class TimedOutError(Error, TimeoutError):
    """The deadline has passed."""


class AbortedError(Error):
    """A rank failed or left, or the call was cancelled."""


class UnavailableError(Error):
    """The job could not form, or there is no agent, network, GPU or NCCL."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or a limit or quota was reached."""


class InternalError(Error):
    """A fault in muster or in a library under it."""


class NotFoundError(Error, KeyError):
    """The store or the registry has no such key."""


class AlreadyExistsError(Error, KeyError):
    """A key that was to be new exists."""


class JobFailedError(Error):
    """The job of `launch` failed. The message is its verdict."""

    def __init__(
        self, message: str, exit_status: int = 1, verdict: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.exit_status = exit_status
        self.verdict = verdict
        failure = (verdict or {}).get("first_failure") or {}
        self.rank: int | None = failure.get("rank")
        self.traceback: str | None = failure.get("traceback")


BY_CODE: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: InvalidStateError,
    3: TimedOutError,
    4: AbortedError,
    5: UnavailableError,
    6: OutOfMemoryError,
    7: InternalError,
    8: NotFoundError,
    9: AlreadyExistsError,
}

# Tracebacks then show the public names.
for _class in (Error, ArgumentTypeError, JobFailedError, *BY_CODE.values()):
    _class.__module__ = "muster"
