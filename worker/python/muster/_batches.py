"""Arithmetic for data-parallel training. These functions need no job, and change nothing."""

from __future__ import annotations

import math
import sys
from typing import Literal

from muster._arguments import choice, integer
from muster._errors import InvalidArgumentError


def split_batch(size: int, world_size: int, rule: Literal["exact", "ceil"] = "exact") -> list[int]:
    """Each rank's share of `size` items.

    Exact shares add up to `size`, the larger ones first: 64 over 3 ranks is 22, 21 and 21. With
    "ceil" all ranks get the largest, so the total can grow.
    """
    size, world_size = integer("size", size, 0, sys.maxsize), integer("world_size", world_size, 1)
    share, rest = divmod(size, world_size)
    larger = choice("rule", rule, {"exact": rest, "ceil": rest and world_size})
    return [share + 1] * larger + [share] * (world_size - larger)


def batch_slice(size: int, world_size: int, rank: int) -> slice:
    """Where the exact share of `rank` lies among `size` items."""
    shares = split_batch(size, world_size)
    rank = integer("rank", rank, 0, world_size - 1)
    start = sum(shares[:rank])
    return slice(start, start + shares[rank])


def split_ranks(world_size: int, groups: int) -> list[list[int]]:
    """Cuts the ranks into equal groups of neighbours, each an argument for `new_group`."""
    size, rest = divmod(integer("world_size", world_size, 1), integer("groups", groups, 1))
    if rest:
        raise InvalidArgumentError(f"{world_size} ranks do not make {groups} equal groups.")
    return [list(range(first, first + size)) for first in range(0, world_size, size)]


def scale_learning_rate(
    rate: float, world_size: int, rule: Literal["linear", "sqrt", "none"] = "linear"
) -> float:
    """The rate for a batch that is `world_size` times the one that `rate` was chosen for."""
    world_size = integer("world_size", world_size, 1)
    factors = {"linear": world_size, "sqrt": math.sqrt(world_size), "none": 1}
    return rate * choice("rule", rule, factors)
