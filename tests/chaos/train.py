"""Trains a small model from a checkpoint, to the same weights on any number of ranks.

Usage: train.py SECONDS_PER_STEP, in the run's folder. It runs until the step that the file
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

SHARDS = 6
STEPS_PER_CHECKPOINT = 5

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


def train(seconds_per_step: float) -> None:
    # Imported late, so that the journal shows this worker during the seconds that it takes.
    import torch  # type: ignore[import-not-found]
    import torch.distributed as dist  # type: ignore[import-not-found]

    raise_if_told()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    parameters = list(model.parameters())
    weights = torch.nn.utils.parameters_to_vector(parameters).detach()
    # Training forgets an early error, and a hash chained over all steps does not.
    step, history = 0, ""
    if Path("checkpoint.json").exists():
        saved = json.loads(Path("checkpoint.json").read_text())
        step, history, weights = saved["step"], saved["history"], torch.tensor(saved["weights"])

    while True:
        raise_if_told()
        torch.nn.utils.vector_to_parameters(weights, parameters)
        # A row for each shard: adding the other ranks' zeros is exact in any order.
        gradients = torch.zeros(SHARDS, len(weights))
        for shard in range(rank, SHARDS, world_size):
            torch.manual_seed(step * SHARDS + shard)
            inputs = torch.randn(16, 8)
            loss = (model(inputs) - inputs.sin().sum(1, keepdim=True)).square().mean()
            parts = torch.autograd.grad(loss, parameters)
            gradients[shard] = torch.nn.utils.parameters_to_vector(parts)
        dist.all_reduce(gradients)
        weights = weights - 0.02 * gradients.mean(0)
        history = hashlib.sha256(history.encode() + weights.numpy().tobytes()).hexdigest()
        step += 1

        last_step = Path("last_step")
        finished = torch.tensor(int(last_step.exists() and step >= int(last_step.read_text())))
        dist.broadcast(finished, 0)
        if rank == 0 and (finished or step % STEPS_PER_CHECKPOINT == 0):
            state = {"step": step, "history": history, "weights": weights.tolist()}
            Path("checkpoint.new").write_text(json.dumps(state))
            Path("checkpoint.new").replace("checkpoint.json")
        training.set()
        beat()
        note("step")
        if finished:
            break
        time.sleep(seconds_per_step)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: told_to_raise.set())
    threading.Thread(target=beat_while_starting, daemon=True).start()
    beat()  # A rank that has never beaten is not missed while others beat.
    note("start")
    train(float(sys.argv[1]))
