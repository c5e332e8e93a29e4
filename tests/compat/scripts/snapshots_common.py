"""What the scripts for snapshots share: a small model, and faults.

$KILLS lists the step in which each generation loses its last rank. Steps from $SLOW_FROM on
take a second, so that a signal finds the job running.
"""

import json
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

RANK = int(os.environ.get("RANK", "0"))


def network():
    torch.manual_seed(0)
    layers = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 32), nn.Linear(32, 1)
    return nn.Sequential(*layers)


def rows(count):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(count))
    return [{"x": row, "labels": row.sum(0, keepdim=True)} for row in inputs]


def in_step(step):
    """Call once the gradients of `step` are summed, when all ranks have its snapshot."""
    if RANK == 0:
        print(f"step {step}\n", end="", flush=True)
    kills = json.loads(os.environ.get("KILLS", "[]"))
    generation = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    is_last = int(os.environ.get("WORLD_SIZE", "1")) == RANK + 1
    if is_last and step in kills[generation : generation + 1]:
        os.kill(os.getpid(), signal.SIGKILL)
    if step >= int(os.environ.get("SLOW_FROM", "1000")):
        time.sleep(1)


def report(model, **others):
    weights = [value.tolist() for value in model.state_dict().values()]
    Path(f"{os.environ['NAME']}-{RANK}.json").write_text(json.dumps({"weights": weights, **others}))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    os._exit(0)  # Gloo's threads can abort an interpreter that is shutting down.
