"""The state that one rank saved, and the other ranks' pieces of its DTensors."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from muster._errors import Error, InvalidStateError
from muster._steps import arrays, shards
from muster._steps.encode import STRUCTURE
from muster._steps.files import File, Stored
from muster._steps.handle import Handle
from muster._steps.shards import Box

if TYPE_CHECKING:
    Filler = Callable[[Any], None]


def misfit(problem: str, remedy: str = "") -> InvalidStateError:
    remedy = remedy or (
        "Undo the change, or start in a new folder and take what still fits from muster.load()."
    )
    return InvalidStateError(f"The saved state does not fit: {problem}. {remedy}")


class Saved:
    """Reads each file when it is first needed, as the library then verifies all of it."""

    def __init__(self, handle: Handle, rank: int) -> None:
        self._handle = handle
        self._rank = rank
        self._files: dict[tuple[int, str], File | None] = {}
        self._orders: dict[int, list[int]] = {}
        self._same_meshes: dict[tuple[Any, int], bool] = {}
        self.resized: bool = handle.start.world_size != handle.start.saved_world_size

    def file(self, part: str, rank: int | None = None) -> File | None:
        key = self._rank if rank is None else rank, part
        if key not in self._files:
            found = self._handle.read(*key)
            self._files[key] = File(*found) if found else None
        return self._files[key]

    def is_from_python(self) -> bool:
        file = self.file("rank")
        return file is not None and file.version is not None

    @functools.cached_property
    def structure(self) -> Any:
        if not self.is_from_python():
            raise misfit(
                "a program in C or C++ saved it", "Use another folder. muster.load() can read it."
            )
        return json.loads(self._stored("rank", STRUCTURE).to_bytes())

    def entry(self, name: str) -> Any:
        entries = self.structure["state"]
        if name not in entries:
            raise misfit(f"it has no {name!r}, but only {sorted(entries)}")
        return entries[name]

    def _stored(self, part: str, name: str) -> Stored:
        file = self.file(part)
        if file is None or name not in file.entries:
            raise InvalidStateError(
                f"The saved state lacks {name} in the part {part!r} of rank {self._rank}. Remove "
                "that checkpoint to resume from an earlier one."
            )
        return file.entries[name]

    def stored(self, node: Any) -> Stored:
        """The entry that a node of the structure names. For a DTensor, this rank's piece."""
        stored = self._stored(node.get("part", "shards"), next(iter(node.values())))
        return stored.as_type(node["dtype"]) if "dtype" in node else stored

    def shape(self, node: Any) -> tuple[int, ...]:
        return tuple(node["shape"]) if "dtensor" in node else self.stored(node).shape

    def filler(self, node: Any, box: Box | None = None) -> Filler:
        """Finds a box of a saved array, by default all. The result copies it into an array."""
        whole = shards.whole(self.shape(node))
        wanted = box or whole
        pieces = self._pieces(node, wanted) if "dtensor" in node else [(whole, self.stored(node))]

        def fill(target: Any) -> None:
            for piece, stored in pieces:
                if piece == wanted:
                    arrays.fill(target, stored)
                else:
                    common = piece.overlap(wanted)
                    arrays.fill(
                        target.detach()[common.within(wanted)], stored, common.within(piece)
                    )

        return fill

    def shard_filler(
        self, node: Any, mesh: Any, placements: tuple[Any, ...]
    ) -> tuple[tuple[int, ...], Filler]:
        """The shape of this rank's piece of a tensor that is placed thus, and its filler."""
        described = shards.describe_placements(placements)
        if [*described] == node.get("placements") and self._is_same_mesh(mesh, node["mesh"]):
            stored = self.stored(node)
            return stored.shape, lambda target: arrays.fill(target, stored)
        if mesh.get_coordinate() is None:
            return (0,), lambda target: None
        box = shards.local_box(self.shape(node), mesh, described)
        if box is None:
            raise _cannot_reshard(next(iter(node.values())), [*described])
        return box.shape, self.filler(node, box)

    def _is_same_mesh(self, mesh: Any, index: int) -> bool:
        if (mesh, index) not in self._same_meshes:
            saved, now = self.structure["meshes"][index], shards.describe_mesh(mesh)
            same = saved["shape"] == now["shape"] and saved["ranks"] == now["ranks"]
            self._same_meshes[mesh, index] = same and self._rank == self._handle.start.rank
        return self._same_meshes[mesh, index]

    def _nearest_first(self, mesh: int) -> list[int]:
        if mesh not in self._orders:
            start = self._handle.start
            middle = (start.rank + 0.5) * start.saved_world_size / max(start.world_size, 1)
            ranks = self.structure["meshes"][mesh]["ranks"]
            self._orders[mesh] = sorted(ranks, key=lambda rank: abs(rank + 0.5 - middle))
        return self._orders[mesh]

    def _pieces(self, node: Any, wanted: Box) -> list[tuple[Box, Stored]]:
        name = node["dtensor"]
        pieces: dict[Box, Stored] = {}  # Replicas have equal boxes, and others do not overlap.
        missing = math.prod(wanted.shape)
        for rank in self._nearest_first(node["mesh"]):
            if not missing:
                break
            file = self._shards_of(rank, name)
            if file is None or name not in file.shards:
                continue
            if file.shards[name]["offsets"] is None:
                raise _cannot_reshard(name, node["placements"])
            stored = file.entries[name].as_type(node["dtype"])
            box = Box(tuple(file.shards[name]["offsets"]), stored.shape)
            if box not in pieces and (count := math.prod(box.overlap(wanted).shape)):
                pieces[box] = stored
                missing -= count
        if missing:
            raise misfit(f"the ranks' pieces of {name} do not make up the whole tensor")
        return [*pieces.items()]

    def _shards_of(self, rank: int, name: str) -> File | None:
        try:
            return self.file("shards", rank)
        except Error as error:
            if self.resized or rank == self._rank or not self._handle.start.world_size:
                raise
            raise misfit(
                f"{name} is now sharded in another way, and rank {rank}'s piece cannot be read "
                f"({error})"
            ) from None


def _cannot_reshard(name: str, placements: list[int | str]) -> InvalidStateError:
    others = ", ".join(each for each in placements if isinstance(each, str) and each != "R")
    return misfit(
        f"{name} has {others or 'pieces of unusual sizes'}, and muster redistributes only Shard "
        "and Replicate placements",
        "Resume with the number of ranks and the mesh that saved it.",
    )
