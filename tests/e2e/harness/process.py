"""Starting processes, reading their output and waiting for them."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pytest

from harness import linux, sanitizer

T = TypeVar("T")

# Generous, since it bounds only tests that fail, and PyTorch starts slowly on a busy machine.
TIMEOUT = 60.0 * sanitizer.SLOWNESS

_SHOWN_BYTES = 16_000

started: list["Process"] = []

needs_system_libraries = pytest.mark.skipif(
    bool(linux.CONDA_PATH), reason="this build has conda-forge's shared libraries"
)


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Returns the first true value of `condition`, or fails the test, naming `what`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout:g} s for {what}")
        time.sleep(0.005)
    return value


def live_processes() -> dict[int, str]:
    """The command line of each process of this test, by pid. Zombies do not count."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        pid = int(folder.name)
        try:
            state = (folder / "stat").read_bytes().rpartition(b")")[2].split()[0]
            command = (folder / "cmdline").read_bytes()
        except (FileNotFoundError, ProcessLookupError):
            continue
        if pid not in (1, os.getpid()) and state != b"Z":
            found[pid] = command.replace(b"\0", b" ").decode(errors="replace").strip()
    return found


def clean_environment() -> dict[str, str]:
    """All that a process inherits. `python3` on this PATH is the one that runs the tests."""
    return {
        "PATH": f"{Path(sys.executable).parent}:{linux.SYSTEM_PATH}",
        "HOME": tempfile.gettempdir(),
        "TMPDIR": tempfile.gettempdir(),
        # The user's secret and state are no litter, for the tests that look for that in TMPDIR.
        "XDG_CONFIG_HOME": str(Path(tempfile.gettempdir()).with_name("config")),
        "XDG_STATE_HOME": str(Path(tempfile.gettempdir()).with_name("state")),
        "LANG": "C.UTF-8",
    } | sanitizer.options()


class Process:
    """A process in a session of its own, with stdout and stderr kept in separate files.

    `env` is added to a clean environment; a value of None removes a variable. Other options
    go to subprocess.Popen, which is then `self.popen`: pass `stdin`, `stdout` or `stderr` to
    use a pipe or a terminal. By default stdin is empty.
    """

    def __init__(
        self, *command: object, env: Mapping[str, object] | None = None, **options: Any
    ) -> None:
        self.command = [str(word) for word in command]
        env = env or {}
        preload = sanitizer.preload() if "lib/python" in str(env.get("PYTHONPATH")) else {}
        variables = {**clean_environment(), **preload, **env}
        # Beside the test's temporary folder, so that tests can check that one for litter.
        self._folder = Path(tempfile.mkdtemp(dir=Path(tempfile.gettempdir()).parent))
        with (
            open(self._folder / "stdout", "ab") as stdout,
            open(self._folder / "stderr", "ab") as stderr,
        ):
            defaults: dict[str, Any] = {
                "stdin": subprocess.DEVNULL,
                "stdout": stdout,
                "stderr": stderr,
                "start_new_session": True,
            }
            self.popen: subprocess.Popen[Any] = subprocess.Popen(
                self.command,
                env={name: str(value) for name, value in variables.items() if value is not None},
                **(defaults | options),
            )
        self.pid = self.popen.pid
        started.append(self)

    def output(self, stream: str) -> bytes:
        """Every byte written so far to "stdout" or "stderr"."""
        return (self._folder / stream).read_bytes()

    @property
    def stdout(self) -> str:
        return self.output("stdout").decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.output("stderr").decode(errors="replace")

    @property
    def returncode(self) -> int | None:
        """None while it runs; -N if signal N killed it."""
        return self.popen.poll()

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def kill(self) -> None:
        """Kills this process alone, and reaps it."""
        self.signal(signal.SIGKILL)
        self.wait()

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Returns `returncode` once there is one, or fails the test."""
        wait_until(lambda: self.returncode is not None, f"the end of {self}", timeout)
        return self.popen.returncode

    def wait_for_output(
        self, pattern: str, *, count: int = 1, stream: str | None = None, timeout: float = TIMEOUT
    ) -> re.Match[str]:
        """Returns match number `count` of `pattern`, in which ^ and $ match at each line.

        Searches `stream`, or else stdout and then stderr, always from the start. Fails the
        test on a timeout, or if the process ends without such output.
        """

        def find() -> re.Match[str] | None:
            ended = self.returncode is not None
            texts = [getattr(self, stream)] if stream else [self.stdout, self.stderr]
            matches = [m for text in texts for m in re.finditer(pattern, text, re.MULTILINE)]
            if len(matches) >= count:
                return matches[count - 1]
            if ended:
                pytest.fail(f"{self} ended with {len(matches)} of {count} matches of {pattern!r}")
            return None

        return wait_until(find, f"match {count} of {pattern!r} from {self}", timeout)

    def transcript(self) -> str:
        """The command, its state and its output, for the report of a failed test."""
        state = "still running" if self.returncode is None else f"status {self.returncode}"
        lines = [f"$ {shlex.join(self.command)}", f"[{state}]"]
        for stream in ("stdout", "stderr"):
            data = self.output(stream)
            if len(data) > 2 * _SHOWN_BYTES:
                gap = f"\n[{len(data) - 2 * _SHOWN_BYTES} bytes left out]\n".encode()
                data = data[:_SHOWN_BYTES] + gap + data[-_SHOWN_BYTES:]
            if data:
                lines += [f"[{stream}]", data.decode(errors="replace").rstrip("\n")]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<process {self.pid}: {Path(self.command[0]).name}>"


def start(*command: object, **options: Any) -> Process:
    """Starts a Process. Words of the command may be paths and numbers."""
    return Process(*command, **options)


def as_user(number: int) -> list[str]:
    """The words that run a command as another user. Skips the test if there is none."""
    words = ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]
    if run(*words, "true", status=None).returncode != 0:
        pytest.skip("there is no other user to become")
    return words


def run(
    *command: object, status: int | None = 0, timeout: float = TIMEOUT, **options: Any
) -> Process:
    """Runs a Process to its end, which must be with `status` unless that is None."""
    process = start(*command, **options)
    actual = process.wait(timeout)
    if status is not None and actual != status:
        pytest.fail(f"{process} ended with status {actual}, not {status}")
    return process
