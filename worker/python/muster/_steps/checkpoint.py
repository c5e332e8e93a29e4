"""Reading a checkpoint without a job."""

from __future__ import annotations

import importlib.util
from typing import Any, Dict  # noqa: UP035 - a base class, which Python 3.8 evaluates

from muster import _arguments
from muster._steps import arrays
from muster._steps.decode import Decoder
from muster._steps.files import Stored
from muster._steps.handle import Folder, Handle
from muster._steps.saved import Saved

_FORMATS = {
    "bool": "?", "uint8": "B", "int8": "b", "int32": "i", "int64": "q", "float32": "f",
    "float64": "d",
}  # fmt: skip


class Checkpoint(Dict[str, Any]):  # noqa: UP006
    """A saved state by name. `step` steps were done, by a job of `world_size` ranks."""

    step: int
    world_size: int


def load(path: Folder, rank: int = 0) -> Checkpoint:
    """Reads what `rank` saved, from a checkpoint's own folder or the newest in a loop's.

    An object appears as its state_dict. Tensors are on the CPU, and DTensors are whole. It may
    unpickle, so read only checkpoints that you trust.
    """
    _arguments.integer("rank", rank, 0)
    handle = Handle.of_checkpoint(path)
    try:
        result = Checkpoint()
        result.step, result.world_size = handle.start.step, handle.start.saved_world_size
        saved = Saved(handle, _arguments.integer("rank", rank, 0, result.world_size - 1))
        if saved.is_from_python():
            decoder = Decoder(saved)
            for name, node in saved.structure["state"].items():
                result[name] = decoder.decode(node)
        else:
            for file in filter(None, (saved.file("shared"), saved.file("rank"))):
                result.update((name, _buffer(stored)) for name, stored in file.entries.items())
        return result
    finally:
        handle.free()


def _buffer(stored: Stored) -> Any:
    """A buffer of the C interface, as an array of a package that is installed and has its type."""
    if stored.dtype == "bfloat16" and importlib.util.find_spec("torch"):
        result = arrays.need("torch").empty(stored.shape, dtype=arrays.torch_dtype(stored.dtype))
    elif stored.dtype != "bfloat16" and importlib.util.find_spec("numpy"):
        result = arrays.need("numpy").empty(stored.shape, stored.dtype)
    else:
        view: Any = memoryview(bytearray(stored.to_bytes()))
        return view.cast(_FORMATS.get(stored.dtype, "B")) if stored.size else view
    arrays.fill(result, stored)
    return result
