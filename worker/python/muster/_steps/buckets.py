"""Makes DistributedDataParallel sum gradients in the same order after a resume as before it.

DDP lays out its buckets anew after its first backward pass, in the order in which the gradients
arrived. The layout decides the order of an all-reduce's additions, and so, with three ranks or
more, their rounding. A resumed job therefore repeats that first pass, with gradients of zero.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any

from muster._steps import kinds
from muster._steps.arrays import is_instance

_REDUCER_METHODS = ("_rebuild_buckets", "prepare_for_forward", "prepare_for_backward")


def _can_replay(module: Any) -> bool:
    """Whether it is a DDP that rebuilds its buckets, with the private interfaces used here."""
    return (
        is_instance(module, "torch.nn.parallel", "DistributedDataParallel")
        and hasattr(module, "_has_rebuilt_buckets")
        and all(hasattr(getattr(module, "reducer", None), name) for name in _REDUCER_METHODS)
        and not (module.find_unused_parameters or module.static_graph)
        and not getattr(module, "_use_python_reducer", False)
        and not getattr(module, "_delay_all_reduce_params", None)
    )


class _Watched:
    """One DDP, and the order of its gradients until it has rebuilt its buckets."""

    def __init__(self, ddp: Any) -> None:
        self._ddp = ddp
        self._parameters = {
            name: parameter
            for name, parameter in ddp.module.named_parameters()
            if parameter.requires_grad and name not in ddp.parameters_to_ignore
        }
        self._order: dict[str, bool] = {}  # whether each gradient is sparse
        self._hooks = [
            parameter.register_hook(functools.partial(self._arrived, name))
            for name, parameter in self._parameters.items()
        ]

    def _arrived(self, name: str, gradient: Any) -> None:
        if not self._ddp._has_rebuilt_buckets:
            self._order.pop(name, None)
            self._order[name] = gradient is not None and gradient.is_sparse

    def stop_watching(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def describe(self) -> dict[str, Any]:
        if self._ddp._has_rebuilt_buckets:
            self.stop_watching()
        return {
            "order": self._order,
            "sync_buffers": self._ddp.require_forward_param_sync,
            "has_views": self._ddp.gradient_as_bucket_view
            and all(parameter.grad is not None for parameter in self._parameters.values()),
        }

    def replay(self, saved: Mapping[str, Any]) -> None:
        ddp, torch = self._ddp, sys.modules["torch"]
        ddp.require_forward_param_sync = saved["sync_buffers"]
        if saved["order"].keys() != self._parameters.keys():
            return
        # As in a forward pass, in case the program has already run a backward one.
        if ddp._has_rebuilt_buckets or ddp.reducer._rebuild_buckets():
            ddp._has_rebuilt_buckets = True
            return
        gradients = [(parameter, parameter.grad) for parameter in self._parameters.values()]
        ddp.reducer.prepare_for_forward()
        ddp.reducer.prepare_for_backward([])
        for name, is_sparse in saved["order"].items():
            parameter = self._parameters[name]
            parameter.grad = None
            zeros = torch.zeros_like(parameter)
            parameter.backward(zeros.to_sparse(1) if is_sparse else zeros)
        # A gradient that is already in its bucket is averaged with another rounding than a new one.
        if not saved["has_views"]:
            for parameter, gradient in gradients:
                parameter.grad = gradient


class BucketOrders:
    """Watches every DDP in a state."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._watched: dict[str, _Watched] = {}
        seen = set()
        for path, value in kinds.leaves(state):
            for module in value.modules() if kinds.is_module(value) else ():
                if id(module) not in seen and _can_replay(module):
                    seen.add(id(module))
                    self._watched[f"{path}/{len(seen)}"] = _Watched(module)

    def describe(self) -> dict[str, Any]:
        return {name: each.describe() for name, each in self._watched.items()}

    def replay(self, saved: Mapping[str, Any]) -> None:
        """A collective of each DDP's process group."""
        for name, each in self._watched.items():
            if name in saved:
                each.replay(saved[name])

    def stop_watching(self) -> None:
        for each in self._watched.values():
            each.stop_watching()
