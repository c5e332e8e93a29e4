"""DDP with dropout, batch norm and a stateful loader. Rank 1 is killed in steps 1 and 5."""

import os
import signal
from pathlib import Path

import muster
import torch
import torch.distributed as dist
from torch import nn

STEPS = 8


class Loader:
    """Like PyTorch's, it draws a seed whenever it is iterated."""

    def __init__(self):
        self.position = 0

    def __iter__(self):
        torch.rand(1)
        return self

    def __next__(self):
        self.position += 1
        generator = torch.Generator().manual_seed(100 * self.position + rank)
        return torch.randn(16, 8, generator=generator)

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def train(make_loop, killed_in=None):
    torch.manual_seed(rank)
    layers = nn.Linear(8, 64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 64), nn.Linear(64, 1)
    module, loader = nn.Sequential(*layers), Loader()
    model = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loop = make_loop({"model": model, "optimizer": optimizer, "loader": loader})
    for step, batch in zip(loop, loader):
        optimizer.zero_grad(set_to_none=False)
        (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        if step == killed_in and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.step()
    return repr([value.tolist() for value in model.state_dict().values()])


def loop_with_snapshots(state):
    loop = muster.steps(STEPS, state, "checkpoints", every=1)
    print(f"rank {rank} starts at {loop.start}\n", end="", flush=True)
    return loop


dist.init_process_group("gloo")
rank, generation = dist.get_rank(), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if generation == 0:
    Path(f"undisturbed{rank}").write_text(train(lambda state: range(STEPS)))
Path(f"resumed{rank}").write_text(train(loop_with_snapshots, {0: 1, 1: 5}.get(generation)))
dist.barrier()
os._exit(0)  # Gloo's threads outlive the group, and can abort an interpreter that is shutting down
