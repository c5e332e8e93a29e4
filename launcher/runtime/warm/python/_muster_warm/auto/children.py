"""The coordinator's children, as it sees them. stage.py has their side."""

from __future__ import annotations

import os
import select

from _muster_warm import hazards, linux
from _muster_warm.wire import PeerWire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_SIGKILL = 9


class _WireToChild(PeerWire):
    def _on_closed(self) -> NoReturn:
        raise EOFError("a process of the template has died")


class Child:
    """Using one that has died raises EOFError."""

    def __init__(self, pid: int, fd: int) -> None:
        self.pid = pid
        self.wire = _WireToChild(fd)

    def is_alive(self) -> bool:
        """For one that owes no answer."""
        return not select.select([self.wire], [], [], 0)[0]

    def fork(self, *order: object) -> Child:
        """Gives the fork its first order."""
        self.wire.put("fork")
        (pid,) = self.wire.get()
        if pid is None:
            raise EOFError
        fork = Child(pid, self.wire.descriptors.pop())
        self.wire.get()  # The intermediate process has gone, so the fork is now our child.
        fork.wire.put(*order)
        return fork


def keep_only(wanted: list[Child]) -> bool:
    """Kills all other children, also those that a failed import has left behind.

    Does not wait for them. Returns whether to call it again.
    """
    others = linux.children() - {child.pid for child in wanted}
    for pid in others:
        try:
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                os.kill(pid, _SIGKILL)
        except (ChildProcessError, ProcessLookupError):  # SIGCHLD is ignored.
            pass
        hazards.remove_openmp_files(pid)
    return bool(others)
