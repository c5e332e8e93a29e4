"""FSDP2 and other DTensors. A job of 4 ranks saves, and one of 3 then takes over."""

import os

import muster
import torch
import torch.distributed as dist
from checks import raises
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

GRID = torch.arange(35.0).reshape(5, 7)


class Bundle:
    """Hides an optimizer, so that nothing shows how to shard its state."""

    def __init__(self, optimizer):
        self.state_dict, self.load_state_dict = optimizer.state_dict, optimizer.load_state_dict


def train(total, folder, seed, mesh, hide=lambda optimizer: optimizer):
    """Returns the whole weights and moments. The layers' shards are uneven, and some are empty."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 7), nn.Dropout(), nn.Linear(7, 1))
    if mesh:
        fully_shard(model[0], mesh=mesh)
        fully_shard(model, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    torch.manual_seed(seed + rank)
    for _ in muster.steps(total, {"model": model, "optimizer": hide(optimizer)}, folder):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
    tensors = [*model.parameters(), *(optimizer.state[p]["exp_avg"] for p in model.parameters())]
    assert all(isinstance(each, DTensor) == bool(mesh) for each in tensors)
    return [(each.full_tensor() if mesh else each).tolist() for each in tensors]


def loaded(folder):
    saved = muster.load(folder)
    moments = (each["exp_avg"] for each in saved["optimizer"]["state"].values())
    return [each.tolist() for each in (*saved["model"].values(), *moments)]


def keep(tensor, folder):
    list(muster.steps(1, {"tensor": tensor}, folder))
    return tensor


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
line = init_device_mesh("cpu", (size,))
if size == 4:
    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    for name, mesh in (("fsdp", line), ("hsdp", square)):
        train(2, name, 10, mesh)
        result = train(4, name, 20, mesh)
        assert result == train(4, f"undisturbed-{name}", 10, mesh) == loaded(name)
    keep(distribute_tensor(GRID, square, [Shard(1), Shard(0)]), "grid")
    keep(DTensor.from_local(GRID * rank, line, [Partial()]), "partial")
    partial = keep(DTensor.from_local(GRID * 0, line, [Partial()]), "partial")
    assert partial.to_local().equal(GRID * rank)
else:
    assert train(4, "fsdp", 30, line) == loaded("fsdp")
    assert train(4, "hsdp", 30, line) == loaded("hsdp")
    assert train(4, "hsdp", 30, None) == loaded("hsdp")
    assert train(5, "fsdp", 30, line) == loaded("fsdp")
    hidden = train(2, "hidden", 10, line, Bundle)
    assert train(2, "hidden", 20, line, Bundle) == hidden
    for placement in (Shard(0), Shard(1), Replicate()):
        grid = keep(distribute_tensor(GRID * 0, line, [placement]), "grid")
        assert grid.full_tensor().equal(GRID)
    with raises(muster.InvalidStateError, "tensor has Partial.*Resume with the number of ranks"):
        keep(DTensor.from_local(GRID * 0, line, [Partial()]), "partial")
print("all checks passed", flush=True)
dist.barrier()
os._exit(0)  # Gloo's threads outlive the group, and can abort an interpreter that is shutting down
