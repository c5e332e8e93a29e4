"""Runs `muster run` for `launch`, and shows its output where Python's own goes."""

from __future__ import annotations

import codecs
import os
import selectors
import signal
import subprocess
import sys

# Has the job stopped if its caller dies, as when a notebook's kernel restarts. Unlike a
# preexec_fn, this is safe in a caller that has threads.
_TIE_TO_PARENT = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
_KEPT_CHARACTERS = 4000


class _Relay:
    """A notebook shows what is written to sys.stdout, and not what goes to the descriptor."""

    def __init__(self, job: subprocess.Popen[bytes]) -> None:
        self.end_of_stderr = ""
        self._selector = selectors.PollSelector()
        for name in ("stdout", "stderr"):
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            self._selector.register(getattr(job, name), selectors.EVENT_READ, (name, decoder))

    def run(self, *, show: bool = True) -> None:
        """Returns at the end of both streams. After an exception, it can go on."""
        while self._selector.get_map():
            for key, _ in self._selector.select():
                name, decoder = key.data
                data = os.read(key.fd, 1 << 16)
                if not data:
                    self._selector.unregister(key.fileobj)
                text = decoder.decode(data, final=not data)
                if name == "stderr":
                    self.end_of_stderr = (self.end_of_stderr + text)[-_KEPT_CHARACTERS:]
                if show and text and (stream := getattr(sys, name)):
                    encoding = getattr(stream, "encoding", None) or "utf-8"
                    stream.write(text.encode(encoding, "replace").decode(encoding))
                    stream.flush()


def run(command: list[str], variables: dict[str, str]) -> tuple[int, str]:
    """Returns the exit status and the end of stderr. Never leaves the job running."""
    # In a session of its own, it gets each interrupt once: from here. A second would kill.
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _TIE_TO_PARENT, str(os.getpid()), *command],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as job:
        relay = _Relay(job)
        try:
            relay.run()
        except BaseException as error:
            _stop(job, relay, error)
            raise
    status = job.returncode
    return status if status >= 0 else 128 - status, relay.end_of_stderr.strip()


def _stop(job: subprocess.Popen[bytes], relay: _Relay, cause: BaseException) -> None:
    while True:
        try:
            job.send_signal(
                signal.SIGINT if isinstance(cause, KeyboardInterrupt) else signal.SIGTERM
            )
            # Any other cause may be that writing fails.
            relay.run(show=isinstance(cause, (KeyboardInterrupt, SystemExit)))
            job.wait()
            return
        except BaseException as error:
            cause = error
