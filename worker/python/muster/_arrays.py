"""Arrays, tensors and scalars as the library's buffers, without a copy."""

from __future__ import annotations

import ctypes
import re
import sys
from typing import Any

from muster import _arguments, _native
from muster._dlpack import Loan
from muster._errors import ArgumentTypeError, InvalidArgumentError
from muster._memory import address_of
from muster._native import Buffer
from muster._torch_streams import is_cuda_tensor

# By the buffer protocol's format and item size. No prefix, "@" and "=" all mean the native order.
_DTYPES = {
    (order + letter, size): dtype
    for order in ("", "@", "=", "<" if sys.byteorder == "little" else ">")
    for letters, size, dtype in (
        ("e", 2, _native.FLOAT16),
        ("f", 4, _native.FLOAT32),
        ("d", 8, _native.FLOAT64),
        ("b", 1, _native.INT8),
        ("B", 1, _native.UINT8),
        ("il", 4, _native.INT32),
        ("lqn", 8, _native.INT64),
        ("?", 1, _native.BOOL),
    )
    for letter in letters
}


_TORCH_DTYPES = {
    "torch.float16": _native.FLOAT16,
    "torch.bfloat16": _native.BFLOAT16,
    "torch.float32": _native.FLOAT32,
    "torch.float64": _native.FLOAT64,
    "torch.int8": _native.INT8,
    "torch.uint8": _native.UINT8,
    "torch.int32": _native.INT32,
    "torch.int64": _native.INT64,
    "torch.bool": _native.BOOL,
}


class Scalar:
    """A plain number, in memory that the library can write."""

    def __init__(self, number: float) -> None:
        self.number = number
        self.cell: Any = None

    def memory(self) -> Any:
        if self.cell is None:
            if isinstance(self.number, bool):
                self.cell = ctypes.c_bool(self.number)
            elif isinstance(self.number, int):
                self.cell = ctypes.c_int64(_arguments.int64("A scalar", self.number))
            else:
                self.cell = ctypes.c_double(self.number)
        return self.cell


def box(x: Any) -> Any:
    """A Scalar for a number of Python or NumPy. Anything else stays as it is."""
    if isinstance(x, (int, float)):
        return Scalar(x)
    numpy_scalar: Any = getattr(sys.modules.get("numpy"), "generic", ())
    if isinstance(x, numpy_scalar) and x.dtype.kind in "biuf":
        return Scalar(x.item())
    return x


def unbox(x: Any) -> Any:
    return x.cell.value if type(x) is Scalar else x


def empty_like(x: Any) -> Any:
    if type(x) is Scalar:
        return Scalar(x.number)
    for kind in type(x).__mro__:
        framework = sys.modules.get(kind.__module__.partition(".")[0])
        if make := getattr(framework, "empty_like", None):
            return make(x)
    raise ArgumentTypeError(f"Cannot make outputs like this {type(x).__name__}. Pass `out`.")


def describe(
    name: str, x: Any, held: list[object], *, output: bool, reduced: bool, stream: int | None
) -> Buffer:
    """The buffer of `x`, whose memory `held` then keeps in place.

    Elements of a type that the library does not know go as bytes, unless they are to be `reduced`.
    """
    if type(x) is Scalar:
        x = x.memory()
    elif buffer := _plain_torch_tensor(x, held):
        return buffer
    original = x
    loan: Loan | memoryview
    try:
        x, dtype = _exportable(x)
        try:
            loan = memoryview(x)
        except (TypeError, ValueError, BufferError):
            if not hasattr(x, "__dlpack__"):
                raise
            loan = Loan(x, stream)
    except InvalidArgumentError:
        raise
    except Exception as error:
        raise ArgumentTypeError(
            f"{name} must be a number, or an array that lends its memory by the buffer protocol or "
            f"DLPack. This {type(original).__name__} does not: {error}. The object calls take any "
            "object."
        ) from None

    if isinstance(loan, Loan):
        _check(name, original, loan.contiguous, output and loan.readonly, output)
        dtype = dtype or loan.dtype
        data, count, size, memory = loan.data or None, loan.count, loan.size, loan.memory
    else:
        _check(name, original, loan.c_contiguous, output and loan.readonly, output)
        dtype = dtype or _DTYPES.get((loan.format, loan.itemsize))
        if dtype is None and "O" in re.sub(":.*?:", "", loan.format):
            raise ArgumentTypeError(f"{name} holds Python objects. Use an object call.")
        data, size, memory = address_of(loan), loan.nbytes, _native.HOST
        count = size and size // loan.itemsize
    if dtype is None and reduced:
        kind = getattr(original, "dtype", "another type")
        raise ArgumentTypeError(
            f"{name} has elements of {kind}. Only float16, bfloat16, float32, float64, int8, "
            "uint8, int32, int64 and bool, in the native byte order, can be reduced."
        )
    held.append(loan)
    return (
        Buffer(data, count, dtype, memory) if dtype else Buffer(data, size, _native.UINT8, memory)
    )


def _plain_torch_tensor(x: Any, held: list[object]) -> Buffer | None:
    """A short cut for the commonest tensor: DLPack would take as long as a small collective."""
    torch: Any = sys.modules.get("torch")
    if type(x) is not getattr(torch, "Tensor", None):
        return None
    dtype = _TORCH_DTYPES.get(str(x.dtype))
    memory = _native.HOST if x.is_cpu else _native.GPU if is_cuda_tensor(x) else None
    if not (dtype and memory and x.layout is torch.strided and x.is_contiguous()) or x.is_neg():
        return None
    held.append(x.detach())  # It keeps the storage, even if x is given another.
    return Buffer(x.data_ptr(), x.numel(), dtype, memory)


def _exportable(x: Any) -> tuple[Any, int | None]:
    """The same memory in a form that its framework will lend, and its type if that is lost."""
    dtype = getattr(x, "dtype", None)
    if getattr(x, "requires_grad", False) or not getattr(x, "stop_gradient", True):
        x = x.detach()
    torch: Any = sys.modules.get("torch")
    if dtype is not None and dtype is getattr(torch, "bool", None):  # 1.13 cannot export it.
        return x.view(torch.uint8), _native.BOOL
    if getattr(dtype, "char", None) == "E" and hasattr(x, "flags"):  # NumPy with ml_dtypes
        return x.view("uint16"), _native.BFLOAT16
    return x, None


def _check(name: str, x: object, contiguous: bool, readonly: bool, output: bool) -> None:
    if not contiguous:
        raise InvalidArgumentError(
            f"{name} is not contiguous in C order. Pass a contiguous copy, as "
            "numpy.ascontiguousarray() and Tensor.contiguous() make."
        )
    # JAX's arrays are immutable, though its capsules do not say so.
    if readonly or (output and type(x).__module__.startswith("jaxlib")):
        raise InvalidArgumentError(
            f"{name} is read-only, but the call writes to it. Pass an array that can be written."
        )
