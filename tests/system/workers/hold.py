"""hold.py FOLDER: notes its start and signals there, and obeys the files that the test makes."""

import os
import signal
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
rank, generation = os.environ["RANK"], os.environ["MUSTER_GENERATION"]


def note(event):
    draft = folder / f"draft.{rank}"
    draft.write_text(f"{os.uname().nodename} {os.getpid()}")
    draft.rename(folder / f"{event}.{generation}.{rank}")


def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("saved")
    sys.exit(143)


signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR1, lambda *_: note("warned"))
note("started")
while not (folder / "done").exists():
    if (folder / "fail").exists():
        sys.exit(3)
    if (folder / f"swell.{generation}.{rank}").exists():
        hoard = [b"x" * 2**24 for _ in range(128)]
    time.sleep(0.5)
