"""Objects as bytes, with as few copies as can be.

A `bytes` object travels as it is, so programs in other languages can exchange those. Any other is

    _MAGIC, the number of sections, their sizes (each 64 bits, little-endian), the sections

The first section is a pickle. The others are its large arrays, each aligned, which the receiver
uses where they lie.
"""

from __future__ import annotations

import pickle
import struct
from types import SimpleNamespace
from typing import Any

from muster._memory import HUGE, LARGE, Reader, join

_MAGIC = b"\x93muster\x01"
_ALIGNMENT = 64


def encode(obj: object, pickler: Any = pickle.Pickler) -> bytes | memoryview:
    if type(obj) is bytes and not obj.startswith(_MAGIC):
        return obj
    # The pickler writes large strings as pieces of their own, so the join is their only copy.
    pieces: list[Any] = []
    arrays: list[memoryview] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= LARGE:
            arrays.append(view)
        return view.nbytes < LARGE

    pickler(SimpleNamespace(write=pieces.append), 5, buffer_callback=keep_in_pickle).dump(obj)
    sizes = [sum(map(len, pieces)), *map(len, arrays)]
    header = struct.pack(f"<8sQ{len(sizes)}Q", _MAGIC, len(sizes), *sizes)
    end = len(header) + sizes[0]
    for array in arrays:
        padding = -end % _ALIGNMENT
        pieces += (bytes(padding), array)
        end += padding + len(array)
    return join([header, *pieces], end)


def decode(data: memoryview) -> Any:
    if data[:8] != _MAGIC:
        return data.tobytes()
    (count,) = struct.unpack_from("<Q", data, 8)
    start = 16 + 8 * count
    sections = []
    for size in struct.unpack_from(f"<{count}Q", data, 16):
        sections.append(data[start : start + size])
        start += size + -(start + size) % _ALIGNMENT
    if len(sections[0]) >= HUGE:
        return pickle.load(Reader(sections[0]), buffers=sections[1:])
    return pickle.loads(sections[0], buffers=sections[1:])
