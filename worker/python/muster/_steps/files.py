"""The safetensors format: the header's size in 8 bytes, a header in JSON, and the data."""

from __future__ import annotations

import ctypes
import json
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from muster._errors import InvalidStateError

VERSION = 1
_VERSION_KEY = "muster.python"
METADATA = "__metadata__"

_ALIGNMENT = 64

# By the names that PyTorch and NumPy share. Any other type is stored as U8, with one more
# dimension for the bytes of an element.
CODES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32",
    "int32": "I32", "uint64": "U64", "int64": "I64", "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2", "float16": "F16", "bfloat16": "BF16", "float32": "F32",
    "float64": "F64", "complex64": "C64",
}  # fmt: skip
_NAMES = {code: name for name, code in CODES.items()}


class Layout:
    """Where the entries of a file go. Their order does not change the file's bytes.

    An entry is a name, a type's name, its size, a shape, and for a shard its global shape and
    offsets, or else None.
    """

    def __init__(self, entries: Sequence[tuple[Any, ...]]) -> None:
        self.entries = entries
        header: dict[str, Any] = {METADATA: {_VERSION_KEY: str(VERSION)}}
        shards = {}
        end = 0
        # The format allows no padding, so the most strictly aligned types go first.
        for name, dtype, width, shape, place in sorted(
            entries, key=lambda entry: (-(entry[2] & -entry[2]), entry[0])
        ):
            start, end = end, end + width * math.prod(shape)
            header[name] = {
                "dtype": CODES.get(dtype, "U8"),
                "shape": [*shape] if dtype in CODES else [*shape, width],
                "data_offsets": [start, end],
            }
            if place:
                shards[name] = {"shape": place[0], "offsets": place[1]}
        if shards:
            header[METADATA]["shards"] = json.dumps(shards, separators=(",", ":"))
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-(8 + len(text)) % _ALIGNMENT)
        self.header = struct.pack("<Q", len(text)) + text
        self.size = len(self.header) + end
        spans = (header[entry[0]]["data_offsets"] for entry in entries)
        self.spans = [(len(self.header) + start, stop - start) for start, stop in spans]


class Part:
    """The entries of a file that is to be written.

    The source of each is an address, bytes, or a function that copies it to an address.
    """

    def __init__(self) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.sources: list[int | bytes | Callable[[int], None]] = []
        self.alive: list[object] = []  # the owners of those addresses

    def write(self, layout: Layout, address: int) -> None:
        copy = ctypes.memmove
        copy(address, layout.header, len(layout.header))
        for source, (offset, size) in zip(self.sources, layout.spans):
            if not size:
                continue
            if callable(source):
                source(address + offset)
            else:
                copy(address + offset, source, size)


class Stored(NamedTuple):
    """An entry in the library's memory."""

    dtype: str
    shape: tuple[int, ...]
    address: int
    size: int

    def as_type(self, dtype: str) -> Stored:
        """The entry with the type that it had before it was stored."""
        return self._replace(dtype=dtype, shape=self.shape if dtype in CODES else self.shape[:-1])

    def to_bytes(self) -> bytes:
        return bytes(memory(self.address, self.size))


def memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")


class File:
    """A saved part. Its `version` is None unless this package wrote it."""

    def __init__(self, address: int, size: int) -> None:
        try:
            whole = memory(address, size)
            start = 8 + struct.unpack_from("<Q", whole)[0]
            header = json.loads(bytes(whole[8:start]))
            metadata = header.pop(METADATA, {})
            self.version = int(metadata[_VERSION_KEY]) if _VERSION_KEY in metadata else None
            if self.version is not None and self.version > VERSION:
                raise InvalidStateError(
                    f"The saved state has format {self.version}, but this muster reads only up to "
                    f"format {VERSION}. Upgrade muster, or use another folder."
                )
            self.shards: dict[str, Any] = json.loads(metadata.get("shards", "{}"))
            self.entries: dict[str, Stored] = {}
            for name, entry in header.items():
                first, end = entry["data_offsets"]
                if not 0 <= first <= end <= size - start:
                    raise ValueError(f"{name} is outside the file")
                self.entries[name] = Stored(
                    _NAMES[entry["dtype"]],
                    tuple(entry["shape"]),
                    address + start + first,
                    end - first,
                )
        except (AttributeError, KeyError, TypeError, ValueError, struct.error) as error:
            raise InvalidStateError(
                f"A part of the saved state is not a safetensors file that muster can read "
                f"({error!r}). Use another folder."
            ) from None
