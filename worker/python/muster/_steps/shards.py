"""Which piece of a DTensor a rank holds."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple


class Box(NamedTuple):
    offsets: tuple[int, ...]
    shape: tuple[int, ...]

    def overlap(self, other: Box) -> Box:
        starts = tuple(map(max, self.offsets, other.offsets))
        ends = map(min, self._ends(), other._ends())
        return Box(starts, tuple(max(0, end - start) for start, end in zip(starts, ends)))

    def within(self, outer: Box) -> tuple[slice, ...]:
        """The index of this box in a tensor that holds `outer`."""
        return tuple(
            slice(start - origin, end - origin)
            for start, end, origin in zip(self.offsets, self._ends(), outer.offsets)
        )

    def _ends(self) -> list[int]:
        return [start + size for start, size in zip(self.offsets, self.shape)]


def whole(shape: Sequence[int]) -> Box:
    return Box((0,) * len(shape), tuple(shape))


def package() -> Any:
    """The module of DTensor, if it is loaded. It was private until PyTorch 2.5."""
    for name in ("torch.distributed.tensor", "torch.distributed._tensor"):
        if hasattr(module := sys.modules.get(name), "DTensor"):
            return module
    return None


def is_dtensor(value: object) -> bool:
    module = package()
    return module is not None and isinstance(value, module.DTensor)


def local(dtensor: Any) -> Any:
    with sys.modules["torch"].no_grad():
        return dtensor.to_local()


@functools.lru_cache(maxsize=256)
def describe_placements(placements: tuple[Any, ...]) -> tuple[int | str, ...]:
    """For each dimension of the mesh, the dimension that it shards, or else a placement's name."""
    # Not isinstance: strided shards have been a subclass.
    return tuple(
        each.dim if type(each) is package().Shard else "R" if each.is_replicate() else repr(each)
        for each in placements
    )


def make_placements(described: Sequence[int | str]) -> tuple[Any, ...] | None:
    module = package()
    if not _are_simple(described):
        return None
    return tuple(module.Replicate() if each == "R" else module.Shard(each) for each in described)


def _are_simple(described: Sequence[int | str]) -> bool:
    return all(each == "R" or isinstance(each, int) for each in described)


def describe_mesh(mesh: Any) -> dict[str, Any]:
    return {
        "shape": [*mesh.shape],
        "names": [*(mesh.mesh_dim_names or ())],
        "ranks": mesh.mesh.flatten().tolist(),
    }


def local_box(shape: Sequence[int], mesh: Any, described: Sequence[int | str]) -> Box | None:
    """This rank's piece, or None if that is no box of the tensor's values."""
    coordinate = mesh.get_coordinate()
    if coordinate is None or not _are_simple(described):
        return None
    offsets, sizes = [0] * len(shape), [*shape]
    for dimension, index, count in zip(described, coordinate, mesh.shape):
        if isinstance(dimension, int):
            chunk = -(-sizes[dimension] // count)  # as torch.chunk: the last are short or empty
            start = min(chunk * index, sizes[dimension])
            offsets[dimension] += start
            sizes[dimension] = min(chunk, sizes[dimension] - start)
    return Box(tuple(offsets), tuple(sizes))
