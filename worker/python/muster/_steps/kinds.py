"""What a loop's state may hold."""

from __future__ import annotations

import array
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from muster import _arguments
from muster._errors import ArgumentTypeError, InvalidArgumentError
from muster._steps import arrays, shards, streams
from muster._steps.arrays import is_instance

# Their contents are replaced as a whole.
REFILLED = (set, deque, bytearray, array.array)

PLAIN = frozenset({type(None), bool, int, float, str})

# The keys that mark the state_dict() of an optimizer, a scheduler and a GradScaler.
_STATE_DICT_KEYS = ({"state", "param_groups"}, {"last_epoch", "_last_lr"}, {"_growth_tracker"})


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def is_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def is_optimizer(value: object) -> bool:
    return is_instance(value, "torch.optim", "Optimizer")


def is_array(value: object) -> bool:
    return arrays.is_tensor(value) or arrays.is_ndarray(value) or shards.is_dtensor(value)


def is_fillable(value: object) -> bool:
    return shards.is_dtensor(value) or (is_array(value) and arrays.is_writable(value))


def is_record(value: object) -> bool:
    """Whether it is a mutable object that is no more than its attributes, as a dataclass is."""
    kind: Any = type(value)
    if kind is types.SimpleNamespace:
        return True
    hooks = "__new__", "__setattr__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"
    return (
        hasattr(value, "__dict__")
        and not getattr(kind, "__slots__", ())
        and all(getattr(kind, hook, None) is getattr(object, hook, None) for hook in hooks)
    )


def unwrap(module: Any) -> Any:
    """The module inside DDP and torch.compile, so that saved names do not depend on those."""
    while True:
        if is_instance(module, "torch.nn.parallel", "DistributedDataParallel") or is_instance(
            module, "torch.nn", "DataParallel"
        ):
            module = module.module
        elif is_instance(module, "torch._dynamo.eval_frame", "OptimizedModule"):
            module = getattr(module, "_orig_mod")  # noqa: B009
        else:
            return module


def overrides(module: Any, method: str) -> bool:
    original = getattr(sys.modules["torch"].nn.Module, method)
    return getattr(getattr(module, method), "__func__", None) is not original


def module_state(module: Any) -> Any:
    """Its state_dict, if possible with the parameters themselves, which is also faster."""
    if overrides(module, "state_dict"):
        return module.state_dict()
    return module.state_dict(keep_vars=True)


def parameters(optimizer: Any) -> list[Any]:
    """In the order in which its state_dict numbers them."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def shape_of(parameter: Any) -> list[int] | None:
    return None if sys.modules["torch"].nn.parameter.is_lazy(parameter) else [*parameter.shape]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """All that is in nested dicts, lists and tuples, apart from numbers and strings."""
    if type(value) in PLAIN:
        return
    if is_stateful(value) or not isinstance(value, (Mapping, list, tuple)):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(item, f"{path}/{key}" if path else str(key))


def _is_state_dict(value: object) -> bool:
    return isinstance(value, dict) and (
        hasattr(value, "_metadata") or any(keys <= value.keys() for keys in _STATE_DICT_KEYS)
    )


def check_state(state: object) -> None:
    """Raises unless all of `state` can be restored in place."""
    if not isinstance(state, Mapping) or _is_state_dict(state):
        found = "the result of state_dict()" if _is_state_dict(state) else type(state).__name__
        raise ArgumentTypeError(
            f'state must be a dict of named objects, as in {{"model": model}}, not {found}.'
        )
    for name, value in state.items():
        _arguments.text("Each key of state", name)
        _check_entry(f"state[{name!r}]", value)
    try:
        deque(leaves(state), maxlen=0)
    except RecursionError:
        raise contains_itself() from None


def contains_itself() -> InvalidArgumentError:
    return InvalidArgumentError("state holds a dict or list that contains itself. Leave that out.")


def _check_entry(where: str, value: Any) -> None:
    if isinstance(value, type):
        raise ArgumentTypeError(f"{where} is the class {value.__name__}. Pass an instance of it.")
    if is_stateful(value) or streams.is_generator(value) or is_fillable(value):
        return
    if _is_state_dict(value):
        raise ArgumentTypeError(
            f"{where} is the result of state_dict(), which does not follow its object. Pass the "
            "object itself. If this is a copy that you update yourself, put it inside a dict."
        )
    if isinstance(value, (dict, list, *REFILLED)):
        return
    if type(value) is tuple:
        for index, item in enumerate(value):
            _check_entry(f"{where}[{index}]", item)
        return
    remedy = 'Keep it in a dict, as in "progress": {"tokens": 0}, and use it from there.'
    if is_instance(value, "torch.utils.data", "DataLoader"):
        remedy = "Use torchdata's StatefulDataLoader, or choose each batch by the step."
    elif is_array(value):
        remedy = "It is read-only or expanded, so pass a copy, and use that."
    elif isinstance(value, Iterator):
        remedy = "Pass the model or the loader that it came from."
    elif hasattr(value, "__dict__") and not hasattr(value, "shape"):
        remedy = "Give it state_dict and load_state_dict methods, or pass vars() of it."
    raise ArgumentTypeError(
        f"{where} is of type {type(value).__name__}, which cannot be restored in place. {remedy}"
    )
