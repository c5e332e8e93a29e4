"""Joining and leaving the job, and this process's place in it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from types import TracebackType

from muster._arguments import Timeout
from muster._call import Call, release_ended
from muster._errors import InvalidStateError
from muster._native import check, lib


class Job:
    """This process's place in its job, as `init` found it.

    As a context manager it finalizes at the end of the block, or abandons on an exception.
    """

    def __init__(self) -> None:
        self.rank = in_job(lib.muster_rank())
        self.world_size = in_job(lib.muster_world_size())
        self.local_rank = get_local_rank()
        self.local_world_size = get_local_world_size()
        self.generation = get_generation()

    def __enter__(self) -> Job:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            finalize()
        else:
            abandon()

    def __repr__(self) -> str:
        return f"<muster.Job: rank {self.rank} of {self.world_size}, generation {self.generation}>"


def init(*, timeout: Timeout = None) -> Job:
    """Joins the job that the environment describes, and returns once it has formed.

    If the environment describes none, the process is a job of one.
    """
    Call(timeout).run(lib.muster_init)
    _abandon_on_uncaught_exceptions()
    return Job()


def finalize(*, timeout: Timeout = None) -> None:
    """Leaves the job in good order; `init` then works again. Exiting with status 0 implies it.

    Waits at most `timeout`, by default 10 seconds, for calls that are under way. If it had to
    cancel one, it raises TimedOutError, and has left all the same. Does nothing outside a job.
    It also waits for data that NCCL may still hold, which only an explicit `timeout` bounds.
    """
    try:
        Call(timeout).run(lib.muster_finalize)
    finally:
        release_ended()


def abandon() -> None:
    """Leaves the job as a rank that has failed, without waiting for any other."""
    check(lib.muster_abandon())
    release_ended()


@functools.cache
def _abandon_on_uncaught_exceptions() -> None:
    # An uncaught exception must abandon the job at once: before Python exits, it joins threads that
    # may be in a call, and runs handlers that may finalize.
    report = sys.excepthook

    def report_and_abandon(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            report(kind, error, traceback)
        finally:
            # An interactive prompt goes on after an error.
            if not (hasattr(sys, "ps1") or sys.flags.inspect):
                with contextlib.suppress(InvalidStateError):  # Another thread is leaving.
                    abandon()

    sys.excepthook = report_and_abandon


def in_job(field: int) -> int:
    """Returns `field`, or raises for the -1 that the library gives outside a job."""
    if field < 0:
        raise InvalidStateError(
            "This process is not in a job. Call muster.init() first. A forked child is outside "
            "its parent's job, but can read the Job that init() returned."
        )
    return field


def is_initialized() -> bool:
    return bool(lib.muster_rank() >= 0)


def get_local_rank() -> int:
    """This process's position among the workers of its node."""
    return in_job(lib.muster_local_rank())


def get_local_world_size() -> int:
    """The number of workers on this node."""
    return in_job(lib.muster_local_world_size())


def get_generation() -> int:
    """Counts the starts of the job's workers, from 1."""
    return in_job(lib.muster_generation())


def get_device() -> int:
    """This rank's GPU, as an argument for torch.cuda.set_device() and the like."""
    device = ctypes.c_int()
    check(lib.muster_device(device))
    return device.value


def heartbeat() -> None:
    """A sign of life for `muster run --hang-timeout`. Needs no init, nor that launcher."""
    check(lib.muster_heartbeat())
