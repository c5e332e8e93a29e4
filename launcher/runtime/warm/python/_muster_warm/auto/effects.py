"""What makes an import unfit to come earlier than it does in the script."""

from __future__ import annotations

import os
import sys

from _muster_warm import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any
else:
    import _signal as signal

_WARNING = 30
_CHUNK = 1 << 20


def _loaded(module: str, attribute: str) -> Any:
    """Bypasses a lazy module's __getattr__."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(attribute)


def random_state() -> object:
    generator = _loaded("random", "_inst")
    return generator and generator.getstate()


def shared_state(*, may_have_seeded: bool) -> dict[str, object]:
    """What both a script and an import may set, so that their order matters."""
    root = _loaded("logging", "root")
    state: dict[str, object] = {
        "the root logger": (root.level, root.handlers[:]) if root else (_WARNING, []),
        "a signal handler": [signal.getsignal(number) for number in range(1, signal.NSIG)],
        "a standard stream": (sys.stdin, sys.stdout, sys.stderr),
        "sys.excepthook": sys.excepthook,
        "the working directory": os.getcwd(),
    }
    # A draw, as rich makes one, shifts the script's numbers, which shows only after a seed.
    if may_have_seeded and (numbers := random_state()):
        state["the state of random"] = numbers
    if generator := _loaded("numpy.random.mtrand", "_rand"):
        _, words, *rest = generator.get_state()
        state["the state of numpy.random"] = words.tobytes(), rest
    if generator := _loaded("torch", "default_generator"):
        state["the state of torch's generator"] = generator.get_state().tolist()
    return state


def libraries() -> set[bytes]:
    """The files whose code is mapped."""
    rows = (line.split(maxsplit=5) for line in linux.read("maps").splitlines())
    return {row[5] for row in rows if len(row) == 6 and b"x" in row[1] and os.path.isfile(row[5])}


def may_read(library: bytes, variables: set[bytes]) -> bool:
    """Native code's getenv cannot be watched, but it needs the variable's name."""
    overlap = max(map(len, variables))
    with open(library, "rb") as file:
        data = b""
        while chunk := file.read(_CHUNK):
            data = data[-overlap:] + chunk
            if any(name + b"\0" in data for name in variables):
                return True
    return False
