"""The job's store, which its master keeps: keys, barriers, locks and run-once.

A key is a str of up to 1,024 bytes. A value is up to 1 GiB of bytes; a str is stored as UTF-8. A
key lasts for the generation, or once it is written with `lifetime="job"`, until the job ends.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
from collections.abc import Iterator
from typing import Union

from muster import _arguments, _keys
from muster._arguments import Timeout, text
from muster._call import Call
from muster._errors import Error
from muster._keys import Lifetime
from muster._memory import lend
from muster._native import lib

__all__ = [
    "add", "barrier", "compare_and_set", "contains", "create", "delete", "delete_prefix", "get",
    "list", "lock", "once", "set", "try_lock", "wait",
]  # fmt: skip

_Value = Union[bytes, bytearray, memoryview, str]


def _bytes(name: str, value: _Value) -> bytes | memoryview:
    if isinstance(value, str):
        return value.encode()
    if not isinstance(value, (bytes, bytearray, memoryview)):
        raise _arguments.wrong_type(name, "bytes or a str (the registry takes any object)", value)
    view = memoryview(value)
    return view if view.c_contiguous else view.tobytes()


def set(
    key: str, value: _Value, *, lifetime: Lifetime = "generation", timeout: Timeout = None
) -> None:
    """Sets the key, whether or not it exists."""
    call = _keys.writing(lifetime, timeout)
    _keys.write(lib.muster_store_set, call, None, key, _bytes("value", value))


def create(
    key: str, value: _Value, *, lifetime: Lifetime = "generation", timeout: Timeout = None
) -> None:
    """Sets a key that does not exist, or raises AlreadyExistsError."""
    call = _keys.writing(lifetime, timeout)
    _keys.write(lib.muster_store_create, call, None, key, _bytes("value", value))


def compare_and_set(
    key: str,
    expected: _Value | None,
    value: _Value,
    *,
    lifetime: Lifetime = "generation",
    timeout: Timeout = None,
) -> bool:
    """Sets the key if it holds `expected`, or for None if it is missing. Says whether it did."""
    call = _keys.writing(lifetime, timeout)
    old = None if expected is None else lend(_bytes("expected", expected), call.held)
    new = lend(_bytes("value", value), call.held)
    was_set = ctypes.c_int()
    call.run(lib.muster_store_compare_and_set, None, text("A key", key), old, new, was_set)
    return bool(was_set)


def add(
    key: str, amount: int = 1, *, lifetime: Lifetime = "generation", timeout: Timeout = None
) -> int:
    """Adds to a whole number, kept as decimal text, and returns the sum. A missing key is 0."""
    total = ctypes.c_int64()
    arguments = None, text("A key", key), _arguments.int64("amount", amount), total
    _keys.writing(lifetime, timeout).run(lib.muster_store_add, *arguments)
    return total.value


def get(key: str, *, wait: bool | None = None, timeout: Timeout = None) -> bytes:
    """The key's value, or NotFoundError, which is a KeyError.

    With `wait`, which a timeout implies, it waits for a missing key until the deadline.
    """
    return _keys.read(None, key, wait, timeout).tobytes()


def wait(key: str, *, timeout: Timeout = None) -> bytes:
    """The key's value, once it has one."""
    return get(key, wait=True, timeout=timeout)


def contains(key: str, *, timeout: Timeout = None) -> bool:
    return _keys.contains(None, key, timeout)


def delete(key: str, *, timeout: Timeout = None) -> bool:
    """Deletes the key, and says whether it existed."""
    return _keys.delete(None, key, timeout)


def delete_prefix(prefix: str, *, timeout: Timeout = None) -> int:
    """Deletes the keys that start with `prefix`, and says how many there were."""
    return _keys.delete_prefix(None, prefix, timeout)


def list(prefix: str = "", *, timeout: Timeout = None) -> builtins.list[str]:
    """The keys that start with `prefix`, sorted."""
    return _keys.names(None, prefix, timeout)


def barrier(name: str, ranks: int | None = None, *, timeout: Timeout = None) -> None:
    """Returns once that many different ranks, by default all, have called it with this name."""
    count = 0 if ranks is None else _arguments.integer("ranks", ranks, 1)
    Call(timeout).run(lib.muster_store_barrier, text("name", name), count)


@contextlib.contextmanager
def lock(name: str, *, timeout: Timeout = None) -> Iterator[None]:
    """Holds a lock for a `with` block. Waiters are served in order.

    It belongs to the process, and is released if that dies.
    """
    encoded = text("name", name)
    Call(timeout).run(lib.muster_store_lock, encoded, undo=lambda: _unlock(encoded))
    with _unlocking(encoded):
        yield


@contextlib.contextmanager
def try_lock(name: str, *, timeout: Timeout = None) -> Iterator[bool]:
    """As `lock`, but does not wait for a lock that is held. Yields whether it got it."""
    encoded, taken = text("name", name), ctypes.c_int()
    Call(timeout).run(
        lib.muster_store_try_lock, encoded, taken, undo=lambda: _unlock(encoded) if taken else None
    )
    with _unlocking(encoded) if taken else contextlib.nullcontext():
        yield bool(taken)


def _unlock(name: bytes) -> None:
    """For use while an exception is on its way, which a failure here must not replace."""
    with contextlib.suppress(Error):
        Call().run(lib.muster_store_unlock, name)


@contextlib.contextmanager
def _unlocking(name: bytes) -> Iterator[None]:
    try:
        yield
    except BaseException:
        _unlock(name)
        raise
    Call().run(lib.muster_store_unlock, name)


@contextlib.contextmanager
def once(
    name: str, *, lifetime: Lifetime = "generation", timeout: Timeout = None
) -> Iterator[bool]:
    """Has one caller do a piece of work.

        with muster.store.once("download") as chosen:
            if chosen:
                download()

    The others wait until its block has ended, and then get False. If that block raises an
    exception, or its process dies, another caller is chosen.
    """
    encoded, chosen = text("name", name), ctypes.c_int()
    success = _keys.writing(lifetime, None)

    def give_up() -> None:
        if chosen:
            with contextlib.suppress(Error):
                Call().run(lib.muster_store_once_end, encoded, False)

    Call(timeout).run(lib.muster_store_once_begin, encoded, chosen, undo=give_up)
    try:
        yield bool(chosen)
    except BaseException:
        give_up()
        raise
    if chosen:
        success.run(lib.muster_store_once_end, encoded, True)
