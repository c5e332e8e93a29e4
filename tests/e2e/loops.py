"""What tests/workers/stepper.cc has done, and what is in its folder."""

from collections import Counter
from pathlib import Path

from harness import wait_until

# A job that goes on until the file `done` exists, and then soon ends.
LONG = ("total=3000", "step_ms=20", "barrier=1")


def steps(generation=None, rank=None):
    """The steps that were begun, in order."""
    path = Path("steps")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    entries = [[int(word) for word in line.split()] for line in lines]
    return [step for g, r, step in entries if generation in (None, g) and rank in (None, r)]


def await_steps(generation, count=5):
    wait_until(lambda: len(steps(generation, 0)) >= count, f"steps in generation {generation}")


def assert_no_step_repeated(total=None):
    done = steps(rank=0)
    assert done == list(range(total or len(done)))
    assert len(set(Counter(steps()).values())) == 1 or total, "the ranks stopped at different steps"


def checkpoints(folder="checkpoints"):
    return sorted(int(path.name[5:]) for path in Path(folder).glob("step-" + "[0-9]" * 8))


def checkpoint(step):
    return Path(f"checkpoints/step-{step:08}")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
