"""Examples from DI-engine and Paddle, with the results that muster gives them. Takes 4 ranks."""

import muster
import numpy as np
from checks import run_checks


def pair(rank):
    """Ranks 0 and 1 play a job of two, and so do 2 and 3."""
    group = muster.split(rank // 2)
    return group, group.rank, group.ranks[1]


def check_average(rank, size):
    group, member, _ = pair(rank)
    for sync_op in True, False:
        x = np.array([[1.0, 2.0], [3.0, 6.0]][member])
        result = muster.all_reduce(x, op="avg", group=group, sync_op=sync_op)
        assert (result if sync_op else result.wait()).tolist() == [2, 4]


def check_four_scalars(rank, size):
    assert muster.all_reduce(rank + 1.0, op="sum") == 10
    assert muster.all_reduce(rank + 1.0, op="avg") == 2.5
    assert muster.reduce(rank + 1.0, dst=2) == (10 if rank == 2 else None)


def check_scatter_into_a_part_bound_for_another_rank(rank, size):
    group, member, src = pair(rank)
    a, b = map(np.array, [([7, 8, 9], [10, 11, 12]), ([1, 2, 3], [4, 5, 6])][member])
    muster.scatter(a, [a, b] if member else None, src=src, group=group)
    assert (a.tolist(), b.tolist()) == [([1, 2, 3], [10, 11, 12]), ([4, 5, 6], [4, 5, 6])][member]


def check_scatter_object_list(rank, size):
    group, member, src = pair(rank)
    key = ["foo", "bar"][member]
    out = []
    muster.scatter_object_list(out, [{key: [1, 2, 3]}, {key: [4, 5, 6]}], src=src, group=group)
    assert out == [[{"bar": [1, 2, 3]}], [{"bar": [4, 5, 6]}]][member]


def check_outsiders_take_no_part(rank, size):
    if rank in (1, 3):
        group = muster.new_group([1, 3])
        assert muster.scatter_object(["p", "q"], src=3, group=group) == {1: "p", 3: "q"}[rank]


def check_a_group_of_one_copies(rank, size):
    alone = muster.new_group([rank])
    assert muster.scatter(np.zeros(2), [np.ones(2)], src=rank, group=alone).tolist() == [1, 1]


def check_equal_groups(rank, size):
    groups = [muster.new_group(ranks) for ranks in muster.split_ranks(size, 2)]
    assert muster.all_gather(rank, group=groups[rank // 2]) == [[0, 1], [2, 3]][rank // 2]


run_checks()
