"""Fills a program's state in place, once all of it has been compared with what was saved."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from muster._steps import arrays, kinds, shards, streams
from muster._steps.decode import ARRAY_TAGS, JobDecoder, tag
from muster._steps.saved import Saved, misfit

_NAMES_SHOWN = 4


class Plan:
    """Making one changes nothing, and raises InvalidStateError if the state does not fit."""

    def __init__(self, saved: Saved, state: Mapping[str, Any]) -> None:
        self.generator_setters: list[Callable[[], object]] = []
        self._saved = saved
        self._decoder = JobDecoder(saved, functools.lru_cache(None)(lambda: _dtensors(state)))
        self._actions: list[Callable[[], object]] = []
        self._filled: dict[object, Any] = {}  # the node for each array, by its identity
        nodes = saved.structure["state"]
        _compare_names("state", nodes, state)
        # Plain containers go last. A tensor that one shares with a model is the model's to fill.
        for name in sorted(state, key=lambda name: _is_plain_container(state[name])):
            self._entry(state[name], nodes[name], name)

    def carry_out(self) -> None:
        for action in self._actions:
            action()

    def _later(self, function: Callable[..., object], *arguments: object) -> None:
        self._actions.append(functools.partial(function, *arguments))

    def _entry(self, value: Any, node: Any, path: str) -> None:
        """Plans for a value that nothing can replace."""
        if type(value) is tuple and tag(node) == "tuple" and len(value) == len(node["tuple"]):
            for index, (item, child) in enumerate(zip(value, node["tuple"])):
                self._entry(item, child, f"{path}/{index}")
        elif not self._in_place(value, node, path):
            raise _changed_kind(value, node, path)

    def _item(self, value: Any, node: Any, path: str) -> Any:
        """Plans for an item of a dict or list, and returns what is to be in its place."""
        if type(value) in kinds.PLAIN and type(node) in kinds.PLAIN:
            return node
        if type(value) is tuple and tag(node) == "tuple":
            return tuple(
                self._items(dict(enumerate(value)), enumerate(node["tuple"]), path).values()
            )
        if kinds.is_array(value) and tag(node) in ARRAY_TAGS:
            grows = 0 in value.shape
            was_replaced = self._filled.get(arrays.identity(value), node) != node
            if grows or was_replaced:
                return self._decoder.decode(node, value)
        if self._in_place(value, node, path):
            return value
        if _holds_object(node) or any(_is_object(leaf) for _, leaf in kinds.leaves(value)):
            raise _changed_kind(value, node, path)
        saved = self._decoder.decode(node)
        if type(saved) is type(value) and kinds.is_record(value):
            self._later(_refill, vars(value), vars(saved))
            return value
        return saved

    def _items(
        self, values: Mapping[Any, Any], nodes: Iterable[tuple[Any, Any]], path: str
    ) -> dict[Any, Any]:
        result = {key: self._item(values.get(key), node, f"{path}/{key}") for key, node in nodes}
        for key in values.keys() - result.keys():
            for name, leaf in kinds.leaves(values[key], f"{path}/{key}"):
                if _is_object(leaf) or kinds.is_array(leaf):
                    raise misfit(f"{name} is new")
        return result

    def _in_place(self, value: Any, node: Any, path: str) -> bool:
        """Returns false if `value` is not of a kind that can take what was saved."""
        kind = tag(node)
        if kinds.is_stateful(value):
            if kind != "object":
                return False
            self._stateful(value, node, path)
        elif kind == "generator" and streams.is_generator(value):
            if streams.kind(value) != node["kind"]:
                raise misfit(f"{path} was {node['kind']}, and is now {streams.kind(value)}")
            self._later(streams.set_state, value, self._decoder.decode(node))
            self.generator_setters.append(self._actions[-1])
        elif kind in ARRAY_TAGS and kinds.is_fillable(value):
            if arrays.is_ndarray(value) != (kind == "ndarray"):
                return False
            self._array(value, node, path)
        elif kind in ("dict", "pairs") and isinstance(value, dict):
            self._later(_refill, value, self._items(value, self._decoder.items(node).items(), path))
        elif kind == "list" and isinstance(value, list):
            items = self._items(dict(enumerate(value)), enumerate(node), path)
            self._later(_refill, value, items.values())
        elif isinstance(value, kinds.REFILLED) and kind in (type(value).__name__, "pickle"):
            self._later(_refill, value, self._decoder.decode(node))
        else:
            return False
        return True

    def _array(self, value: Any, node: Any, path: str) -> None:
        was = node["dtype"], self._saved.shape(node)
        now = arrays.dtype_name(value), tuple(value.shape)
        if was != now:
            raise misfit(
                f"{path} was {was[0]} of shape {was[1]}, and is now {now[0]} of shape {now[1]}"
            )
        if other := self._filled.get(arrays.identity(value)):
            if other != node:
                raise misfit(f"{path} now shares its memory with {other[tag(other)]}")
            return
        self._filled[arrays.identity(value)] = node
        target = value
        if shards.is_dtensor(value):
            target = shards.local(value)
            shape, fill = self._saved.shard_filler(node, value.device_mesh, tuple(value.placements))
            if shape != target.shape and (target.numel() or 0 not in shape):
                raise misfit(
                    f"this rank's piece of {path} should have shape {shape}, but has "
                    f"{tuple(target.shape)}"
                )
        else:
            fill = self._saved.filler(node)
        if not arrays.is_ndarray(target) and target.is_meta:
            raise misfit(f"{path} is on the meta device", "Call to_empty() before muster.steps.")
        self._later(fill, target)

    def _stateful(self, value: Any, node: Any, path: str) -> None:
        options = {}
        if kinds.is_module(value) and tag(node["object"]) == "dict":
            value = kinds.unwrap(value)
            contents = self._module(value, node["object"], path)
            if not kinds.overrides(value, "load_state_dict"):
                options["strict"] = False  # Its state_dict may leave out frozen weights.
        elif kinds.is_optimizer(value) != ("parameters" in node):
            raise _changed_kind(value, node, path)
        elif "parameters" in node:
            contents = self._optimizer(value, node, path)
        else:
            # Asking for its state can have effects: a loader then starts its workers.
            contents = self._decoder.decode(node, value.state_dict() if node["sharded"] else None)
        self._later(_load, value, contents, options, path)

    def _module(self, module: Any, node: Any, path: str) -> Any:
        """Its tensors are filled directly, so that no second copy of them is ever in memory."""
        values, nodes = kinds.module_state(module), self._decoder.items(node)
        _compare_names(path, nodes, values)
        contents = self._decoder.empty_dict(node)
        for key, child in nodes.items():
            value = values[key]
            is_tensor = tag(child) in ("tensor", "dtensor") and kinds.is_array(value)
            # Some modules resize an empty buffer as they load it.
            if is_tensor and not key.endswith("_extra_state") and 0 not in value.shape:
                self._array(value, child, f"{path}/{key}")
                contents[key] = value.detach()
            else:
                contents[key] = self._decoder.decode(child, value)
        return contents

    def _optimizer(self, optimizer: Any, node: Any, path: str) -> Any:
        if node["kind"] != type(optimizer).__name__:
            raise misfit(f"{path} was {node['kind']}, and is now {type(optimizer).__name__}")
        parameters = kinds.parameters(optimizer)
        if len(parameters) != len(node["parameters"]):
            was = len(node["parameters"])
            raise misfit(f"{path} had {was} parameters, and now has {len(parameters)}")
        for index, (parameter, was) in enumerate(zip(parameters, node["parameters"])):
            now = kinds.shape_of(parameter)
            if None not in (was, now) and was != now:
                raise misfit(
                    f"parameter {index} of {path} had shape {tuple(was)}, and now has "
                    f"{tuple(parameter.shape)}"
                )
        # A fresh optimizer has no state yet, so its parameters show how to shard that.
        contents = self._decoder.decode(node, {"state": dict(enumerate(parameters))})
        if isinstance(contents, dict) and "param_groups" in contents:
            before = [len(group["params"]) for group in contents["param_groups"]]
            after = [len(group["params"]) for group in optimizer.param_groups]
            if before != after:
                raise misfit(f"{path} had groups of {before} parameters, and now has {after}")
        return contents


def _is_object(value: object) -> bool:
    return kinds.is_stateful(value) or streams.is_generator(value)


def _is_plain_container(value: object) -> bool:
    leaves = kinds.leaves(value)
    return isinstance(value, (dict, list)) and not any(_is_object(leaf) for _, leaf in leaves)


def _holds_object(node: Any) -> bool:
    if isinstance(node, list):
        return any(map(_holds_object, node))
    if not isinstance(node, dict):
        return False
    kind, content = next(iter(node.items()))
    if kind in ("object", "generator"):
        return True
    return _holds_object([*content.values()] if kind == "dict" else content)


def _dtensors(state: Mapping[str, Any]) -> list[Any]:
    found = []
    for _, value in kinds.leaves(state):
        contents = value.state_dict() if kinds.is_stateful(value) else value
        found += [leaf for _, leaf in kinds.leaves(contents) if shards.is_dtensor(leaf)]
    return found


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, dict):
        container.clear()
        for key, item in items.items():
            container[key] = item
    elif isinstance(container, set):
        container.clear()
        container.update(items)
    elif isinstance(container, deque):
        container.clear()
        container.extend(items)
    else:
        container[:] = items


def _load(value: Any, contents: Any, options: dict[str, Any], path: str) -> None:
    try:
        value.load_state_dict(contents, **options)
    except Exception as error:
        raise misfit(f"load_state_dict of {path} raised {error!r}") from error


def _compare_names(path: str, saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    problems = []
    for verb, names in (
        ("no longer has", [name for name in saved if name not in now]),
        ("now also has", [name for name in now if name not in saved]),
    ):
        if names:
            more = len(names) - _NAMES_SHOWN
            shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
            problems.append(f"{verb} {shown}" + (f" and {more} more" if more > 0 else ""))
    if problems:
        raise misfit(f"{path} {', and '.join(problems)}")


def _changed_kind(value: object, node: Any, path: str) -> Exception:
    kind = tag(node)
    if kind == "object":
        kind = "an optimizer" if "parameters" in node else "an object with a state_dict"
    else:
        kind = f"of type {'dict' if kind == 'pairs' else kind}"
    if value is None:
        return misfit(
            f"{path} was {kind}, and is now missing",
            "Create all objects and generators before muster.steps, so that they can be filled.",
        )
    return misfit(f"{path} was {kind}, and is now of type {type(value).__name__}")
