"""Workers tell the template what they import, through a named pipe.

A report is one line, which is written whole or not at all. Losing one only leaves a module cold.
"""

from __future__ import annotations

import fcntl
import marshal
import os
import select
import sys

from _muster_warm.auto import effects, modules
from _muster_warm.variables import changes_since, snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    # Since the worker's start: the variables that have changed, what is new on sys.path, and
    # whether `random` may have been seeded.
    Context = tuple[dict[bytes, bytes | None], list[str], bool]

_PIPE = os.path.abspath(os.path.join(os.path.dirname(__file__), "imports"))
_F_SETPIPE_SZ = 1031
_CAPACITY = 1 << 20


class Reporter:
    """A worker's finder, which finds nothing. It never waits, and holds no descriptor."""

    def __init__(self, batch: int, scripts_folder: str | None) -> None:
        self._batch = batch
        self._pid = os.getpid()
        self._folder = os.getcwd()
        self._variables = snapshot()
        self._path = [scripts_folder, *sys.path]
        self._random = effects.random_state()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        try:
            # The template could not imitate an import from another working directory.
            if (os.getpid(), os.getcwd()) == (self._pid, self._folder):
                self._report(name)
        except Exception:  # Nothing here may disturb the script.
            pass

    def _report(self, name: str) -> None:
        if not modules.is_being_imported(name):
            return
        folders = [str(entry) for entry in sys.path if entry not in self._path]
        context = changes_since(self._variables), folders, effects.random_state() != self._random
        line = marshal.dumps((self._batch, self._pid, name, context)).hex().encode() + b"\n"
        if len(line) <= select.PIPE_BUF:
            # As a reader too, so that there can be no SIGPIPE.
            fd = os.open(_PIPE, os.O_RDWR | os.O_NONBLOCK)
            try:
                os.write(fd, line)
            finally:
                os.close(fd)


class Reports:
    """The template's end."""

    def __init__(self) -> None:
        os.mkfifo(_PIPE, 0o600)
        self._fd = os.open(_PIPE, os.O_RDWR | os.O_NONBLOCK)
        try:  # noqa: SIM105
            fcntl.fcntl(self._fd, _F_SETPIPE_SZ, _CAPACITY)
        except OSError:
            pass
        self._batch = 0
        self._workers = 0
        self._seen: dict[str, dict[int, Context]] = {}  # by module and pid

    def fileno(self) -> int:
        return self._fd

    def expect(self, workers: int) -> int:
        """From now on, only the next workers count. Returns the `batch` for their Reporters."""
        self._batch += 1
        self._workers = workers
        self._seen.clear()
        return self._batch

    def read(self) -> list[tuple[str, list[Context]]]:
        """Returns the modules that the last of the workers has now begun to import."""
        try:
            lines = os.read(self._fd, _CAPACITY).split()
        except BlockingIOError:
            return []
        common = []
        for line in lines:
            batch, pid, name, context = marshal.loads(bytes.fromhex(line.decode()))
            if batch == self._batch and pid not in (seen := self._seen.setdefault(name, {})):
                seen[pid] = context
                if len(seen) == self._workers:
                    common.append((name, list(seen.values())))
        return common
