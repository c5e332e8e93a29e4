"""Takes a state apart into a structure in JSON, and arrays that are yet to be copied.

| part   | holds |
| shared | parameters and optimizers' tensors, which are equal on all data-parallel ranks |
| shards | the local pieces of DTensors |
| arrays | other large arrays, so that a file that is equal on all ranks is stored once |
| rank   | small arrays, and the structure as the entry STRUCTURE |

In the structure, None, numbers, strings and lists stand for themselves. Any other value is an
object whose first key says what it is.
"""

from __future__ import annotations

import array
import json
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

from muster._errors import InvalidArgumentError
from muster._memory import LARGE, address_of
from muster._steps import arrays, kinds, shards, streams
from muster._steps.files import METADATA, Part
from muster._steps.kinds import PLAIN

STRUCTURE = ".structure"

DICTS: dict[str, Any] = {each.__name__: each for each in (OrderedDict, Counter, defaultdict)}
SEQUENCES: dict[str, Any] = {each.__name__: each for each in (tuple, set, frozenset, deque)}

_STRINGS = frozenset({str})
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Encoder:
    """Makes one snapshot."""

    def __init__(self) -> None:
        self._parts: dict[str, Part] = defaultdict(Part)
        self._names = {METADATA, STRUCTURE}
        self._seen: dict[object, Any] = {}
        self._devices: set[Any] = set()
        self._meshes: list[Any] = []
        self._places: dict[object, Any] = {}
        self._shard_count = 0
        self._is_shared: Callable[[Any], bool] = _is_parameter
        self._in_state_dict = False
        self._encoders: dict[type, Callable[[Any, str], Any]] = {
            list: self._list,
            **dict.fromkeys((dict, *DICTS.values()), self._dict),
            **dict.fromkeys(SEQUENCES.values(), self._sequence),
            **dict.fromkeys((bytes, bytearray, array.array), self._buffer),
        }
        if torch := sys.modules.get("torch"):
            self._encoders[torch.Tensor] = self._encoders[torch.nn.Parameter] = self._tensor
        if package := shards.package():
            self._encoders[package.DTensor] = self._dtensor

    def snapshot(self, state: Mapping[str, Any], buckets: object) -> dict[str, Part]:
        try:
            entries = {name: self._encode(value, name) for name, value in state.items()}
        except RecursionError:
            raise kinds.contains_itself() from None
        structure = {
            "state": entries,
            "random": self._encode(streams.get_all(), ".random"),
            "meshes": [shards.describe_mesh(mesh) for mesh in self._meshes],
            "buckets": buckets,
        }
        text = _to_json(structure).encode()
        self._parts["rank"].entries.append((STRUCTURE, "uint8", 1, (len(text),), None))
        self._parts["rank"].sources.append(text)
        for device in self._devices:
            # A copy waits only for the current stream, and others may still be writing.
            sys.modules["torch"].cuda.synchronize(device)
        # These refer back to this object, which would keep the arrays until the next collection.
        self._encoders.clear()
        return self._parts

    def _encode(self, value: Any, path: str) -> Any:
        kind = type(value)
        if kind in PLAIN:
            return value
        return self._encoders.get(kind, self._other)(value, path)

    def _other(self, value: Any, path: str) -> Any:
        if arrays.is_ndarray(value):
            return self._ndarray(value, path)
        if arrays.is_instance(value, "numpy", "generic") and not value.dtype.hasobject:
            return {"scalar": value.tobytes().hex(), "dtype": arrays.numpy_dtype_name(value.dtype)}
        if arrays.is_tensor(value):
            return self._tensor(value, path)
        if not self._in_state_dict and not isinstance(value, type):
            # The caller's own objects and containers will be there to be filled.
            if kinds.is_stateful(value):
                return self._stateful(value, path)
            if streams.is_generator(value):
                state = self._encode(streams.get_state(value), path)
                return {"generator": state, "kind": streams.kind(value)}
            if isinstance(value, dict):
                return self._dict(value, path)
            if isinstance(value, list):
                return self._list(value, path)
        return self._pickle(value, path)

    def _stateful(self, value: Any, path: str) -> Any:
        node: dict[str, Any] = {"object": None}
        if kinds.is_module(value):
            value = kinds.unwrap(value)
            contents = kinds.module_state(value)
            if kinds.overrides(value, "state_dict"):
                addresses = {
                    each.data_ptr() for each in value.parameters() if arrays.is_tensor(each)
                }
                self._is_shared = lambda tensor: tensor.data_ptr() in addresses
        else:
            contents = value.state_dict()
            if kinds.is_optimizer(value):
                node["parameters"] = [kinds.shape_of(each) for each in kinds.parameters(value)]
                node["kind"] = type(value).__name__
                self._is_shared = lambda tensor: True
        shards_before = self._shard_count
        self._in_state_dict = True
        node["object"] = self._encode(contents, path)
        self._in_state_dict, self._is_shared = False, _is_parameter
        node["sharded"] = self._shard_count > shards_before
        return node

    def _list(self, value: Any, path: str) -> Any:
        if PLAIN.issuperset(map(type, value)):
            return [*value]
        return [self._encode(item, f"{path}/{index}") for index, item in enumerate(value)]

    def _sequence(self, value: Any, path: str) -> Any:
        node = {type(value).__name__: self._list(value, path)}
        if type(value) is deque:
            node["maxlen"] = value.maxlen
        return node

    def _dict(self, value: Any, path: str) -> Any:
        encode = self._encode
        node: dict[str, Any]
        if _STRINGS.issuperset(map(type, value)):
            node = {"dict": {key: encode(item, f"{path}/{key}") for key, item in value.items()}}
        else:
            pairs = value.items()
            node = {"pairs": [[encode(k, path), encode(v, f"{path}/{k}")] for k, v in pairs]}
        if type(value) is not dict and type(value) in DICTS.values():
            node["class"] = type(value).__name__
            if versions := getattr(value, "_metadata", None):  # of a module's state_dict
                node["metadata"] = self._dict(dict(versions), f"{path}/_metadata")
            # A lambda cannot be pickled, but a dict that is filled in place keeps its own.
            factory = getattr(value, "default_factory", None)
            if factory and "<" not in getattr(factory, "__qualname__", ""):
                node["factory"] = self._pickle(factory, f"{path}/default_factory")
        return node

    def _add(self, part: str, path: str, description: tuple[Any, ...], source: Any) -> str:
        """Returns the entry's name."""
        while path in self._names:
            path += "~"
        self._names.add(path)
        file = self._parts[part]
        file.entries.append((path, *description))
        file.sources.append(source)
        return path

    def _bytes(self, tag: str, data: bytes | int, size: int, path: str) -> dict[str, Any]:
        part = "arrays" if size >= LARGE else "rank"
        return {tag: self._add(part, path, ("uint8", 1, (size,), None), data), "part": part}

    def _buffer(self, value: Any, path: str) -> Any:
        view = memoryview(value)
        self._parts["rank"].alive.append(view)
        node = self._bytes(type(value).__name__, address_of(view) or 0, view.nbytes, path)
        if type(value) is array.array:
            node["typecode"] = value.typecode
        return node

    def _pickle(self, value: Any, path: str) -> Any:
        try:
            data = pickle.dumps(value, 4)
        except Exception as error:
            raise InvalidArgumentError(
                f"{path} in state is of type {type(value).__name__}, which cannot be saved "
                f"({error}). Leave it out, or give it state_dict and load_state_dict methods."
            ) from error
        return self._bytes("pickle", data, len(data), path)

    def _ndarray(self, value: Any, path: str) -> Any:
        if node := self._seen.get(id(value)):
            return node
        part = "arrays" if value.nbytes >= LARGE else "rank"
        self._parts[part].alive.append(value)
        dtype = arrays.numpy_dtype_name(value.dtype)
        source = value.ctypes.data if value.flags.c_contiguous else arrays.copier(value)
        name = self._add(part, path, (dtype, value.itemsize, value.shape, None), source)
        node = self._seen[id(value)] = {"ndarray": name, "part": part, "dtype": dtype}
        return node

    def _tensor(self, value: Any, path: str) -> Any:
        if not arrays.is_tensor(value):
            return self._pickle(value, path)
        address, shape, width = arrays.host_address(value), value.shape, value.element_size()
        dtype = arrays.torch_dtype_name(value.dtype)
        identity = (address, dtype, shape) if address else id(value)
        if node := self._seen.get(identity):  # tied
            return node
        if self._is_shared(value):
            part = "shared"
        else:
            part = "arrays" if width * shape.numel() >= LARGE else "rank"
        self._parts[part].alive.append(value)
        source = address or self._copier(value, path)
        name = self._add(part, path, (dtype, width, shape, None), source)
        node = self._seen[identity] = {"tensor": name, "part": part, "dtype": dtype}
        if not address and not value.is_cpu:
            node["device"] = _device_name(value.device)
        return node

    def _dtensor(self, value: Any, path: str) -> Any:
        self._shard_count += 1
        if node := self._seen.get(id(value)):
            return node
        local, mesh, shape = shards.local(value), value.device_mesh, tuple(value.shape)
        placements = shards.describe_placements(tuple(value.placements))
        key = id(mesh), placements, shape, local.shape
        if key not in self._places:
            if mesh not in self._meshes:
                self._meshes.append(mesh)
            box = shards.local_box(shape, mesh, placements)
            offsets = box.offsets if box and box.shape == local.shape else None
            self._places[key] = self._meshes.index(mesh), (shape, offsets)
        mesh_index, place = self._places[key]
        self._parts["shards"].alive += value, local
        dtype = arrays.torch_dtype_name(local.dtype)
        source = (arrays.is_tensor(local) and arrays.host_address(local)) or self._copier(
            local, path
        )
        name = self._add("shards", path, (dtype, local.element_size(), local.shape, place), source)
        node = self._seen[id(value)] = {
            "dtensor": name,
            "dtype": dtype,
            "shape": shape,
            "mesh": mesh_index,
            "placements": placements,
        }
        return node

    def _copier(self, tensor: Any, path: str) -> Callable[[int], None]:
        if tensor.is_meta:
            raise InvalidArgumentError(
                f"{path} in state is on the meta device, and has no values. Call to_empty() and "
                "initialise it before muster.steps."
            )
        if tensor.is_cuda:
            self._devices.add(tensor.device)
        return arrays.copier(tensor)


def _is_parameter(tensor: Any) -> bool:
    return isinstance(tensor, sys.modules["torch"].nn.Parameter)


def _device_name(device: Any) -> str:
    """A rank may get another GPU after a restart, so its own is saved without a number."""
    if device.type == "cuda" and device.index != sys.modules["torch"].cuda.current_device():
        return str(device)
    return str(device.type)
