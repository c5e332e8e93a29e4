"""`python -m muster` is the `muster` command, with this Python for the workers."""

import os
import signal
import sys

from muster._binary import find_binary
from muster._errors import UnavailableError


def main() -> None:
    try:
        binary = find_binary()
    except UnavailableError as error:
        print(f"muster: {error}", file=sys.stderr)
        sys.exit(127)
    # Under `exec`, the tool chooses the Python.
    if sys.argv[1:2] != ["exec"] and not os.environ.get("PYTHON_EXEC"):
        os.environ["PYTHON_EXEC"] = sys.executable
    # Python ignores these, and the binary would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(binary, [binary, *sys.argv[1:]])


if __name__ == "__main__":
    main()
