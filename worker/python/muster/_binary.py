"""Finding the `muster` binary that belongs to this package."""

import os

from muster._errors import UnavailableError
from muster._native import lib


def find_binary() -> str:
    """In the same order as the library, when it starts an agent of its own."""
    import shutil

    beside = os.path.join(os.path.dirname(os.path.dirname(lib._name)), "bin/muster")
    given = os.environ.get("MUSTER_BINARY")
    for name in [given] if given else [beside, "muster"]:
        if found := shutil.which(name):
            return os.path.abspath(found)
    where = f"{given}, which MUSTER_BINARY names" if given else f"{beside} or on PATH"
    raise UnavailableError(
        f"There is no muster binary at {where}. Install muster again, or set MUSTER_BINARY."
    )
