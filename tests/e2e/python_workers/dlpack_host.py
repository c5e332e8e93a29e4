"""DLPack tensors in host memory. Takes 2 ranks."""

import muster
import numpy as np
from checks import raises, run_checks
from producer import Tensor


def check_both_kinds_of_capsule_are_consumed_once(rank, size):
    for version, name in ((1, 1), "used_dltensor_versioned"), (None, "used_dltensor"):
        x = Tensor(np.ones((2, 3), "float16"), version=version)
        assert muster.all_reduce(x) is x
        assert (x.values == 2).all()
        (capsule,) = x.capsules
        assert f'"{name}"' in repr(capsule)
        assert x.deletions == 1


def check_types(rank, size):
    one, two = 0x3F80, 0x4000
    bfloat16 = Tensor(np.array([one], "uint16"), code=4)
    assert muster.all_reduce(bfloat16).values.tolist() == [two]
    assert (
        muster.all_reduce(Tensor(np.array([True, rank == 0, False]))).values.tobytes() == b"\1\1\0"
    )
    assert muster.broadcast(Tensor(np.full(2, 300 * rank, "int16")), 1).values.tolist() == [
        300,
        300,
    ]


def check_layouts(rank, size):
    # The stride of an axis of length 1 means nothing.
    x = Tensor(np.ones(6), shape=(2, 1, 2), strides=(2, 99, 1), byte_offset=8)
    assert muster.all_reduce(x).values.tolist() == [1, 2, 2, 2, 2, 1]
    assert muster.all_reduce(Tensor(np.ones(1), shape=())).values.tolist() == [2]
    assert muster.all_reduce(Tensor(np.ones(1), shape=(2, 0), strides=(7, 3), data=None)).deletions


def check_refusals_return_the_tensor(rank, size):
    cases = {
        "not contiguous": Tensor(np.ones(4), shape=(2,), strides=(2,)),
        "read-only": Tensor(np.ones(4), flags=1),
        "call writes to it": Tensor(np.ones(4), flags=2),  # It lent a copy.
        "DLPack 2": Tensor(np.ones(4), version=(2, 0)),
    }
    for reason, x in cases.items():
        with raises(ValueError, reason):
            muster.all_reduce(x)
        assert x.deletions == 1, reason
    with raises(ValueError, "device of DLPack type 10"):
        muster.all_reduce(Tensor(np.ones(4), device=(10, 0)))
    assert muster.all_reduce(Tensor(np.ones(1), flags=1), out=np.empty(1)) == 2


def check_the_deleter_runs_after_completion(rank, size):
    aside = muster.new_group()
    x = Tensor(np.ones(3))
    if rank == 1:
        muster.barrier(aside)
    work = muster.all_reduce(x, sync_op=False)
    if rank == 0:
        assert not work.is_completed() and x.deletions == 0
        muster.barrier(aside)
    work.wait()
    assert x.deletions == 1
    del work
    muster.barrier()
    assert x.deletions == 1


run_checks()
