"""The library's muster_loop, with waits that Ctrl-C can interrupt."""

from __future__ import annotations

import ctypes
import os
import weakref
from datetime import timedelta
from typing import Any, Union

from muster import _arguments
from muster._arguments import Timeout
from muster._errors import InvalidArgumentError
from muster._native import NOT_FOUND, PENDING, Bytes, LoopStart, StepsOptions, check, lib

Folder = Union[str, "os.PathLike[str]"]

# Python runs its signal handlers between two waits.
_SLICE_MS = 50


def _path(name: str, value: Folder) -> bytes:
    if not isinstance(value, (str, bytes, os.PathLike)):
        raise _arguments.wrong_type(name, "a path", value)
    path = os.path.expanduser(os.fsencode(value))
    if not path or b"\0" in path:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be the path of a folder.")
    if b"://" in path:
        raise InvalidArgumentError(
            f"{name} is {value!r}, but muster uses only file systems. Mount it, and pass that path."
        )
    return path


def _count(name: str, value: int | None) -> int:
    return 0 if value is None else _arguments.integer(name, value, 1, 2**63 - 1)


def _milliseconds(name: str, value: Timeout) -> int:
    if value is None:
        return 0
    if not isinstance(value, timedelta) and not hasattr(value, "__float__"):
        raise _arguments.wrong_type(name, "a number of seconds or a timedelta", value)
    if not (value.total_seconds() if isinstance(value, timedelta) else value) >= 0:
        raise InvalidArgumentError(f"{name} is {value}, but must be 0 or more seconds.")
    return _arguments.timeout_ms(value)


def options(
    folder: Folder,
    every: int | None,
    checkpoint_interval: Timeout,
    keep: int | None,
    timeout: Timeout,
) -> tuple[Any, ...]:
    """The checked fields of muster_steps_options. Unlike that struct, they can be pickled."""
    return (
        _path("folder", folder),
        _count("every", every),
        _milliseconds("checkpoint_interval", checkpoint_interval),
        _count("keep", keep),
        _milliseconds("timeout", timeout),
    )


def _free(loop: ctypes.c_void_p, pid: int) -> None:
    if os.getpid() == pid:  # A forked child has none of the loop's threads.
        lib.muster_loop_free(loop)
    loop.value = None


class Handle:
    """An open loop that knows its `start`. It is freed by `free`, or else with this object."""

    def __init__(self, opener: Any, argument: object) -> None:
        self._loop = ctypes.c_void_p()
        self._action = ctypes.c_int()
        self.start = LoopStart()
        check(opener(argument, self._loop))
        self.free = weakref.finalize(self, _free, self._loop, os.getpid())
        try:
            code = PENDING
            while code == PENDING:
                code = lib.muster_loop_await(self._loop, _SLICE_MS, self.start)
            check(code)
        except BaseException:
            self.free()
            raise

    @classmethod
    def of_job(cls, fields: tuple[Any, ...]) -> Handle:
        return cls(lib.muster_loop_open, StepsOptions(ctypes.sizeof(StepsOptions), *fields))

    @classmethod
    def of_checkpoint(cls, path: Folder) -> Handle:
        return cls(lib.muster_loop_open_checkpoint, _path("path", path))

    def read(self, rank: int, part: str) -> tuple[int, int] | None:
        """The address and size of a saved part, which is valid until the first `advance`."""
        found = Bytes()
        code = lib.muster_loop_read(self._loop, rank, part.encode(), found)
        if code == NOT_FOUND:
            return None
        check(code)
        return found.data, found.size

    def advance(self, done: int, last: bool) -> int:
        code = PENDING
        while code == PENDING:
            code = lib.muster_loop_advance(self._loop, done, last, _SLICE_MS, self._action)
        check(code)
        return self._action.value

    def reserve(self, part: str, size: int) -> int | None:
        address = ctypes.c_void_p()
        check(lib.muster_loop_reserve(self._loop, part.encode(), size, address))
        return address.value

    def commit(self) -> None:
        check(lib.muster_loop_commit(self._loop))
