"""Collectives on NumPy arrays and scalars, on any number of ranks."""

import array
import gc
import time
import weakref

import muster
import numpy as np
from checks import raises, run_checks
from numpy.testing import assert_array_equal as assert_equal

DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "longlong", "bool"]


def check_place(rank, size):
    assert (muster.get_rank(), muster.get_world_size()) == (rank, size)
    assert (muster.get_local_rank(), muster.get_local_world_size()) == (rank, size)
    assert muster.get_generation() == 1


def check_every_type_and_op(rank, size):
    ops = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    for dtype in DTYPES:
        inputs = np.array([[[r + 1, 0, 2], [r % 2, 1, -r]] for r in range(size)]).astype(dtype)
        for op, ufunc in ops.items():
            x = inputs[rank].copy()
            assert muster.all_reduce(x, op=op) is x
            assert_equal(x, ufunc.reduce(inputs, dtype=dtype))


def check_other_shapes_and_buffers(rank, size):
    assert muster.all_reduce(np.array(2.0)) == 2 * size
    assert muster.all_reduce(np.empty((3, 0))).shape == (3, 0)
    assert muster.all_reduce(array.array("i", [1, 2])).tolist() == [size, 2 * size]
    assert muster.broadcast(b"abc" if rank == 0 else bytearray(3)) == b"abc"
    whole = np.ones(6)
    muster.all_reduce(whole[2:4])
    assert whole.tolist() == [1, 1, size, size, 1, 1]


def check_read_only_input(rank, size):
    x = np.ones(3)
    x.flags.writeable = False
    assert_equal(muster.all_reduce(x, out=np.empty(3)), size)
    result = muster.reduce(x, dst=size - 1, out=np.empty(3) if rank == size - 1 else None)
    assert result.tolist() == [size] * 3 if rank == size - 1 else result is None


def check_other_types_move_but_are_not_reduced(rank, size):
    for dtype in ["int16", "complex64", ">f4", [("Order", "i4"), ("b", "f8")]]:
        x = np.full(3, rank + 1, dtype)
        assert_equal(muster.broadcast(x, src=size - 1), np.full(3, size, dtype))
        with raises(TypeError, "can be reduced"):
            muster.all_reduce(x)


def check_bad_arguments(rank, size):
    with raises(ValueError, "x is not contiguous"):
        muster.all_reduce(np.ones((2, 3)).T)
    with raises(ValueError, "x is read-only"):
        muster.all_reduce(np.frombuffer(bytes(8)))
    with raises(TypeError, "holds Python objects"):
        muster.broadcast(np.array([{}]))
    with raises(TypeError, "This list does not"):
        muster.all_reduce([1, 2])
    with raises(ValueError, "op is 'median', but must be one of 'sum'"):
        muster.all_reduce(np.ones(1), op="median")
    with raises(ValueError, "op is None"):
        muster.all_reduce(np.ones(1), op=None)
    with raises(ValueError, "src is 4294967296"):
        muster.broadcast(np.ones(1), src=2**32)
    with raises(ValueError, "timeout is -1"):
        muster.all_reduce(np.ones(1), timeout=-1)
    with raises(TypeError, "group must be"):
        muster.barrier([0])
    with raises(TypeError, "time_out"):
        muster.barrier(time_out=1)
    assert muster.all_reduce(1) == size


