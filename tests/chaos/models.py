"""Each function gives a model, its optimizer, and what makes a step's gradients and loss."""

from collections.abc import Callable
from typing import Any

import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]
from torch import nn

Training = tuple[Any, Any, Callable[[int], float]]


def loss_of(model: Any, inputs: Any) -> Any:
    return (model(inputs) - inputs.sin().sum(1, keepdim=True)).square().mean()


def ddp() -> Training:
    """For a job of fixed size: data, dropout and batch norm depend on each rank's own state."""
    torch.manual_seed(0)
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    torch.manual_seed(1 + dist.get_rank())

    def loss_at(_step: int) -> float:
        loss = loss_of(model, torch.randn(16, 8))
        loss.backward()
        return float(loss.detach())

    return model, torch.optim.Adam(model.parameters(), lr=0.003), loss_at


def fsdp2() -> Training:
    """It reaches the same weights on any number of ranks, since no result is rounded by them."""
    from torch.distributed.fsdp import fully_shard  # type: ignore[import-not-found]

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 17), nn.Tanh(), nn.Linear(17, 1))
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    model.set_gradient_divide_factor(1.0)
    model.set_force_sum_reduction_for_comms(True)

    def loss_at(step: int) -> float:
        loss = loss_of(model, torch.randn(16, 8, generator=torch.Generator().manual_seed(step)))
        # Adding the other ranks' zeros is exact in any order.
        (loss * (step % dist.get_world_size() == dist.get_rank())).backward()
        return float(loss.detach())

    # Multiplying by a power of two is exact, however a shard is cut into vectors.
    return model, torch.optim.SGD(model.parameters(), lr=2**-6, momentum=0.5), loss_at


MODELS = {"ddp": ddp, "fsdp2": fsdp2}
