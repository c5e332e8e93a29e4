"""Trains one of the models of models.py in muster.steps.

Usage: train.py MODEL SECONDS_PER_STEP, in the run's folder. It runs until the step that the file
`last_step` names, once there is one. SIGUSR1 makes it raise an exception.
"""

import hashlib
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

SECONDS_PER_CHECKPOINT = 30

told_to_raise = threading.Event()
training = threading.Event()


def note(event: str) -> None:
    env = os.environ
    with open("journal", "a") as journal:
        journal.write(
            f"{event} {env['MUSTER_GENERATION']} {socket.gethostname()} {env['RANK']} "
            f"{env['WORLD_SIZE']} {env['TORCHELASTIC_RESTART_COUNT']} {os.getpid()}\n"
        )


def beat() -> None:
    Path(os.environ["MUSTER_HEARTBEAT_FILE"]).touch()


def beat_while_starting() -> None:
    """On a busy machine, importing PyTorch takes longer than a hang may."""
    while not training.wait(0.2):
        beat()


def raise_if_told() -> None:
    if told_to_raise.is_set():
        raise RuntimeError("an injected exception")


def train(kind: str, seconds_per_step: float) -> None:
    # Imported late, so that the journal shows this worker during the seconds that it takes.
    import muster
    import torch  # type: ignore[import-not-found]
    import torch.distributed as dist  # type: ignore[import-not-found]
    from models import MODELS  # type: ignore[import-not-found]

    raise_if_told()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model, optimizer, loss_at = MODELS[kind]()
    # Training forgets an early error, and a hash chained over all steps does not.
    progress = {"history": ""}
    state = {"model": model, "optimizer": optimizer, "progress": progress}

    # A job that started afresh would reach the same weights too.
    newest = max((int(path.name[5:]) for path in Path("checkpoints").glob("step-*")), default=0)
    dist.barrier()
    loop = muster.steps(10**9, state, "checkpoints", checkpoint_interval=SECONDS_PER_CHECKPOINT)
    if loop.start < newest:
        Path("violation").write_text(f"resumed from {loop.start}, before checkpoint {newest}")

    for step in loop:
        raise_if_told()
        optimizer.zero_grad()
        loss = loss_at(step)
        optimizer.step()
        history = f"{progress['history']} {loss.hex()}"
        progress["history"] = hashlib.sha256(history.encode()).hexdigest()

        last_step = Path("last_step")
        finished = torch.tensor(int(last_step.exists() and step >= int(last_step.read_text())))
        dist.broadcast(finished, 0)
        training.set()
        note("step")
        if rank == 0:
            with open("steps", "a") as steps:
                steps.write(f"{step}\n")
        if finished:
            break
        time.sleep(seconds_per_step)

    weights = {
        name: (value.full_tensor() if hasattr(value, "full_tensor") else value).tolist()
        for name, value in model.state_dict().items()
    }
    if rank < 2:
        result = {"step": step, "weights": weights, **progress}
        Path(f"result{rank}.json").write_text(json.dumps(result))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: told_to_raise.set())
    threading.Thread(target=beat_while_starting, daemon=True).start()
    beat()  # A rank that has never beaten is not missed while others beat.
    note("start")
    train(sys.argv[1], float(sys.argv[2]))
