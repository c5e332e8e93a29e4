"""Keeps the folder of a `launch` on one machine, until its input ends. It needs no muster.

Requests and answers are pickles. A dict has files to write, and a string asks for the files whose
names start with it.
"""

import os
import pickle
import shutil
import sys
from pathlib import Path

READY = b"muster's courier is ready\n"


def serve(folder: Path) -> None:
    answers = sys.stdout.buffer
    answers.write(READY)
    while True:
        answers.flush()
        try:
            request = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        found = {}
        if isinstance(request, str):
            found = {file.name: file.read_bytes() for file in folder.glob(request + "*")}
        else:
            for name, data in request.items():
                (folder / name).write_bytes(data)
        pickle.dump(found, answers, protocol=4)


def main() -> None:
    folder = Path(sys.argv[1])
    # Hosts may share it.
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        sys.exit(f"{folder} belongs to another user")
    try:
        serve(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
