"""Collectives on objects, on any number of ranks. An argument says what carries them."""

import gc
import sys
import threading
import tracemalloc

import muster
import numpy as np
from checks import raises, run_checks

VIA = {"via": sys.argv[1]}

LOOKS_ENCODED = b"\x93muster\x01" + bytes(20)
OBJECTS = [None, b"", b"raw", LOOKS_ENCODED, "é" * 70_000, {"a": [1, 2.0]}, bytearray(70_000)]


class BreaksOnArrival:
    def __reduce__(self):
        return int, ("no number",)


def check_round_trips(rank, size):
    for obj in OBJECTS:
        for compression in None, "zstd", "lz4":
            copy = muster.scatter_object([obj] * size, size - 1, compression=compression, **VIA)
            assert (copy, type(copy)) == (obj, type(obj))


def check_each_call(rank, size):
    root, everyone = rank == size - 1, [{"rank": r} for r in range(size)]
    mine = everyone[rank]
    assert muster.scatter_object(everyone if root else None, src=size - 1, **VIA) == mine
    out = ["old", "items"]
    assert muster.scatter_object_list(out, everyone, src=0, **VIA) is out
    assert out == [mine]

    copy = muster.broadcast_object(mine, src=size - 1, **VIA)
    assert copy is mine if root else copy == everyone[-1]
    for out in [], [None] * 3, [None] * 5:
        objects = [1, "two", None] if root else out
        assert muster.broadcast_object_list(objects, src=size - 1, **VIA) is objects
        assert objects == [1, "two", None]

    assert muster.gather_object(mine, dst=size - 1, **VIA) == (everyone if root else None)
    out = [None] * size
    muster.gather_object(mine, out, **VIA)
    assert out == (everyone if rank == 0 else [None] * size)
    assert muster.all_gather_object(mine, **VIA) == everyone
    out = []
    assert muster.all_gather_object(out, None, **VIA) is out
    assert out == [None] * size


def check_large_arrays_arrive_without_a_copy(rank, size):
    frozen = np.arange(100_001, dtype="int8")
    frozen.flags.writeable = False
    sent = [frozen, np.arange(1e6).reshape(1000, -1).T, np.arange(5), np.arange(1e5)[::2]]
    work = muster.scatter_object([sent] * size, sync_op=False, **VIA)
    tracemalloc.start()
    received = work.wait()
    assert tracemalloc.get_traced_memory()[1] < sent[1].nbytes / 4
    tracemalloc.stop()
    del work
    gc.collect()
    muster.scatter_object([bytes(9_000_000)] * size, **VIA)  # It would reuse freed memory.
    for copy, original in zip(received, sent):
        assert np.array_equal(copy, original)
        assert copy.flags.aligned and copy.flags.writeable == original.flags.writeable
    received[1] += 1
    assert sent[1][0, 0] == 0


def check_one_ranks_mistake_reaches_all(rank, size):
    last = rank == size - 1
    bad = threading.Lock() if last else None
    calls = [
        lambda: muster.scatter_object([bad] * size, src=size - 1, **VIA),
        lambda: muster.broadcast_object(bad, src=size - 1, **VIA),
        lambda: muster.broadcast_object_list([bad], src=size - 1, **VIA),
        lambda: muster.gather_object(bad, **VIA),
        lambda: muster.all_gather_object(bad, sync_op=False, **VIA).wait(),
    ]
    for call in calls:
        with raises(muster.InvalidArgumentError, "cannot pickle '_thread.lock'") as caught:
            call()
        assert isinstance(caught.error.__cause__, TypeError) == last
    with raises(ValueError, f"objects has {size + 1} items, but needs {size}"):
        muster.scatter_object([0] * (size + 1), **VIA)
    with raises(ValueError, "objects must be a list .* not NoneType"):
        muster.scatter_object(None, **VIA)
    with raises(ValueError, "compression is 'zip'"):
        muster.broadcast_object(1, compression="zip" if rank == 0 else None, **VIA)
    with raises(muster.Error, "1000|limit"):
        muster.broadcast_object(bytes(2000), max_object_bytes=1000, **VIA)
    assert muster.all_gather_object(rank, **VIA) == list(range(size))


def check_a_failure_to_unpickle_is_the_receivers_alone(rank, size):
    work = muster.scatter_object([BreaksOnArrival(), *range(1, size)], sync_op=False, **VIA)
    if rank == 0:
        with raises(ValueError, "no number") as caught:
            work.wait()
        assert work.error is caught.error
    else:
        assert work.wait() == rank


run_checks()
