"""libmuster.so, and the declarations of muster/muster.h."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from muster._errors import BY_CODE, Error

OK = 0
NOT_FOUND = 8
PENDING = 10
WORLD = 1

FLOAT16, BFLOAT16, FLOAT32, FLOAT64, INT8, UINT8, INT32, INT64, BOOL = range(1, 10)
HOST, GPU = 1, 2
LOOP_RUN, LOOP_SAVE, LOOP_FINISHED, LOOP_STOPPED = range(1, 5)


class Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_size_t), ("dtype", c_int), ("memory", c_int))


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("timeout_ms", c_int64),
        ("stream", c_void_p),
        ("work", c_void_p),
        ("refusal", c_char_p),
        ("check", c_int32),
        ("codec", c_int32),
        ("max_object_bytes", c_uint64),
        ("lifetime", c_int64),
    )


class StepsOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("folder", c_char_p),
        ("every", c_int64),
        ("checkpoint_interval_ms", c_int64),
        ("keep", c_int64),
        ("timeout_ms", c_int64),
    )


class LoopStart(ctypes.Structure):
    _fields_ = (
        ("step", c_int64),
        ("saved_world_size", c_int32),
        ("rank", c_int32),
        ("world_size", c_int32),
    )


_BYTES, _BUFFER, _OPTIONS, _INT = POINTER(Bytes), POINTER(Buffer), POINTER(Options), POINTER(c_int)
_GROUP = c_uint64
_KEY = (c_char_p, c_char_p)

# The result and then the parameters of each function, named without "muster_".
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "bytes_free": (None, _BYTES),
    "init": (c_int, _OPTIONS),
    "finalize": (c_int, _OPTIONS),
    "abandon": (c_int,),
    "rank": (c_int,),
    "world_size": (c_int,),
    "local_rank": (c_int,),
    "local_world_size": (c_int,),
    "generation": (c_int,),
    "device": (c_int, _INT),
    "select_device": (c_int,),
    "heartbeat": (c_int,),
    "work_wait": (c_int, c_void_p, c_int64),
    "work_order_stream": (c_int, c_void_p, c_void_p, c_int64),
    "work_time_left_ms": (c_int64, c_void_p),
    "work_free": (None, c_void_p),
    "group_new": (c_int, _INT, c_size_t, POINTER(_GROUP)),
    "group_split": (c_int, _GROUP, c_int, c_int, POINTER(_GROUP), _OPTIONS),
    "group_size": (c_int, _GROUP),
    "group_rank": (c_int, _GROUP),
    "group_ranks": (c_int, _GROUP, _INT, c_size_t),
    "group_free": (c_int, _GROUP, _OPTIONS),
    "barrier": (c_int, _GROUP, _OPTIONS),
    "all_reduce": (c_int, _GROUP, _BUFFER, _BUFFER, c_int, _OPTIONS),
    "reduce": (c_int, _GROUP, _BUFFER, _BUFFER, c_int, c_int, _OPTIONS),
    "broadcast": (c_int, _GROUP, _BUFFER, c_int, _OPTIONS),
    "scatter": (c_int, _GROUP, _BUFFER, c_size_t, _BUFFER, c_int, _OPTIONS),
    "gather": (c_int, _GROUP, _BUFFER, _BUFFER, c_size_t, c_int, _OPTIONS),
    "all_gather": (c_int, _GROUP, _BUFFER, _BUFFER, c_size_t, _OPTIONS),
    "reduce_scatter": (c_int, _GROUP, _BUFFER, c_size_t, _BUFFER, c_int, _OPTIONS),
    "all_to_all": (c_int, _GROUP, _BUFFER, c_size_t, _BUFFER, c_size_t, _OPTIONS),
    "send": (c_int, _BUFFER, c_int, _OPTIONS),
    "receive": (c_int, _BUFFER, c_int, _OPTIONS),
    "scatter_object": (c_int, _GROUP, _BYTES, c_size_t, _BYTES, c_int, c_int, _OPTIONS),
    "broadcast_object": (c_int, _GROUP, _BYTES, _BYTES, c_int, c_int, _OPTIONS),
    "gather_object": (c_int, _GROUP, _BYTES, _BYTES, c_size_t, c_int, c_int, _OPTIONS),
    "all_gather_object": (c_int, _GROUP, _BYTES, _BYTES, c_size_t, c_int, _OPTIONS),
    "store_set": (c_int, *_KEY, _BYTES, _OPTIONS),
    "store_create": (c_int, *_KEY, _BYTES, _OPTIONS),
    "store_compare_and_set": (c_int, *_KEY, _BYTES, _BYTES, _INT, _OPTIONS),
    "store_get": (c_int, *_KEY, _BYTES, _OPTIONS),
    "store_wait": (c_int, *_KEY, _BYTES, _OPTIONS),
    "store_add": (c_int, *_KEY, c_int64, POINTER(c_int64), _OPTIONS),
    "store_delete": (c_int, *_KEY, _INT, _OPTIONS),
    "store_delete_prefix": (c_int, *_KEY, POINTER(c_size_t), _OPTIONS),
    "store_list": (c_int, *_KEY, _BYTES, _OPTIONS),
    "store_barrier": (c_int, c_char_p, c_int, _OPTIONS),
    "store_once_begin": (c_int, c_char_p, _INT, _OPTIONS),
    "store_once_end": (c_int, c_char_p, c_int, _OPTIONS),
    "store_lock": (c_int, c_char_p, _OPTIONS),
    "store_try_lock": (c_int, c_char_p, _INT, _OPTIONS),
    "store_unlock": (c_int, c_char_p, _OPTIONS),
    "loop_open": (c_int, POINTER(StepsOptions), POINTER(c_void_p)),
    "loop_open_checkpoint": (c_int, c_char_p, POINTER(c_void_p)),
    "loop_await": (c_int, c_void_p, c_int64, POINTER(LoopStart)),
    "loop_read": (c_int, c_void_p, c_int, c_char_p, _BYTES),
    "loop_advance": (c_int, c_void_p, c_int64, c_int, c_int64, _INT),
    "loop_reserve": (c_int, c_void_p, c_char_p, c_size_t, POINTER(c_void_p)),
    "loop_commit": (c_int, c_void_p),
    "loop_free": (None, c_void_p),
}


_GLOO_SYMBOL = "_ZN4gloo7ContextD2Ev"  # gloo::Context::~Context()


def _find() -> str:
    """The library of the nearest prefix, whose depth depends on who installed the package."""
    package = os.path.dirname(os.path.realpath(__file__))
    places = (os.path.join(package, "../" * depth, "lib/libmuster.so") for depth in range(1, 5))
    beside = os.path.join(package, "../../libmuster.so")
    return os.path.normpath(next(filter(os.path.exists, [beside, *places]), beside))


def _load() -> ctypes.CDLL:
    path = _find()
    # A framework's Gloo in the global scope would replace ours. Otherwise that scope goes first, as
    # preloaded allocators and sanitizers expect.
    mode = os.RTLD_DEEPBIND if hasattr(ctypes.CDLL(None), _GLOO_SYMBOL) else os.RTLD_LOCAL
    try:
        library = ctypes.CDLL(path, mode)
        for name, (result, *parameters) in _PROTOTYPES.items():
            function = getattr(library, f"muster_{name}")
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        remedy = (
            "The package must stay where it was installed. Install muster again, or put "
            "PREFIX/lib/python of a whole installation on PYTHONPATH."
        )
        if "libstdc++" in str(error) and "version `" in str(error):
            remedy = (
                "Another package has loaded an older C++ runtime. Import muster before it, or "
                "install libstdcxx in a conda environment."
            )
        raise ImportError(f"Cannot load {path}: {error}. {remedy}") from None
    return library


lib = _load()


def last_error(code: int) -> Error:
    """The exception for the call that has just failed on this thread."""
    return BY_CODE.get(code, Error)(lib.muster_last_error().decode(errors="replace"))


def check(code: int) -> None:
    if code != OK:
        raise last_error(code)


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A private binding of a Python C API function: ctypes.pythonapi's types are shared by all."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))
