"""A small producer of DLPack tensors, on the host or on the GPUs of the CPU double."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np

CPU, CUDA = 1, 2
_TO_DEVICE, _TO_HOST = 1, 2
_NOT_READY = 600


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class _Old(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Tensor:
    """Lends the memory of `values`. Its attributes can be changed to describe other tensors."""

    def __init__(self, values, **attributes):
        self.values = values
        self.data, self.device, self.byte_offset = values.ctypes.data, (CPU, 0), 0
        self.shape, self.strides = values.shape, None
        self.code = {"i": 0, "u": 1, "f": 2, "b": 6}[values.dtype.kind]
        self.version, self.flags = (1, 1), 0
        vars(self).update(attributes)
        self.capsules, self.deletions, self._keep = [], 0, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **newer):
        if newer and not self.version:
            raise TypeError("__dlpack__() got an unexpected keyword argument")
        self.order(stream)
        shape = (c_int64 * len(self.shape))(*self.shape)
        strides = self.strides and (c_int64 * len(self.shape))(*self.strides)
        dtype = self.code, 8 * self.values.itemsize, 1
        tensor = _Tensor(
            self.data, self.device, len(shape), *dtype, shape, strides, self.byte_offset
        )
        deleter = _Deleter(self._delete)
        if newer:
            managed = _Versioned(self.version, None, deleter, self.flags, tensor)
        else:
            managed = _Old(tensor, None, deleter)
        self._keep.append(managed)
        name = b"dltensor_versioned" if newer else b"dltensor"
        self.capsules.append(_new_capsule(ctypes.addressof(managed), name, None))
        return self.capsules[-1]

    def order(self, stream):
        assert stream is None

    def _delete(self, _):
        self.deletions += 1


@functools.cache
def _runtime():
    return ctypes.CDLL("libcudart.so.13")


def cuda(name, *arguments):
    code = getattr(_runtime(), f"cuda{name}")(*arguments)
    assert code in (0, _NOT_READY), f"cuda{name} returned {code}"
    return code


def current_device():
    device = ctypes.c_int()
    cuda("GetDevice", byref(device))
    return device.value


class Stream:
    def __init__(self):
        self.handle = c_void_p()
        cuda("StreamCreateWithFlags", byref(self.handle), 1)  # no ties to the default stream
        self.cuda_stream = self.handle.value

    def drain(self):
        while cuda("StreamQuery", self.handle) == _NOT_READY:
            pass

    def close(self):
        self.drain()
        cuda("StreamDestroy", self.handle)


class GpuTensor(Tensor):
    """Its values are still on their way to the GPU, on `current`, when it is first lent."""

    def __init__(self, values, device, current, **attributes):
        self._current, self._size = current, c_size_t(values.nbytes)
        self._pinned, self._memory, self._event = c_void_p(), c_void_p(), c_void_p()
        cuda("MallocHost", byref(self._pinned), self._size)
        cuda("Malloc", byref(self._memory), self._size)
        cuda("EventCreateWithFlags", byref(self._event), 2)
        ctypes.memmove(self._pinned, values.ctypes.data, values.nbytes)
        cuda("MemcpyAsync", self._memory, self._pinned, self._size, _TO_DEVICE, current.handle)
        super().__init__(values, data=self._memory.value, device=(CUDA, device), **attributes)

    def order(self, stream):
        assert stream not in (None, 0, -1)
        if current_device() != self.device[1]:
            raise BufferError("Can't export tensors on a different CUDA device index.")
        self.ordered = stream
        cuda("EventRecord", self._event, self._current.handle)
        cuda("StreamWaitEvent", c_void_p(stream), self._event, 0)

    def start_reading(self):
        cuda("MemcpyAsync", self._pinned, self._memory, self._size, _TO_HOST, self._current.handle)

    def take(self):
        """What `start_reading` found. Frees the memory."""
        self._current.drain()
        values = np.frombuffer(ctypes.string_at(self._pinned, self._size.value), self.values.dtype)
        cuda("EventDestroy", self._event)
        cuda("Free", self._memory)
        cuda("FreeHost", self._pinned)
        return values

    def read(self):
        self.start_reading()
        return self.take()
