"""What the workers share. Each runs its functions named check_*, in order, on every rank."""

import contextlib
import re
import sys
from types import SimpleNamespace

import muster


@contextlib.contextmanager
def raises(kind, pattern=""):
    caught = SimpleNamespace()
    try:
        yield caught
    except kind as error:
        assert re.search(pattern, str(error)), f"{error!r} does not match {pattern!r}"
        caught.error = error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def run_checks():
    functions = vars(sys.modules["__main__"])
    checks = [function for name, function in functions.items() if name.startswith("check_")]
    assert checks
    with muster.init() as job:
        for check in checks:
            check(job.rank, job.world_size)
            muster.barrier()
    print("all checks passed")
