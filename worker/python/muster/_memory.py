"""Host memory on its way to the library and back."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import weakref
from ctypes import c_int, c_void_p, py_object
from typing import Any

from muster._native import Bytes, lib, python_function

# Py_buffer is 80 bytes, and starts with the address.
_PyBuffer = c_void_p * 10
_get_buffer = python_function("PyObject_GetBuffer", c_int, py_object, c_void_p, c_int)
_release_buffer = python_function("PyBuffer_Release", None, c_void_p)

_bytes_address = python_function("PyBytes_AsString", c_void_p, py_object)

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (c_void_p, ctypes.c_size_t, c_int)
_MADV_FREE, _MADV_HUGEPAGE = 8, 14

# Below this, a copy is cheaper than sharing.
LARGE = 64 << 10
HUGE = 4 << 20
_LARGEST_SPARE = 256 << 20
_spare: list[mmap.mmap] = []


def address_of(view: memoryview) -> int | None:
    """Where a contiguous view starts. Valid for as long as the view."""
    if not view.nbytes:
        return None
    if not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    buffer = _PyBuffer()
    _get_buffer(view, buffer, 0)
    address: int | None = buffer[0]
    _release_buffer(buffer)
    return address


def join(pieces: list[Any], size: int) -> bytes | memoryview:
    """One copy of pieces that have `size` bytes in all."""
    if size < HUGE:
        return b"".join(pieces)
    block = _take_block(size)
    for piece in pieces:
        block.write(piece)
    used = (ctypes.c_ubyte * size).from_buffer(block)
    # The block is not recycled at exit, when a call may still be reading it.
    weakref.finalize(used, _keep_block, block).atexit = False  # type: ignore[misc]
    return memoryview(used).cast("B")


def _take_block(size: int) -> mmap.mmap:
    with contextlib.suppress(IndexError):
        if len(block := _spare.pop()) >= size:
            block.seek(0)
            return block
    # With small pages, the faults would take longer than the copy.
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        block.madvise(_MADV_HUGEPAGE)
    return block


def _keep_block(block: mmap.mmap) -> None:
    """Keeps a block for reuse, as fresh pages cost more than the copy. The kernel may free them."""
    if len(block) <= _LARGEST_SPARE:
        with contextlib.suppress(OSError):
            block.madvise(_MADV_FREE)
            _spare[:] = [block]


class Reader:
    """A file over bytes, from which pickle copies large strings into huge pages."""

    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def _take(self, size: int) -> memoryview:
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def read(self, size: int) -> bytes:
        return self._take(size).tobytes()

    def readinto(self, target: memoryview) -> int:
        source = self._take(target.nbytes)
        if source.nbytes >= HUGE and (start := address_of(target)):
            skipped = -start % mmap.PAGESIZE
            _madvise(start + skipped, source.nbytes - skipped - mmap.PAGESIZE, _MADV_HUGEPAGE)
        target[: source.nbytes] = source
        return source.nbytes

    def readline(self) -> bytes:
        raise ValueError("the object is not a binary pickle")


def lend(data: bytes | memoryview, held: list[object]) -> Bytes:
    """Describes `data`, which `held` then keeps in place."""
    held.append(data)
    if isinstance(data, memoryview):
        return Bytes(address_of(data), data.nbytes)
    return Bytes(_bytes_address(data), len(data))


class Received:
    """Places for bytes that the library returns. They are freed with this object."""

    def __init__(self, count: int = 1) -> None:
        self.places = (Bytes * count)()

    def view(self, index: int = 0) -> memoryview:
        """Bytes that stay valid for as long as the view. Large ones are writable, and no copy."""
        place = self.places[index]
        if place.size < LARGE:
            return memoryview(ctypes.string_at(place.data, place.size))
        block = (ctypes.c_ubyte * place.size).from_address(place.data)
        block.owner = self
        return memoryview(block).cast("B")

    # The default outlives this module's globals at shutdown.
    def __del__(self, free: Any = lib.muster_bytes_free) -> None:
        for place in self.places:
            free(place)
