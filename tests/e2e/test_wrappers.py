"""A worker is often a shell script around the real program, and must fare no worse for it."""

import signal
import sys
from pathlib import Path

import pytest
from harness import run, start

# Takes a while to answer a signal, as a checkpoint does. SIGTERM would kill it.
SAVER = """
import os, signal, sys, time

def save(number, frame):
    time.sleep(0.5)
    os.write(1, b"saved\\n")  # print would refuse, if the signal came within the one below
    sys.exit(0)

for number in (signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, save)
print("up", flush=True)
while True:
    time.sleep(0.05)  # pause would sleep through a signal that came just before it
"""


def start_wrapped(muster, *flags):
    Path("saver.py").write_text(SAVER)
    job = start(muster, "run", *flags, "bash", "-c", f"{sys.executable} saver.py; echo after")
    job.wait_for_output("^up$")
    return job


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
def test_the_program_saves_although_its_wrapper_dies_of_the_stop_signal(muster, number):
    job = start_wrapped(muster, f"--signals-to-handle={number.name}")
    job.signal(number)
    assert job.wait() == 128 + number
    assert job.stdout == "up\nsaved\n"


def test_a_forwarded_signal_passes_over_a_wrapper_with_no_trap(muster):
    job = start_wrapped(muster)
    job.signal(signal.SIGUSR1)
    assert job.wait() == 0
    assert job.stdout == "up\nsaved\nafter\n"


def test_a_filter_that_has_yet_to_take_up_its_pipe_is_spared_too(muster):
    busy = "for ((i = 0; i < 30000; i++)); do :; done"
    script = f"exec 7< <(echo last); {{ {busy}; cat <&7; }} </dev/null &"
    assert run(muster, "run", "bash", "-c", script).stdout == "last\n"


def test_a_filter_passes_on_the_last_output(muster):
    """Guarantee 7: a filter outlives the worker, and is no leftover until it has drained."""
    script = 'exec > >(sleep 0.3; while read -r line; do echo "> $line"; done); seq 300'
    job = run(muster, "run", "bash", "-c", script)
    assert job.stdout.splitlines() == [f"> {number}" for number in range(1, 301)]
