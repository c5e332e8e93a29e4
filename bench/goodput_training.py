"""The state and the step that all workers of the goodput benchmark share."""

import json
import os
import signal
import time
from collections.abc import Mapping
from typing import Any

import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

STEP_SECONDS = 0.2
NODE = int(os.environ["BENCH_NODE"])

_LAYERS = 32
_STRIDE = 16 * 1024  # a step changes one float32 in so many


def report(kind: str, **fields: object) -> None:
    with open("reports", "wb", buffering=0) as pipe:
        pipe.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")


def _require(what: str, *, holds: bool) -> None:
    if not holds:
        # An exit alone would only lead to another restart.
        report("wrong", text=f"node {NODE} has a wrong state {what}")
        raise SystemExit(1)


def _rank() -> int:
    return int(dist.get_rank()) if dist.is_initialized() else NODE


def _sum_of_steps(done: int) -> int:
    return done * (done + 1) // 2


class Training:
    """The state has no values until `fill` or a restore, so a restore cannot pass by chance."""

    def __init__(self) -> None:
        self._length = int(os.environ["BENCH_STATE_BYTES"]) // (2 * _LAYERS * 4)
        self.model = torch.nn.ParameterList(torch.empty(self._length) for _ in range(_LAYERS))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)
        for weight in self.model:
            self.optimizer.state[weight]["momentum_buffer"] = torch.empty(self._length)

    def tensors(self) -> dict[str, Any]:
        tensors = {}
        for layer, weight in enumerate(self.model):
            tensors[f"weight{layer}"] = weight.detach()
            tensors[f"momentum{layer}"] = self.optimizer.state[weight]["momentum_buffer"]
        return tensors

    def load(self, saved: Mapping[str, Any]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(saved[name])

    def _expected(self, index: int, done: int) -> Any:
        values = torch.arange(index, index + self._length, dtype=torch.float32)
        values[::_STRIDE] = index + _sum_of_steps(done)
        return values

    def fill(self) -> None:
        for index, tensor in enumerate(self.tensors().values()):
            tensor.copy_(self._expected(index, 0))

    def check_resume(self, done: int) -> None:
        """Reads only what steps change, since this is on the clock."""
        for index, tensor in enumerate(self.tensors().values()):
            right = (tensor[::_STRIDE] == index + _sum_of_steps(done)).all()
            _require(f"on resuming from step {done}", holds=bool(right))

    def _finish(self, done: int) -> None:
        for index, tensor in enumerate(self.tensors().values()):
            _require("at the end", holds=torch.equal(tensor, self._expected(index, done)))
        report("checked")
        while True:
            signal.pause()

    def gradient(self, number: int) -> Any:
        """1 KB to average. Its last element tells all ranks in the same step to finish."""
        gradient = torch.full((256,), number + 1.0)
        gradient[-1] = os.path.exists("finish")
        return gradient

    def apply(self, mean: Any, number: int, began: float, ranks: int, batches: float) -> None:
        """The rest of a step that `began` on the monotonic clock, after its all-reduce."""
        for tensor in self.tensors().values():
            tensor[::_STRIDE] += mean[0]
        place = {"node": NODE, "pid": os.getpid(), "rank": _rank(), "ranks": ranks}
        report("step", **place, number=number, batches=batches, time=time.time())
        if mean[-1] > 0 and ranks == 2:
            self._finish(number + 1)
        time.sleep(max(0, began + STEP_SECONDS - time.monotonic()))

    def step(self, number: int) -> None:
        began = time.monotonic()
        gradient = self.gradient(number)
        dist.all_reduce(gradient)
        ranks = dist.get_world_size()
        self.apply(gradient / ranks, number, began, ranks, batches=number)
