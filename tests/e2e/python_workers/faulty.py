"""A PyTorch script that knows nothing of muster. Rank 2, or the last, does what ARGUMENT says.

It does so in step 5 of the first generation. The job ends once the file `done` exists.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAULT, *OPTIONS = sys.argv[1:]


def load_batch():
    Path("stuck").touch()
    # Unlike pathlib, this puts no frame above ours.
    while not os.access("resume", os.F_OK):
        time.sleep(0.05)


def evaluate():
    while not Path("resume").exists():
        print("evaluating", flush=True)
        time.sleep(0.2)


def compute():
    while not Path("resume").exists():
        time.sleep(1.5)
        print("computing", flush=True)


def keep_logging():
    while True:
        print("log", flush=True)
        time.sleep(0.2)


def save(*_):
    time.sleep(2)
    Path(f"saved.{rank}").touch()
    os._exit(0)


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
odd = rank == min(2, size - 1) and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
if "logs" in OPTIONS and rank == 0:
    threading.Thread(target=keep_logging, daemon=True).start()
if "handler" in OPTIONS:
    signal.signal(signal.SIGTERM, save)
if "pairs" in OPTIONS:
    pair, _ = dist.new_subgroups(2)
if FAULT == "overlaps":
    side = dist.new_group()
if "ddp" in OPTIONS:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(sys.maxsize):
    fault = FAULT if odd and step == 5 else None
    time.sleep(0.15 if odd and FAULT == "slow" and not Path("resume").exists() else 0.05)
    if odd and FAULT == "uneven" and step % 20 == 19:
        time.sleep(2)
    if "beats" in OPTIONS:
        Path(os.environ["MUSTER_HEARTBEAT_FILE"]).touch()
    if "pipeline" in OPTIONS and rank < size - 1:
        dist.recv(torch.zeros(1), rank + 1)
    if fault == "stuck":
        load_batch()
    elif fault == "evaluates":
        evaluate()
    elif fault == "overlaps":
        later = dist.all_reduce(torch.zeros(1), group=side, async_op=True)
        compute()
    elif fault == "exits":
        sys.exit()
    elif fault == "barrier":
        dist.barrier()
    if "pipeline" in OPTIONS and rank > 0:
        dist.isend(torch.zeros(1), rank - 1).wait()
    if "pairs" in OPTIONS and fault != "skips":
        dist.all_reduce(torch.zeros(2), group=pair)
    if "ddp" in OPTIONS:
        model(torch.ones(4)).sum().backward()
        optimizer.step()
    done = torch.full((8 if fault == "shape" else 4,), float(Path("done").exists()))
    dist.all_reduce(done)
    if FAULT == "overlaps" and step == 5:
        (later if odd else dist.all_reduce(torch.zeros(1), group=side, async_op=True)).wait()
    if step == 2 or (rank == 0 and "prints" in OPTIONS):
        print(f"step {step} of rank {rank}", flush=True)
    if done.any():
        break
dist.barrier()
os._exit(0)  # Gloo's threads can abort an interpreter that is shutting down.
