"""Makes new values from a saved structure. They own their memory."""

from __future__ import annotations

import array
import pickle
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from muster._errors import InvalidStateError
from muster._steps import arrays, shards
from muster._steps.encode import DICTS, SEQUENCES
from muster._steps.saved import Saved, misfit

ARRAY_TAGS = ("tensor", "dtensor", "ndarray")


def tag(node: Any) -> str:
    return next(iter(node)) if isinstance(node, dict) else type(node).__name__


class Decoder:
    """Gives whole tensors on the CPU, and for an object or a generator its state."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._made: dict[str, Any] = {}  # so that tied arrays stay tied

    def items(self, node: Any) -> dict[Any, Any]:
        """The keys of a saved dict, each with the node of its value."""
        if "dict" in node:
            return dict(node["dict"])
        return {self.decode(key): item for key, item in node["pairs"]}

    def decode(self, node: Any, like: Any = None) -> Any:
        """`like` is what the program now has in that place, if anything."""
        if isinstance(node, list):
            return [self.decode(item, _child(like, index)) for index, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        kind, content = next(iter(node.items()))
        if kind in ARRAY_TAGS:
            if content not in self._made:
                make = self._ndarray if kind == "ndarray" else self._tensor
                self._made[content] = make(node, like)
            return self._made[content]
        if kind in ("dict", "pairs"):
            result = self.empty_dict(node)
            for key, item in self.items(node).items():
                result[key] = self.decode(item, _child(like, key))
            return result
        if kind == "deque":
            return deque(self.decode(content, like), node["maxlen"])
        if kind in SEQUENCES:
            return SEQUENCES[kind](self.decode(content, like))
        if kind in ("object", "generator"):
            return self.decode(content, like)
        if kind == "scalar":
            dtype = arrays.numpy_dtype(node["dtype"])
            return arrays.need("numpy").ndarray((), dtype, bytearray.fromhex(content))[()]
        data = self._saved.stored(node).to_bytes()
        if kind == "pickle":
            return _unpickle(data, content)
        if kind == "array":
            return array.array(node["typecode"], data)
        return bytearray(data) if kind == "bytearray" else data

    def empty_dict(self, node: Any) -> Any:
        result = DICTS.get(node.get("class"), dict)()
        if "metadata" in node:
            result._metadata = self.decode(node["metadata"])
        if "factory" in node:
            result.default_factory = self.decode(node["factory"])
        return result

    def _ndarray(self, node: Any, like: Any) -> Any:
        stored = self._saved.stored(node)
        result = arrays.need("numpy").empty(stored.shape, arrays.numpy_dtype(stored.dtype))
        arrays.fill(result, stored)
        return result

    def _tensor(self, node: Any, like: Any, device: Any = "cpu") -> Any:
        dtype = arrays.torch_dtype(node["dtype"])
        result = arrays.need("torch").empty(self._saved.shape(node), dtype=dtype, device=device)
        self._saved.filler(node)(result)
        return result


class JobDecoder(Decoder):
    """Gives tensors on their devices, and DTensors that are placed for the present job.

    `dtensors` lists those that the program has. They lend their mesh to one that it lacks so far.
    """

    def __init__(self, saved: Saved, dtensors: Callable[[], list[Any]]) -> None:
        super().__init__(saved)
        self._dtensors = dtensors

    def _tensor(self, node: Any, like: Any, device: Any = "cpu") -> Any:
        shape = self._saved.shape(node)
        if "dtensor" in node:
            if not (shards.is_dtensor(like) or arrays.is_tensor(like)):
                like = max(self._dtensors(), key=lambda each: self._score(node, each), default=None)
            if shards.is_dtensor(like):
                return self._dtensor(node, like)
            return super()._tensor(node, like, device if like is None else like.device)
        was_unsharded = not self._saved.structure["meshes"]
        if was_unsharded and shards.is_dtensor(like) and shape and like.shape == shape:
            return self._dtensor(node, like)
        device = node.get("device", device)
        if device.startswith("cuda") and not arrays.need("torch").cuda.is_available():
            device = "cpu"
        return super()._tensor(node, like, device)

    def _score(self, node: Any, dtensor: Any) -> tuple[bool, ...]:
        names = self._saved.structure["meshes"][node["mesh"]]["names"]
        return (
            [*(dtensor.device_mesh.mesh_dim_names or ())] == names,
            [*dtensor.shape] == node["shape"],
            [*shards.describe_placements(tuple(dtensor.placements))] == node["placements"],
        )

    def _dtensor(self, node: Any, like: Any) -> Any:
        torch, mesh, shape = arrays.need("torch"), like.device_mesh, self._saved.shape(node)
        placements: Any = tuple(like.placements)
        if "dtensor" in node and [*shards.describe_placements(placements)] != node["placements"]:
            # An optimizer may place its state otherwise than the parameter.
            own = shards.make_placements(node["placements"])
            if own and len(own) == mesh.ndim:
                placements = own
            elif like.shape != shape or len(node["placements"]) == mesh.ndim:
                raise misfit(
                    f"{node['dtensor']} was placed as {node['placements']}, and the program has "
                    "no DTensor like that yet",
                    "Create it before muster.steps, so that it can be filled.",
                )
        local_shape, fill = self._saved.shard_filler(node, mesh, placements)
        dtype, device = arrays.torch_dtype(node["dtype"]), shards.local(like).device
        whole = torch.empty(shape, device="meta")
        result = shards.package().DTensor.from_local(
            torch.empty(local_shape, dtype=dtype, device=device),
            mesh,
            placements,
            run_check=False,
            shape=whole.shape,
            stride=whole.stride(),
        )
        fill(shards.local(result))
        return result


def _child(like: Any, key: Any) -> Any:
    if isinstance(like, Mapping):
        return like.get(key)
    if isinstance(like, Sequence):
        return like[key] if isinstance(key, int) and 0 <= key < len(like) else None
    return like  # A parameter stands for all of an optimizer's state for it.


def _unpickle(data: bytes, name: str) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise InvalidStateError(
            f"{name} in the saved state cannot be unpickled ({error!r}). Its class must be "
            "importable under the name that it had when it was saved."
        ) from error
