"""What the kernel knows about this process, where `os` has no call for it."""

from __future__ import annotations

import ctypes
import os
import struct

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_MM = 35
_PR_SET_MM_MAP = 14
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61
_SIGKILL = 9

_libc = ctypes.CDLL(None)
_libc.prctl.argtypes = [ctypes.c_int, *(4 * [ctypes.c_ulong])]
_libc.malloc.argtypes = _libc.sbrk.argtypes = [ctypes.c_ssize_t]
_libc.malloc.restype = _libc.sbrk.restype = ctypes.c_size_t


def read(name: str) -> bytes:
    with open(f"/proc/self/{name}", "rb") as file:
        return file.read()


def threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def descriptors() -> set[int]:
    """The one that lists them is closed again, and left out."""
    return {int(fd) for fd in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{fd}")}


def _status(process: str, field: bytes) -> list[bytes]:
    try:
        with open(f"/proc/{process}/status", "rb") as file:
            return next((line.split()[1:] for line in file if line.startswith(field + b":")), [])
    except OSError:
        return []


def children() -> set[int]:
    """Those of a process with one thread. /proc may belong to an outer pid namespace."""
    own = os.readlink("/proc/self")
    try:
        found = read(f"task/{own}/children").decode().split()
    except FileNotFoundError:  # The kernel was built without it.
        everyone = filter(str.isdigit, os.listdir("/proc"))
        found = [each for each in everyone if _status(each, b"PPid") == [own.encode()]]
    if (depth := len(_status(own, b"NSpid")) - 1) <= 0:
        return set(map(int, found))
    return {int(pid) for each in found for pid in _status(each, b"NSpid")[depth : depth + 1]}


def tie_to(parent: int, tracer: int = 0) -> None:
    """Dies with it, as in launcher/runtime/process/spawn.cc.

    The descendants of `tracer`, by default the parent, may trace us.
    """
    _libc.prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)
    _libc.prctl(_PR_SET_PTRACER, tracer or parent, 0, 0, 0)


def adopt_orphans(*, wanted: bool) -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, wanted, 0, 0, 0)


def _keep(words: list[bytes]) -> tuple[int, int]:
    """Copies them to memory that is never freed, and returns its bounds."""
    data = b"".join(word + b"\0" for word in words)
    start = _libc.malloc(len(data) + 1)
    ctypes.memmove(start, data, len(data))
    return start, start + len(data)


class ProcessTitle:
    """The name, command line and variables that ps and /proc show. Changing them may fail."""

    def __init__(self) -> None:
        self.name = read("comm").rstrip(b"\n")
        stat = [b""] * 3 + read("stat").rpartition(b")")[2].split() + [b"0"] * 52
        self._segments = [int(stat[field]) for field in (26, 27, 45, 46, 47)]
        self._stack = int(stat[28])
        self._command = int(stat[48]), int(stat[49])

    def change(self, name: bytes, command: list[bytes] | None, variables: list[bytes]) -> None:
        """A `command` of None is the original one, in its place, where setproctitle looks."""
        text = ctypes.create_string_buffer(name)
        _libc.prctl(_PR_SET_NAME, ctypes.addressof(text), 0, 0, 0)
        bounds = (*(self._command if command is None else _keep(command)), *_keep(variables))
        layout = struct.Struct("12QIi")
        request = ctypes.create_string_buffer(layout.size)
        # The heap must not grow between these two calls.
        layout.pack_into(request, 0, *self._segments, _libc.sbrk(0), self._stack, *bounds, 0, 0, -1)
        _libc.prctl(_PR_SET_MM, _PR_SET_MM_MAP, ctypes.addressof(request), layout.size, 0)
