"""What the store and the registry share. The plain store is the category None."""

from __future__ import annotations

import ctypes
from typing import Any, Literal

from muster import _arguments
from muster._arguments import Timeout, text
from muster._call import Call
from muster._errors import NotFoundError
from muster._memory import Received, lend
from muster._native import lib

# A key that was written for the job outlasts restarts.
Lifetime = Literal["generation", "job"]
_LIFETIMES = {"generation": 0, "job": 1}


def writing(lifetime: Lifetime, timeout: Timeout) -> Call:
    call = Call(timeout)
    call.options.lifetime = _arguments.choice("lifetime", lifetime, _LIFETIMES)
    return call


def write(
    function: Any, call: Call, category: bytes | None, name: str, value: bytes | memoryview
) -> None:
    call.run(function, category, text("A key", name), lend(value, call.held))


def read(category: bytes | None, name: str, wait: bool | None, timeout: Timeout) -> memoryview:
    if wait is None:
        wait = timeout is not None
    function = lib.muster_store_wait if wait else lib.muster_store_get
    value = Received()
    Call(timeout).run(function, category, text("A key", name), value.places)
    return value.view()


def contains(category: bytes | None, name: str, timeout: Timeout) -> bool:
    try:
        Call(timeout).run(lib.muster_store_get, category, text("A key", name), None)
    except NotFoundError:
        return False
    return True


def delete(category: bytes | None, name: str, timeout: Timeout) -> bool:
    existed = ctypes.c_int()
    Call(timeout).run(lib.muster_store_delete, category, text("A key", name), existed)
    return bool(existed)


def delete_prefix(category: bytes | None, prefix: str, timeout: Timeout) -> int:
    deleted = ctypes.c_size_t()
    Call(timeout).run(lib.muster_store_delete_prefix, category, text("prefix", prefix), deleted)
    return deleted.value


def names(category: bytes | None, prefix: str, timeout: Timeout) -> list[str]:
    found = Received()
    Call(timeout).run(lib.muster_store_list, category, text("prefix", prefix), found.places)
    return str(found.view(), "utf-8").split("\0")[:-1]
