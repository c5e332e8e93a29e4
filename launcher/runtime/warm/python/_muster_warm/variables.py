"""Notices when the import uses a variable that only a worker has."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# These list all variables, and use none of a worker's. torch imports tqdm.
_HARMLESS_READERS = {
    "ctypes.util",
    "fsspec.config",
    "networkx.utils.backends",
    "tqdm.utils",
    "urllib.request",
}
_PLUMBING = {__name__, "collections.abc", "os", "posixpath"}


def _reader() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "a module"))


class VariableWatch:
    """Calls `needs_worker` before one of `names` is read or set, or all variables are listed."""

    def __init__(self, names: set[bytes], needs_worker: Callable[[str], None]) -> None:
        self.readers: dict[str, str] = {}  # the first module to use each other variable
        self._names = names
        self._needs_worker = needs_worker
        self._encoders: list[tuple[Any, Any]] = [
            (mapping, mapping.encodekey) for mapping in (os.environ, os.environb)
        ]
        self._class: Any = type(os.environ)
        self._iterate = self._class.__iter__

    def start(self) -> None:
        def iterate(mapping: Any) -> Iterator[Any]:
            if (reader := _reader()) not in _HARMLESS_READERS:
                self._needs_worker(f"{reader} lists all variables")
            return iter(self._iterate(mapping))

        self._class.__iter__ = iterate
        for mapping, encode in self._encoders:
            mapping.encodekey = lambda name, encode=encode: self._note(encode(name))

    def stop(self) -> None:
        self._class.__iter__ = self._iterate
        for mapping, encode in self._encoders:
            mapping.encodekey = encode

    def _note(self, name: bytes) -> bytes:
        if (reader := _reader()) not in _HARMLESS_READERS:
            if name in self._names:
                self._needs_worker(f"{reader} uses {os.fsdecode(name)}")
            else:
                self.readers.setdefault(os.fsdecode(name), reader)
        return name
