"""A terminal with a user at it."""

import fcntl
import os
import pty
import re
import select
import struct
import termios
from typing import Any

from harness import process


class Terminal:
    """Runs one command in the foreground of a new terminal, as `self.process`."""

    def __init__(self, *command: object, **options: Any) -> None:
        self._user_end, self._program_end = pty.openpty()
        self._shown = b""
        self.resize(rows=24, columns=80)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._program_end)

        def take_terminal() -> None:
            fcntl.ioctl(self._program_end, termios.TIOCSCTTY, 0)

        self.process = process.start(*command, preexec_fn=take_terminal, **(streams | options))

    @property
    def text(self) -> str:
        """All that has been shown so far, the echo of keys included, with plain newlines."""
        while select.select([self._user_end], [], [], 0)[0]:
            self._shown += os.read(self._user_end, 1 << 16)
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def wait_for(self, pattern: str, *, count: int = 1) -> None:
        """Waits for `count` matches of `pattern`, in which ^ and $ match at each line."""
        try:
            process.wait_until(
                lambda: len(re.findall(pattern, self.text, re.MULTILINE)) >= count,
                f"match {count} of {pattern!r} on the terminal",
            )
        except BaseException:
            print(self.text)
            raise

    def type(self, keys: str) -> None:
        os.write(self._user_end, keys.encode())

    def resize(self, *, rows: int, columns: int) -> None:
        size = struct.pack("4H", rows, columns, 0, 0)
        fcntl.ioctl(self._user_end, termios.TIOCSWINSZ, size)

    def hang_up(self) -> None:
        """As when the window is closed, or ssh loses its connection."""
        os.close(self._user_end)
