"""What the tests of warm starts share."""

import contextlib
import textwrap
from pathlib import Path

from harness import live_processes, wait_until

COLD = r"^muster: warning: workers on \S+ start cold: "

# Notes each process that imports it.
WITNESS = """
import os
PID = os.getpid()
with open("imports", "a") as file:
    file.write(f"{PID}\\n")
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return name


def importers():
    """The pids that have imported a witness."""
    path = Path("imports")
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def process_names():
    names = {}
    for pid in live_processes():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names[pid] = Path(f"/proc/{pid}/comm").read_text().strip()
    return names


def idle_template():
    def find():
        pids = [pid for pid, name in process_names().items() if name == "muster-template"]
        return pids[0] if pids else None

    return wait_until(find, "the end of the import")
