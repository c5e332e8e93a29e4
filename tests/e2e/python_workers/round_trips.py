"""What the workers that save and restore a state within one process share."""

import itertools
import json
import struct
import sys
from pathlib import Path

import muster

_folders = (f"folder{number}" for number in itertools.count())


def save(state):
    """Returns a new folder with `state` as that of step 1."""
    folder = next(_folders)
    assert list(muster.steps(1, state, folder)) == [0]
    return folder


def restore(state, folder):
    assert list(muster.steps(1, state, folder)) == []
    return state


def headers(folder):
    """The header of each file, which must have no holes."""
    found = []
    for path in Path(folder).glob("step-*/*.safetensors"):
        data = path.read_bytes()
        (size,) = struct.unpack_from("<Q", data)
        header = json.loads(data[8 : 8 + size])
        assert header.pop("__metadata__")["muster.python"] == "1" and size % 8 == 0
        edges = [0, *itertools.chain(*sorted(each["data_offsets"] for each in header.values()))]
        assert edges[::2] == [*edges[1::2], len(data) - 8 - size]
        found.append(header)
    return found


def run_checks():
    for name, check in [*vars(sys.modules["__main__"]).items()]:
        if name.startswith("check_"):
            check()
    print("all checks passed")
