"""A call as bytes, for worker.py: a pickle of what it needs first, and then one of the call."""

from __future__ import annotations

import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from muster._errors import ArgumentTypeError, InvalidArgumentError, UnavailableError


def pack(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    if not callable(fn):
        raise ArgumentTypeError(f"fn must be a function, not {type(fn).__name__}.")
    try:
        import cloudpickle
    except ImportError:
        raise UnavailableError(
            "muster.launch needs cloudpickle to send the function. Run `pip install cloudpickle`."
        ) from None
    # For tracebacks: a notebook's cells have no file, and a host may lack the script's.
    lines: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: object) -> Any:
            if not isinstance(obj, CodeType):
                return super().reducer_override(obj)
            lines[obj.co_filename] = linecache.getlines(obj.co_filename)
            # cloudpickle would drop the name of the file.
            return marshal.loads, (marshal.dumps(obj),)

    call = io.BytesIO()
    try:
        Pickler(call).dump((fn, args, kwargs))
    except Exception as error:
        raise InvalidArgumentError(
            f"The function, its arguments or a global that it uses cannot be pickled: {error}. "
            "Make that object inside the function."
        ) from error
    context = (sys.version_info[:2], [os.path.abspath(entry) for entry in sys.path], lines)
    return pickle.dumps(context, protocol=4) + call.getbuffer()
