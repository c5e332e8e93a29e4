"""Tensors of a stand-in for PyTorch on the CPU double, which has no kernels. Takes 2 ranks.

Its `__dlpack__` has the faults of the real ones: that of 1.13 and 2.0 takes stream 1 for a stream
of the pool, and newer ones refuse a tensor that is not on the current GPU.
"""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_void_p
from types import SimpleNamespace

import muster
import numpy as np
from checks import raises, run_checks
from producer import GpuTensor, Stream, cuda, current_device

state = SimpleNamespace(current=None)


class ExternalStream:
    def __init__(self, handle):
        self.cuda_stream = handle

    def wait_stream(self, other):
        event = c_void_p()
        cuda("EventCreateWithFlags", byref(event), 2)
        cuda("EventRecord", event, c_void_p(other.cuda_stream))
        cuda("StreamWaitEvent", c_void_p(self.cuda_stream), event, 0)
        cuda("EventDestroy", event)


class Tensor(GpuTensor):
    is_cpu, is_cuda, layout = False, True, "strided"

    @property
    def dtype(self):
        return f"torch.{self.values.dtype}"

    def order(self, stream):
        if current_device() != self.device[1]:
            raise BufferError("Can't export tensors on a different CUDA device index.")
        if stream not in (-1, 1):
            ExternalStream(stream).wait_stream(state.current)

    def is_contiguous(self):
        return True

    def is_neg(self):
        return False

    def detach(self):
        return self

    def data_ptr(self):
        return self.data

    def numel(self):
        return self.values.size


class Parameter(Tensor):
    """A subclass takes the way through DLPack."""


@contextlib.contextmanager
def use_device(device):
    before = current_device()
    cuda("SetDevice", device[1])
    yield
    cuda("SetDevice", before)


def is_capturing():
    status = c_int()
    cuda("StreamIsCapturing", state.current.handle, byref(status))
    return status.value != 0


sys.modules["torch"] = SimpleNamespace(
    Tensor=Tensor,
    strided="strided",
    version=SimpleNamespace(hip=None),
    cuda=SimpleNamespace(
        current_stream=lambda device: state.current,
        default_stream=lambda: ExternalStream(0),
        device=use_device,
        ExternalStream=ExternalStream,
        is_current_stream_capturing=is_capturing,
    ),
)


@contextlib.contextmanager
def ones(kind):
    """Yields a tensor whose values are on their way, and which must then be summed once."""
    cuda("SetDevice", muster.get_device())
    with contextlib.closing(Stream()) as state.current:
        x = kind(np.ones(4), muster.get_device(), state.current)
        yield x
        assert x.read().tolist() == [2] * 4


def check_a_call_waits_for_the_current_stream(rank, size):
    for kind in Tensor, Parameter:
        with ones(kind) as x:
            muster.all_reduce(x)
        for default in 0, 1, 2:
            with ones(kind) as x:
                muster.all_reduce(x, stream=default)
        with ones(kind) as x, contextlib.closing(Stream()) as other:
            muster.all_reduce(x, stream=other)


def check_a_thread_that_has_not_chosen_a_gpu(rank, size):
    for kind in Tensor, Parameter:
        with ones(kind) as x, ThreadPoolExecutor(1) as thread:
            thread.submit(muster.all_reduce, x).result()


def check_a_call_in_a_capture_is_refused(rank, size):
    for kind in Tensor, Parameter:
        with ones(kind) as x, contextlib.closing(Stream()) as other:
            cuda("StreamBeginCapture", state.current.handle, 0)
            for options in {}, {"stream": other}:
                with raises(ValueError, "capturing a CUDA graph"):
                    muster.all_reduce(x, **options)
            cuda("StreamEndCapture", state.current.handle, byref(c_void_p()))
            muster.all_reduce(x)


run_checks()
