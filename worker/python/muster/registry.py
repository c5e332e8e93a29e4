"""Named objects by category, which all ranks of a job share, and no other job.

An object is pickled when it is registered, by cloudpickle if that is installed, and each `get`
makes a new copy. Before `init` the process keeps its entries itself; `init` then stores them.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
from typing import Any

from muster import _keys
from muster._arguments import Timeout, text
from muster._errors import InvalidArgumentError, NotFoundError
from muster._keys import Lifetime
from muster._native import lib
from muster._pickling import decode, encode

__all__ = ["all", "contains", "get", "names", "register", "unregister", "unregister_all"]


@functools.cache
def _pickler() -> Any:
    try:
        import cloudpickle
    except ImportError:
        return pickle.Pickler
    return cloudpickle.CloudPickler


def register(
    category: str,
    name: str,
    obj: object,
    *,
    overwrite: bool = True,
    lifetime: Lifetime = "generation",
    timeout: Timeout = None,
) -> None:
    """Stores `obj` as it is now. Without `overwrite`, a name in use raises AlreadyExistsError."""
    try:
        value = encode(obj, _pickler())
    except Exception as error:
        hint = " cloudpickle, once installed, can pickle more." * (_pickler() is pickle.Pickler)
        raise InvalidArgumentError(f"Cannot pickle {name!r}: {error!r}.{hint}") from error
    function = lib.muster_store_set if overwrite else lib.muster_store_create
    call = _keys.writing(lifetime, timeout)
    _keys.write(function, call, text("category", category), name, value)


def contains(category: str, name: str, *, timeout: Timeout = None) -> bool:
    return _keys.contains(text("category", category), name, timeout)


def get(category: str, name: str, *, wait: bool | None = None, timeout: Timeout = None) -> Any:
    """A copy of the object, or NotFoundError, which is a KeyError.

    With `wait`, which a timeout implies, it waits for a missing name until the deadline.
    """
    return decode(_keys.read(text("category", category), name, wait, timeout))


def names(category: str, *, timeout: Timeout = None) -> list[str]:
    """The names in a category, sorted."""
    return _keys.names(text("category", category), "", timeout)


def all(category: str, *, timeout: Timeout = None) -> dict[str, Any]:
    """Copies of a category's objects, by name. Each is a request of its own, with that timeout."""
    found = {}
    for name in names(category, timeout=timeout):
        with contextlib.suppress(NotFoundError):  # It was unregistered meanwhile.
            found[name] = get(category, name, wait=False, timeout=timeout)
    return found


def unregister(category: str, name: str, *, timeout: Timeout = None) -> bool:
    """Removes the object, and says whether there was one."""
    return _keys.delete(text("category", category), name, timeout)


def unregister_all(category: str, *, timeout: Timeout = None) -> int:
    """Empties the category, whichever ranks filled it, and says how many objects it had."""
    return _keys.delete_prefix(text("category", category), "", timeout)
