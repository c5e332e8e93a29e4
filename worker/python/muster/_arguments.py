"""Plain arguments, checked on their way to C: ctypes would wrap or cut them silently."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar, Union

from muster._errors import ArgumentTypeError, InvalidArgumentError

T = TypeVar("T")

# In seconds. None is $MUSTER_TIMEOUT, or else 10 minutes.
Timeout = Union[float, timedelta, None]

_CENTURY_SECONDS = 100 * 365 * 24 * 3600


def wrong_type(name: str, wanted: str, value: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} must be {wanted}, not {type(value).__name__}.")


def integer(name: str, value: Any, lowest: int = -(2**31), highest: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(name, "an integer", value) from None
    if not lowest <= number <= highest:
        raise InvalidArgumentError(f"{name} is {number}, but must be from {lowest} to {highest}.")
    return number


def int64(name: str, value: Any) -> int:
    return integer(name, value, -(2**63), 2**63 - 1)


def choice(name: str, value: object, choices: Mapping[Any, T]) -> T:
    try:
        return choices[value]
    except (KeyError, TypeError):
        known = ", ".join(map(repr, choices))
        raise InvalidArgumentError(f"{name} is {value!r}, but must be one of {known}.") from None


def seconds(timeout: float | timedelta) -> float:
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    if not hasattr(timeout, "__float__"):
        raise wrong_type("timeout", "a number of seconds or a timedelta", timeout)
    if not timeout >= 0:
        raise InvalidArgumentError(f"timeout is {timeout}, but must be 0 or more seconds.")
    return float(min(timeout, _CENTURY_SECONDS))


def timeout_ms(timeout: float | timedelta) -> int:
    return max(1, math.ceil(seconds(timeout) * 1000))  # In C, 0 is the default.


def text(name: str, value: object) -> bytes:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    if "\0" in value:
        raise InvalidArgumentError(f"{name} must not contain a NUL character.")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name} is not valid Unicode: {error}.") from None


def stream_handle(stream: Any) -> int:
    """The cudaStream_t of a framework's stream, or of a number."""
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__
        stream = (described() if callable(described) else described)[1]
    for attribute in ("stream_base", "cuda_stream", "ptr"):  # Paddle, PyTorch, CuPy
        stream = getattr(stream, attribute, stream)
    if not hasattr(stream, "__index__"):
        raise wrong_type("stream", "a CUDA stream or its handle", stream)
    return integer("stream", stream, 0, 2**64 - 1)
