"""Notices when the import uses a variable that only a worker has."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# These list all variables, and use none of a worker's. torch imports tqdm. Each has a part of the
# names that it does use.
_HARMLESS_READERS = {
    "ctypes.util": b"PATH",
    "fsspec.config": b"FSSPEC_",
    "networkx.utils.backends": b"NETWORKX_",
    "tqdm.utils": b"TQDM_",
    "urllib.request": b"_PROXY",
}
_PLUMBING = {__name__, "collections.abc", "os", "posixpath"}


def snapshot() -> dict[bytes, bytes]:
    """All variables, unnoticed by a watch."""
    return dict(vars(os.environb)["_data"])


def changes_since(before: dict[bytes, bytes]) -> dict[bytes, bytes | None]:
    """None stands for a variable that has been unset."""
    if vars(os.environb)["_data"] == before:
        return {}
    now = snapshot()
    return {name: now.get(name) for name, _ in now.items() ^ before.items()}


def _reader() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "a module"))


class VariableWatch:
    """Calls `needs_worker` before one of `names` is read or set, or all variables are listed."""

    def __init__(self, names: set[bytes], needs_worker: Callable[[str], None]) -> None:
        self.readers: dict[str, str] = {}  # the first module to use each other variable
        self.names = names
        self.unknown: set[bytes] = set()  # like `names`, but set by the script
        self._needs_worker = needs_worker
        self._encoders: list[tuple[Any, Any]] = [
            (mapping, mapping.encodekey) for mapping in (os.environ, os.environb)
        ]
        self._class: Any = type(os.environ)
        self._iterate = self._class.__iter__

    def start(self) -> None:
        def iterate(mapping: Any) -> Iterator[Any]:
            part = _HARMLESS_READERS.get(reader := _reader())
            if part is None or any(part in name.upper() for name in self.unknown):
                self._needs_worker(f"{reader} lists all variables")
            return iter(self._iterate(mapping))

        self._class.__iter__ = iterate
        for mapping, encode in self._encoders:
            mapping.encodekey = lambda name, encode=encode: self._note(encode(name))

    def stop(self) -> None:
        self._class.__iter__ = self._iterate
        for mapping, encode in self._encoders:
            mapping.encodekey = encode

    @staticmethod
    def assign(name: bytes, value: bytes | None) -> None:
        """Sets or unsets a variable, unnoticed."""
        data = vars(os.environb)["_data"]
        if value is not None:
            os.putenv(name, value)
            data[name] = value
        elif data.pop(name, None) is not None:
            os.unsetenv(name)

    def _note(self, name: bytes) -> bytes:
        if (reader := _reader()) not in _HARMLESS_READERS:
            if name in self.names or name in self.unknown:
                self._needs_worker(f"{reader} uses {os.fsdecode(name)}")
            else:
                self.readers.setdefault(os.fsdecode(name), reader)
        return name
