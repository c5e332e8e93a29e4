"""Copies between the library's memory and the arrays of PyTorch and NumPy.

Neither package is imported unless saved state needs it. No view of the library's memory leaves
this module.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

from muster._errors import InvalidStateError, UnavailableError
from muster._steps.files import CODES, Stored, memory


def need(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise UnavailableError(
            f"The saved state holds arrays of {package}, which cannot be imported ({error}). "
            "Install it."
        ) from None


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: a class whose module is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: Any) -> bool:
    """Whether it is a tensor whose values are all there is to it: not sparse, lazy or wrapped."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    kind = type(value)
    if kind is not torch.Tensor and kind is not torch.nn.Parameter:
        wrapped = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wrapped or torch.nn.parameter.is_lazy(value):
            return False
    return value.layout is torch.strided and not (value.is_quantized or value.is_nested)


def is_ndarray(value: Any) -> bool:
    """Whether it is a NumPy array with neither a mask nor Python objects."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap, numpy.recarray):
        return False
    return not value.dtype.hasobject


def is_writable(array: Any) -> bool:
    if is_ndarray(array):
        return bool(array.flags.writeable)
    # The elements of an expanded tensor share their memory.
    return not array.numel() or all(
        stride or size == 1 for size, stride in zip(array.shape, array.stride())
    )


@functools.lru_cache(maxsize=256)
def torch_dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


@functools.lru_cache(maxsize=256)
def numpy_dtype_name(dtype: Any) -> str:
    if dtype.isnative and dtype.name in CODES:
        return str(dtype.name)
    return repr(need("numpy.lib.format").dtype_to_descr(dtype))


def dtype_name(array: Any) -> str:
    return (numpy_dtype_name if is_ndarray(array) else torch_dtype_name)(array.dtype)


def numpy_dtype(name: str) -> Any:
    if name not in CODES:
        return need("numpy.lib.format").descr_to_dtype(ast.literal_eval(name))
    if name == "bfloat16" or name.startswith("float8"):
        need("ml_dtypes")
    return need("numpy").dtype(name)


def torch_dtype(name: str) -> Any:
    torch = need("torch")
    if not hasattr(torch, name):
        raise InvalidStateError(
            f"The saved state holds tensors of {name}, which PyTorch {torch.__version__} lacks. "
            "Upgrade PyTorch."
        )
    return getattr(torch, name)


def host_address(tensor: Any) -> int | None:
    """Where a tensor's values are, if a plain copy of memory can move them."""
    if tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        return tensor.data_ptr() or None
    return None


def identity(array: Any) -> object:
    """Equal for two arrays that are the same view of the same memory."""
    if is_ndarray(array):
        return array.ctypes.data, array.shape, array.strides
    if is_tensor(array) and array.data_ptr():
        return array.data_ptr(), array.shape, array.stride()
    return id(array)


def _view(like: Any, address: int, shape: tuple[int, ...]) -> Any:
    """Memory as an array of the same package and type as `like`."""
    count = math.prod(shape)
    if is_ndarray(like):
        data = memory(address, count * like.itemsize)
        return sys.modules["numpy"].ndarray(shape, like.dtype, data)
    torch = sys.modules["torch"]
    data = memory(address, count * like.element_size())
    return torch.frombuffer(data, dtype=torch.uint8).view(like.dtype).view(shape)


def copier(array: Any) -> Callable[[int], None]:
    """A function that copies an array with any strides, on any device, to an address."""

    def copy(address: int) -> None:
        target = _view(array, address, tuple(array.shape))
        if is_ndarray(array):
            target[...] = array
        else:
            target.copy_(array.detach())

    return copy


def fill(array: Any, stored: Stored, region: tuple[slice, ...] | None = None) -> None:
    """Overwrites `array` with a stored entry of its type, or with a region of one."""
    if not stored.size:
        return
    if is_ndarray(array):
        array[...] = _view(array, stored.address, stored.shape)
    elif region is None and (address := host_address(array)):
        ctypes.memmove(address, stored.address, stored.size)
    else:
        source = _view(array, stored.address, stored.shape)
        with sys.modules["torch"].no_grad():
            array.copy_(source[region] if region else source)
