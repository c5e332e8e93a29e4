"""`./dev compat jupyter`: `muster.launch` in a real Jupyter kernel."""

import json
from pathlib import Path

import pytest
from harness import run

pytestmark = pytest.mark.timeout(600)

DEFINE = """
import muster, os, signal, torch
import torch.distributed as dist

def train(weights):
    dist.init_process_group("gloo")
    os.write(1, f"training on {dist.get_rank()}\\n".encode())
    dist.all_reduce(weights)
    weights += dist.get_rank()
    dist.destroy_process_group()
    return weights

def check(rank):
    assert rank != "1", "loss is NaN"

def hold():
    try:
        print("interrupt me")
        signal.pause()
    except KeyboardInterrupt:
        print("saved")
"""


def test_a_result_a_failure_and_an_interrupt(prefix, compat_python):
    cells = [
        DEFINE,
        "print(muster.launch(train, [torch.ones(1)], nproc_per_node=2))",
        "muster.launch(lambda: check(os.environ['RANK']), nproc_per_node=2)",
        "muster.launch(hold)",
        "print(muster.launch(lambda: 7))",
    ]
    command = [compat_python("jupyter"), Path(__file__).with_name("scripts") / "notebook.py"]
    notebook = run(*command, *cells, env={"PYTHONPATH": prefix / "lib/python"}, timeout=500)
    _, trained, failed, interrupted, afterwards = json.loads(notebook.stdout)

    assert sorted(trained["stdout"].splitlines()) == [
        "[tensor([2.]), tensor([3.])]",
        "training on 0",
        "training on 1",
    ]
    assert failed["error"] == "JobFailedError"
    assert "rank 1" in failed["message"]
    assert 'assert rank != "1", "loss is NaN"' in failed["message"]
    assert "AssertionError: loss is NaN" in failed["stderr"]
    assert interrupted["error"] == "KeyboardInterrupt"
    assert interrupted["stdout"] == "interrupt me\nsaved\n"
    assert afterwards["stdout"] == "[7]\n"
