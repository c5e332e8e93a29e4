"""Calls into the library that Ctrl-C can interrupt, and handles for those under way."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from muster import _arguments
from muster._arguments import Timeout
from muster._errors import Error, InvalidStateError, TimedOutError
from muster._native import OK, PENDING, Options, last_error, lib, python_function

T = TypeVar("T")

# Python runs its signal handlers between two waits.
_SLICE_MS = 50

_OPTIONS_SIZE = ctypes.sizeof(Options)

# Asynchronous calls that may be under way, whether or not their handles are still wanted. The
# extra reference keeps their memory through the interpreter's shutdown, which the library outlasts.
_started: deque[Call] = deque()
python_function("Py_IncRef", None, ctypes.py_object)(_started)


class Call:
    """One call of a function whose last parameter is muster_options.

    It always runs as work on the library's threads. `held` keeps the memory that it uses.
    """

    def __init__(self, timeout: Timeout = None) -> None:
        self.handle = ctypes.c_void_p()
        self.pid = os.getpid()
        self.held: list[object] = []
        self.options = Options(_OPTIONS_SIZE, 0, None, ctypes.addressof(self.handle))
        if timeout is not None:
            self.options.timeout_ms = _arguments.timeout_ms(timeout)

    def run(
        self, function: Any, *arguments: object, undo: Callable[[], object] | None = None
    ) -> None:
        """Returns once the call has succeeded.

        An exception from a signal handler cancels it, or runs `undo` if it is too late for that.
        """
        if _started:
            release_ended()
        try:
            code = function(*arguments, self.options)
            if code == OK and self.handle:
                code = PENDING
                while code == PENDING:
                    code = lib.muster_work_wait(self.handle, _SLICE_MS)
            if code != OK:
                raise self.error(code)
        except BaseException:
            if undo and self.handle and lib.muster_work_wait(self.handle, 0) == OK:
                undo()
            raise
        finally:
            self.close()

    def start(self, function: Any, *arguments: object, result: Callable[[], T]) -> Work[T]:
        release_ended()
        code = function(*arguments, self.options)
        if code != OK:
            raise self.error(code)
        _started.append(self)
        return Work(self, result)

    def error(self, code: int) -> Error:
        return last_error(code)

    # The defaults outlive this module's globals at shutdown.
    def close(self, free: Any = lib.muster_work_free, getpid: Any = os.getpid) -> None:
        handle = self.handle.value
        # A forked child has none of the threads that a cancellation would wait for.
        if handle and self.pid == getpid():
            self.handle.value = None
            free(handle)
        self.held.clear()

    def __del__(self) -> None:
        if hasattr(self, "held"):  # A subclass may have rejected its arguments.
            self.close()


def release_ended() -> None:
    """Releases the calls that have ended, up to the first that has not.

    The next search starts after that one.
    """
    while True:
        try:
            call = _started.popleft()
        except IndexError:
            return
        if call.pid != os.getpid() or lib.muster_work_wait(call.handle, 0) == PENDING:
            _started.append(call)
            return
        call.held.clear()


class Work(Generic[T]):
    """A call that was started with `sync_op=False`.

    It keeps its arrays alive; leave them untouched until it has ended. It goes on if the handle is
    dropped. Any thread may use the handle.
    """

    def __init__(self, call: Call, result: Callable[[], T]) -> None:
        self._call = call
        self._deadline: float = time.monotonic() + lib.muster_work_time_left_ms(call.handle) / 1000
        self._ending = threading.RLock()
        self._make_result: Callable[[], T] | None = result  # None once it has ended
        self._result: T
        self._error: Exception | None = None

    def wait(self, timeout: Timeout = None) -> T:
        """Returns what the synchronous call would, or raises its error, as often as it is asked.

        After `timeout` seconds it raises TimedOutError. Neither that nor Ctrl-C ends the call.
        """
        if self._make_result is not None:
            self._end(self._wait_with(lib.muster_work_wait, timeout))
        if self._error is not None:
            raise self._error
        return self._result

    def order_stream(self, stream: Any, timeout: Timeout = None) -> None:
        """Makes what is put on this CUDA stream from now on run after the call.

        Waits only until NCCL has started. `wait` must still confirm that the outputs are good.
        """
        handle = _arguments.stream_handle(stream)
        code = self._wait_with(
            lambda work, slice_ms: lib.muster_work_order_stream(work, handle, slice_ms), timeout
        )
        if code != OK:
            raise self._call.error(code)

    def is_completed(self) -> bool:
        """Whether the call has ended, well or not."""
        if self._make_result is not None:
            code = lib.muster_work_wait(self._handle(), 0)
            if code == PENDING:
                return False
            self._end(code)
        return True

    @property
    def error(self) -> Exception | None:
        """Why the call failed. None while it is under way, and if it succeeded."""
        return self._error if self.is_completed() else None

    @property
    def deadline(self) -> float:
        """When the call times out, on the clock of time.monotonic()."""
        return self._deadline

    def _handle(self) -> ctypes.c_void_p:
        if self._call.pid != os.getpid():
            raise InvalidStateError("Only the process that started a call can wait for it.")
        return self._call.handle

    def _wait_with(self, function: Callable[[Any, int], int], timeout: Timeout) -> int:
        wait = functools.partial(function, self._handle())
        allowed = math.inf if timeout is None else _arguments.seconds(timeout)
        end = time.monotonic() + allowed
        while True:
            left_ms = max(0.0, end - time.monotonic()) * 1000
            code = wait(math.ceil(min(left_ms, _SLICE_MS)))
            if code != PENDING:
                return code
            if left_ms <= _SLICE_MS:
                raise TimedOutError(f"The call is still under way after a wait of {allowed:g} s.")

    def _end(self, code: int) -> None:
        error = None if code == OK else self._call.error(code)
        with self._ending:
            if self._make_result is None:
                return
            self._error = error
            if error is None:
                try:
                    self._result = self._make_result()
                except Exception as unpickling_error:
                    self._error = unpickling_error
            self._make_result = None
            self._call.held.clear()
