"""The folder of a `launch`, which has the same path on each host and a courier there.

So the function and the results need no shared file system, and no route but ssh.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from muster._errors import UnavailableError
from muster._launch import courier

_SSH_OPTIONS = ["-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=20"]
_SECONDS_TO_CLEAN_UP = 10


def _shell_on(host: str | None) -> list[str]:
    """Reaches a host as `muster run --hosts` does."""
    if host is None:
        return ["/bin/sh"]
    ssh = os.environ.get("MUSTER_SSH") or "ssh"
    options = _SSH_OPTIONS if os.path.basename(ssh.partition(" ")[0]) == "ssh" else []
    return ["/bin/sh", "-c", f'exec {ssh} "$@"', "sh", *options, host, "sh"]


class _Link:
    """The connection to one courier."""

    def __init__(self, host: str | None, python: str, folder: str) -> None:
        self._host, self._python = host, python
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, it outlasts Ctrl-C, and then cleans up.
        self._process = subprocess.Popen(
            _shell_on(host),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        source = Path(courier.__file__).read_text(encoding="utf-8")
        self._script = shlex.join(["exec", python, "-I", "-c", source, folder]) + "\n"

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            self.hang_up()
            self._wait()
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            remedy = "Make room in the temporary folder."
            if self._host:
                remedy = f"ssh must log in there unasked, and find {self._python} and room in /tmp."
            raise UnavailableError(
                f"Cannot exchange files with {self._host or 'a process on this machine'}: "
                f"{said.rstrip('.') or 'the connection closed'}. {remedy}"
            ) from None

    def start(self) -> None:
        with self._talking():
            self._requests.write(os.fsencode(self._script))
            self._requests.flush()

    def await_start(self) -> None:
        """Until then the shell might take a request for its own input. A login may print, too."""
        with self._talking():
            if not any(line.endswith(courier.READY) for line in self._answers):
                raise EOFError

    def ask(self, request: str | dict[str, bytes]) -> dict[str, bytes]:
        with self._talking():
            pickle.dump(request, self._requests, protocol=4)
            self._requests.flush()
            files: dict[str, bytes] = pickle.load(self._answers)
            return files

    def hang_up(self) -> None:
        self._answers.close()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _wait(self) -> None:
        try:
            self._process.wait(_SECONDS_TO_CLEAN_UP)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        self._wait()
        self._errors.close()


class Folders:
    """Within a `with` block, `path` is a folder on this machine and on each of `hosts`."""

    def __init__(self, hosts: list[str] | None, python: str) -> None:
        parent = "/tmp" if hosts else tempfile.gettempdir()
        self.path = os.path.join(parent, "muster-launch-" + secrets.token_hex(12))
        # One colon comes before a number of workers, and more belong to an IPv6 address.
        logins = [host.split(":")[0] if host.count(":") == 1 else host for host in hosts or []]
        # The front end checks the folder of --report, so this machine always has one.
        self._hosts: list[str | None] = [None, *dict.fromkeys(logins)]
        self._python = python
        self._links: list[_Link] = []

    def __enter__(self) -> Folders:
        return self

    def __exit__(self, *_exception: object) -> None:
        for link in self._links:
            link.hang_up()
        for link in self._links:
            link.close()

    def send(self, files: dict[str, bytes]) -> None:
        # The sshd of a jump host drops logins from the tenth unfinished one on.
        for first in range(0, len(self._hosts), 8):
            for host in self._hosts[first : first + 8]:
                self._links.append(_Link(host, self._python if host else sys.executable, self.path))
                self._links[-1].start()
            for link in self._links[first:]:
                link.await_start()
                link.ask(files)

    def fetch(self, prefix: str) -> tuple[dict[str, bytes], UnavailableError | None]:
        """The files whose names start so, and the error if a host is lost: it may have had none."""
        files, lost = {}, None
        for link in self._links:
            try:
                files.update(link.ask(prefix))
            except UnavailableError as error:
                lost = lost or error
        return files, lost
