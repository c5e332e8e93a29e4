"""Gives a worker descriptors of its own in place of those that it shares with the template."""

from __future__ import annotations

import fcntl
import io
import os
import stat
import sys

from _muster_warm import linux
from _muster_warm.wire import CONTROL_FD


class Descriptors:
    """Made before the import."""

    def __init__(self) -> None:
        self._streams = [os.fstat(fd) for fd in range(3)]
        self._copies: dict[int, int] = {}  # for each duplicate of 0, 1 or 2: which of them
        self._files: list[int] = []

    def survey(self, harmless: set[int]) -> str | None:
        """After the import. Completes "importing torch ...", if one of them has to be shared."""
        self._copies.clear()
        self._files.clear()
        for fd in linux.descriptors() - harmless - {CONTROL_FD}:
            status = os.fstat(fd)
            # Stdin is /dev/null, but another descriptor of /dev/null is not a copy of it.
            candidates = [0] if fd == 0 else [1, 2]
            same = [n for n in candidates if os.path.samestat(status, self._streams[n])]
            if same:
                self._copies[fd] = same[0]
            elif stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR) and status.st_nlink:
                self._files.append(fd)
            elif not stat.S_ISCHR(status.st_mode):
                what = os.readlink(f"/proc/self/fd/{fd}")
                return f"left {what} open, which all workers would share"
        return None

    def take(self, streams: list[int]) -> None:
        """In a worker. Takes over its stdin, stdout and stderr."""
        for fd, stream in self._copies.items():
            os.dup2(streams[stream], fd, os.get_inheritable(fd))
        for fd in streams:
            os.close(fd)
        for fd in self._files:
            _reopen(fd)
        if 0 in self._copies:
            _renew_stdin()


def _reopen(fd: int) -> None:
    """Gives the worker its own file offset, which all workers would otherwise share."""
    try:
        position = os.lseek(fd, 0, os.SEEK_CUR)
        own = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
    except OSError:  # It has no position, or may not be opened again.
        return
    os.lseek(own, position, os.SEEK_SET)
    os.dup2(own, fd, os.get_inheritable(fd))
    os.close(own)


def _renew_stdin() -> None:
    """Reinitialises sys.stdin, whose layers remember that /dev/null can seek.

    That is done in place, since modules may hold the text and buffer objects.
    """
    text = sys.__stdin__
    if text is None or text.closed or not isinstance(text.buffer, io.BufferedReader):
        return
    raw = io.FileIO(0, "rb", closefd=False)
    raw.name = "<stdin>"
    io.BufferedReader.__init__(text.buffer, raw)
    settings = text.encoding, text.errors, "\n", text.line_buffering, text.write_through
    io.TextIOWrapper.__init__(text, text.buffer, *settings)
