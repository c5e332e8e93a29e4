"""DLPack tensors on the CPU double, which reports any access that is not ordered. Takes 2 ranks."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import muster
import numpy as np
from checks import raises, run_checks
from producer import GpuTensor, Stream, cuda


@contextlib.contextmanager
def on_gpu():
    """Yields a maker of tensors, and the stream that they treat as the current one."""
    device = muster.get_device()
    cuda("SetDevice", device)
    with contextlib.closing(Stream()) as current:
        yield lambda values, **more: GpuTensor(values, device, current, **more), current


def check_a_call_is_ordered_with_the_producer_both_ways(rank, size):
    assert muster.get_device() == rank
    with on_gpu() as (tensor, _):
        for version in (1, 0), None:
            for dtype in "float16", "float32", "int64", "bool":
                x = tensor(np.array([1, rank, 0], dtype), version=version)
                muster.all_reduce(x)
                assert (x.ordered, x.deletions) == (1, 1)
                assert x.read().tolist() == np.array([2, 1, 0], dtype).tolist()


def check_a_thread_that_has_not_chosen_a_gpu(rank, size):
    with on_gpu() as (tensor, _), ThreadPoolExecutor(1) as thread:
        x = tensor(np.ones(4))
        thread.submit(muster.all_reduce, x).result()
        assert x.read().tolist() == [2] * 4


def check_a_given_stream(rank, size):
    with on_gpu() as (tensor, _), contextlib.closing(Stream()) as other:
        for stream in other, other.cuda_stream:
            x = tensor(np.ones(4))
            muster.all_reduce(x, stream=stream)
            assert x.ordered == other.cuda_stream
            assert x.read().tolist() == [2] * 4


def check_a_stream_can_follow_a_handle(rank, size):
    with on_gpu() as (tensor, current):
        x = tensor(np.ones(1000))
        work = muster.all_reduce(x, sync_op=False)
        work.order_stream(current)
        x.start_reading()
        work.wait()
        assert x.deletions == 1
        assert (x.take() == 2).all()


def check_parts(rank, size):
    with on_gpu() as (tensor, _):
        inputs = [tensor(np.full(r + 1, 10 * rank + r)) for r in range(size)]
        out = tensor(np.zeros(rank + 1, int))
        muster.scatter(out, inputs, src=1)
        assert out.read().tolist() == [10 + rank] * (rank + 1)
        for part in inputs:
            part.read()


def check_one_ranks_mistake_reaches_all(rank, size):
    with on_gpu() as (tensor, _):
        whole, out = tensor(np.arange(2)), tensor(np.zeros(1, int))
        with raises(ValueError, "inputs has 3 items"):
            muster.scatter(out, [whole] * 3)
        out.flags = rank
        with raises(ValueError, "out is read-only"):
            muster.scatter(out, whole)
        out.flags = 0
        muster.scatter(out, whole)
        assert out.read().tolist() == [rank]
        whole.read()


run_checks()