def check_scalars(rank, size):
    cases = [
        (muster.all_reduce(2**53 + 1), (2**53 + 1) * size),
        (muster.all_reduce(0.1, op="max"), 0.1),
        (muster.all_reduce(rank == 0, op="min"), size == 1),
        (muster.all_reduce(np.float32(0.5)), 0.5 * size),
        (muster.all_reduce(np.bool_(rank == 0)), True),
        (muster.all_reduce(-rank, op="avg"), -((size - 1) // 2)),
        (muster.reduce(1, dst=size - 1), size if rank == size - 1 else None),
        (muster.broadcast(rank + 0.5, src=size - 1), size - 0.5),
        (muster.scatter(0, list(range(10, 10 + size)), src=0), 10 + rank),
        (muster.gather(rank, dst=0), list(range(size)) if rank == 0 else None),
        (muster.all_gather(rank), list(range(size))),
        (muster.all_gather([None] * size, rank), list(range(size))),
        (muster.reduce_scatter(0, list(range(size))), rank * size),
        (muster.all_to_all([], [rank] * size), list(range(size))),
    ]
    for result, expected in cases:
        assert (result, type(result)) == (expected, type(expected))
    with raises(ValueError):
        muster.all_reduce(2**63 if rank == 0 else 1)
    if size > 1:
        with raises(muster.Error, "int64.*float64|float64.*int64"):
            muster.all_reduce(1 if rank == 0 else 1.0)


def check_scatter_and_gather(rank, size):
    parts = [np.arange(r) + r for r in range(size)]
    mine = muster.scatter(np.empty(rank, int), parts if rank == size - 1 else None, src=size - 1)
    assert_equal(mine, parts[rank])
    out = [np.empty(r, int) for r in range(size)]
    assert muster.gather(mine, out, dst=0) is (out if rank == 0 else None)
    if rank == 0:
        assert_equal(np.concatenate(out), np.concatenate(parts))
    assert muster.scatter(np.empty(2), np.arange(2.0 * size)).tolist() == [2 * rank, 2 * rank + 1]


def check_all_gather(rank, size):
    x = np.full(2, rank)
    expected = [[r, r] for r in range(size)]
    assert_equal(muster.all_gather(np.empty((size, 2), int), x), expected)
    assert_equal(muster.all_gather(x), expected)
    for out in [], [np.empty_like(x) for _ in range(size)]:
        assert muster.all_gather(out, x) is out
        assert_equal(out, expected)


def check_reduce_scatter_and_all_to_all(rank, size):
    assert (
        muster.reduce_scatter(np.empty(1), np.arange(size) + 1.0 * rank, "max") == rank + size - 1
    )
    assert_equal(muster.all_to_all(None, np.arange(size) + 10 * rank), np.arange(size) * 10 + rank)
    out = [np.empty(r, int) for r in range(size)]
    muster.all_to_all(out, [np.full(rank, r) for r in range(size)])
    assert [part.tolist() for part in out] == [[rank] * r for r in range(size)]


def check_ring(rank, size):
    if size == 1:
        return
    after, before = (rank + 1) % size, (rank - 1) % size
    sent = muster.send(np.full(3, rank), after, sync_op=False)
    assert_equal(muster.recv(np.empty(3, int), before), before)
    assert sent.wait() is None
    if rank == 0:
        muster.send(1.5, dst=1)
    elif rank == 1:
        assert muster.recv(0.0, src=0) == 1.5


def check_one_ranks_mistake_reaches_all(rank, size):
    last, good = rank == size - 1, [np.ones(2) for _ in range(size)]
    with raises(ValueError, f"inputs has {size + 1} items, but needs {size}"):
        muster.scatter(np.empty(2), [*good, good[0]], src=size - 1)
    with raises(ValueError, "out is not contiguous"):
        muster.scatter(np.empty(4)[::2] if last else np.empty(2), good)
    with raises(ValueError, "This str does not"):
        muster.gather("text" if last else np.ones(2), good)
    if size > 1:
        # To the library, a single buffer is one to cut into parts.
        with raises(ValueError, "inputs has 1 items"):
            muster.scatter(np.empty(1), [np.ones(size)])
    assert muster.scatter(np.empty(2), good).tolist() == [1, 1]


def check_groups(rank, size):
    evens = muster.new_group(reversed(range(0, size, 2)))
    assert evens.ranks == list(range(0, size, 2))
    assert muster.get_world_size(evens) == (size + 1) // 2
    if rank % 2:
        assert muster.get_rank(evens) == -1
        with raises(muster.Error):
            muster.all_reduce(1, group=evens)
    else:
        assert muster.get_rank(evens) == rank // 2
        assert muster.all_gather(rank, group=evens) == evens.ranks
    evens.free()
    with raises(muster.Error):
        muster.barrier(evens)

    backwards = muster.split(None if rank == 0 else 7, key=-rank)
    if rank == 0:
        assert backwards is None
    else:
        assert muster.all_gather(rank, group=backwards) == list(range(size - 1, 0, -1))


def check_handles(rank, size):
    arrays = [np.full(1000, i) for i in range(5)]
    works = [muster.all_reduce(x, sync_op=False, timeout=100) for x in arrays]
    scalar = muster.all_reduce(1, async_op=True)
    assert 90 < works[0].deadline - time.monotonic() <= 100.1
    assert scalar.wait() == scalar.wait() == size
    for i, work in enumerate(works):
        assert work.is_completed()
        assert work.error is None
        assert work.wait() is arrays[i]
        assert_equal(arrays[i], i * size)


def check_a_dropped_handle_keeps_its_work_and_array(rank, size):
    if size == 1:
        return
    aside = muster.new_group()
    if rank == 0:
        x = np.full(1 << 18, 5.0)
        alive = weakref.ref(x)
        work = muster.all_reduce(x, sync_op=False)
        with raises(TimeoutError, "still under way"):
            work.wait(0.01)
        assert not work.is_completed() and work.error is None
        del x, work
        gc.collect()
        assert alive() is not None
    muster.barrier(aside)
    if rank != 0:
        assert_equal(muster.all_reduce(np.zeros(1 << 18)), 5)
    muster.all_reduce(1)
    muster.all_reduce(1)
    assert rank != 0 or alive() is None


run_checks()
