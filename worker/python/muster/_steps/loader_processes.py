"""Keeps the processes of PyTorch's DataLoader alive until the loop has stopped.

Slurm and torchrun send SIGTERM to those too. Their death would fail the step that is under way,
and with it the last snapshot. This covers processes that are forked after `protect`.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import mmap
import os
import signal
import sys
import threading
import time

_POLL_SECONDS = 0.02


class _Guard:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._in_loop = mmap.mmap(-1, 1)  # shared with the children
        os.register_at_fork(after_in_child=self._in_child)
        # At exit, multiprocessing terminates its children and waits. The later handler runs first.
        importlib.import_module("multiprocessing.util")
        atexit.register(self.set_in_loop, False)

    def set_in_loop(self, value: bool) -> None:
        if os.getpid() == self._pid:
            self._in_loop[0] = value

    def _in_child(self) -> None:
        # Only a loader's process calls this function, which would replace an earlier handler.
        module = sys.modules.get("torch.utils.data._utils.signal_handling")
        original = getattr(module, "_set_worker_signal_handlers", None)
        if original and os.getppid() == self._pid:

            def set_handlers() -> None:
                original()
                self._defer_sigterm()

            vars(module)["_set_worker_signal_handlers"] = set_handlers

    def _defer_sigterm(self) -> None:
        # A thread acts on it, since the main one may be stuck in a read.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, lambda number, frame: None)
        signal.siginterrupt(signal.SIGTERM, False)
        threading.Thread(target=self._exit_after_loop, args=(reader,), daemon=True).start()

    def _exit_after_loop(self, signals: int) -> None:
        while signal.SIGTERM not in os.read(signals, 64):
            pass
        while self._in_loop[0] and os.getppid() == self._pid:
            time.sleep(_POLL_SECONDS)
        os._exit(0)  # as PyTorch's handler does when the parent asks


@functools.lru_cache(maxsize=1)
def _guard_of(pid: int) -> _Guard:
    return _Guard()


def protect(*, in_loop: bool | None = None) -> None:
    """Guards the loaders that start from now on, and may tell them whether a loop is open."""
    if "torch" in sys.modules:
        guard = _guard_of(os.getpid())
        if in_loop is not None:
            guard.set_in_loop(in_loop)
