"""Borrowing a tensor's memory through DLPack."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint64, c_void_p, py_object
from typing import Any

from muster import _native
from muster._errors import InvalidArgumentError
from muster._native import python_function

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_MEMORY = {
    _CPU: _native.HOST,
    _CUDA_HOST: _native.HOST,
    _CUDA: _native.GPU,
    _CUDA_MANAGED: _native.GPU,
}

# By DLDataTypeCode and bits.
_DTYPES = {
    (0, 8): _native.INT8,
    (0, 32): _native.INT32,
    (0, 64): _native.INT64,
    (1, 8): _native.UINT8,
    (2, 16): _native.FLOAT16,
    (2, 32): _native.FLOAT32,
    (2, 64): _native.FLOAT64,
    (4, 16): _native.BFLOAT16,
    (6, 8): _native.BOOL,
}

_READ_ONLY, _COPIED = 1, 2
_LEGACY_STREAM = 1
NO_STREAM = -1

# A capsule keeps a pointer to its name, so these are constants.
_VERSIONED, _USED_VERSIONED = b"dltensor_versioned", b"used_dltensor_versioned"
_PLAIN, _USED_PLAIN = b"dltensor", b"used_dltensor"

_capsule_name = python_function("PyCapsule_GetName", c_char_p, py_object)
_capsule_pointer = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_rename_capsule = python_function("PyCapsule_SetName", c_int, py_object, c_char_p)

_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))


class _ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


def is_on_gpu(x: Any) -> bool:
    """Also for a tensor that cannot be borrowed."""
    try:
        return _MEMORY[x.__dlpack_device__()[0]] == _native.GPU
    except Exception:
        return False


class Loan:
    """A tensor's memory, which stays valid for as long as this object lives.

    The producer makes `stream` wait for its own current stream, unless that is NO_STREAM.
    """

    _deleter: Any = None

    def __init__(self, producer: Any, stream: int | None) -> None:
        device_type = producer.__dlpack_device__()[0]
        if device_type not in _MEMORY:
            raise InvalidArgumentError(
                f"A tensor is on a device of DLPack type {int(device_type)}. Move it to host "
                "memory or to a CUDA GPU."
            )
        self.memory = _MEMORY[device_type]
        keywords = {}
        if self.memory == _native.GPU:
            keywords = {"stream": stream or _LEGACY_STREAM}
            # A producer lends only from the current GPU. If this fails, the call will say why.
            _native.lib.muster_select_device()
        try:
            capsule = producer.__dlpack__(max_version=(1, 0), **keywords)
        except TypeError:  # It is older than DLPack 1.0.
            capsule = producer.__dlpack__(**keywords)
        self._describe(self._take(capsule))

    def _take(self, capsule: object) -> _Tensor:
        versioned = _capsule_name(capsule) == _VERSIONED
        self._address = _capsule_pointer(capsule, _VERSIONED if versioned else _PLAIN)
        managed = (_ManagedVersioned if versioned else _Managed).from_address(self._address)
        _rename_capsule(capsule, _USED_VERSIONED if versioned else _USED_PLAIN)
        self._deleter = managed.deleter
        if versioned and managed.major != 1:
            raise InvalidArgumentError(f"A tensor came as DLPack {managed.major}, not 0 or 1.")
        self.readonly = versioned and bool(managed.flags & (_READ_ONLY | _COPIED))
        tensor: _Tensor = managed.tensor
        return tensor

    def _describe(self, tensor: _Tensor) -> None:
        shape, strides = tensor.shape, tensor.strides
        count, contiguous = 1, True
        for axis in reversed(range(tensor.ndim)):
            length = shape[axis]
            if strides and length > 1 and strides[axis] != count:
                contiguous = False
            count *= length
        self.contiguous = contiguous or count == 0
        self.data: int = (tensor.data or 0) + tensor.byte_offset
        self.count: int = count * tensor.lanes
        self.size: int = (self.count * tensor.bits + 7) // 8
        self.dtype = _DTYPES.get((tensor.code, tensor.bits))

    def __del__(self) -> None:
        if self._deleter:
            self._deleter(self._address)
