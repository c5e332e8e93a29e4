"""Collectives on objects, which travel pickled and at their exact sizes.

If a sender cannot give its object, every rank gets InvalidArgumentError with the reason, and the
group stays usable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from muster import _arguments, _native
from muster._groups import Collective, CollectiveOptions, Group
from muster._memory import Received, lend
from muster._native import Bytes, lib
from muster._pickling import decode, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CODECS = {None: 0, "none": 0, "zstd": 1, "lz4": 2}
_MEMORIES = {"host": _native.HOST, "gpu": _native.GPU}

_LEFT_OUT: Any = object()


class Options(CollectiveOptions, total=False):
    compression: Literal["none", "zstd", "lz4"] | None  # for what this rank sends
    via: Literal["host", "gpu"]  # Gloo or NCCL; the same on all ranks
    max_object_bytes: int | None  # the largest to send or accept; by default 16 GiB


class _Call(Collective):
    def __init__(
        self,
        group: Group | None,
        sync_op: bool,
        compression: str | None = None,
        via: str = "host",
        max_object_bytes: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(group, sync_op, **options)
        self.via = self.attempt(_arguments.choice, "via", via, _MEMORIES) or _native.HOST
        if compression is not None:
            codec = self.attempt(_arguments.choice, "compression", compression, _CODECS)
            self.options.codec = codec or 0
        if max_object_bytes is not None:
            limit = self.attempt(_arguments.integer, "max_object_bytes", max_object_bytes, 1, 2**63)
            self.options.max_object_bytes = limit or 0

    def input(self, obj: object) -> Bytes | None:
        return self.attempt(self._encode, obj)

    def inputs(self, objects: Any) -> tuple[Any, int]:
        return self.attempt(self._encode_each, objects) or (None, 0)

    def expect(self, count: int) -> Received:
        received = Received(count)
        self.held.append(received)
        return received

    def filler(self, name: str, out: list[Any] | None) -> Callable[[Any], list[Any]]:
        """A function that puts items in `out`, or in a new list, and returns that list."""
        filled = self.attempt(_list, name, [] if out is None else out)

        def fill(items: Any) -> list[Any]:
            assert filled is not None, "a refused call has no result"
            filled[:] = items
            return filled

        return fill

    def _encode(self, obj: object) -> Bytes:
        return lend(encode(obj), self.held)

    def _encode_each(self, objects: Any) -> tuple[Any, int]:
        if not hasattr(objects, "__getitem__") or isinstance(objects, (str, bytes, dict)):
            raise _arguments.wrong_type("objects", "a list with an item for each rank", objects)
        self.check_length("objects", objects)
        return (Bytes * len(objects))(*map(self._encode, objects)), len(objects)


def _list(name: str, value: object) -> list[Any]:
    if not isinstance(value, list):
        raise _arguments.wrong_type(name, "a list", value)
    return value


def _decode_all(received: Received) -> list[Any]:
    return [decode(received.view(index)) for index in range(len(received.places))]


def _scatter(call: _Call, objects: Any, src: int, deliver: Callable[[Received], object]) -> Any:
    src, here = call.peer("src", src)
    received = call.expect(1)
    arguments = *(call.inputs(objects) if here else (None, 0)), received.places, src, call.via
    return call.finish(lambda: deliver(received), lib.muster_scatter_object, call.group, *arguments)


def scatter_object(
    objects: Sequence[Any] | None = None,
    src: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Returns a copy of `objects[i]` of rank `src` on the i-th rank. Other ranks' are ignored."""
    call = _Call(group, sync_op, **options)
    return _scatter(call, objects, src, lambda received: decode(received.view()))


def scatter_object_list(
    out: list[Any],
    objects: Sequence[Any] | None = None,
    src: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """As `scatter_object`, but makes the object the only item of `out`, and returns `out`."""
    call = _Call(group, sync_op, **options)
    fill = call.filler("out", out)
    return _scatter(call, objects, src, lambda received: fill(_decode_all(received)))


def _broadcast(call: _Call, obj: object, src: int, deliver: Callable[[Any], object]) -> Any:
    src, here = call.peer("src", src)
    received = call.expect(1)
    arguments = (call.input(obj), None) if here else (None, received.places)
    return call.finish(
        lambda: obj if here else deliver(decode(received.view())),
        lib.muster_broadcast_object,
        *(call.group, *arguments, src, call.via),
    )


def broadcast_object(
    obj: object = None,
    src: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Returns `obj` of rank `src`: itself there, and a copy elsewhere."""
    return _broadcast(_Call(group, sync_op, **options), obj, src, lambda copy: copy)


def broadcast_object_list(
    objects: list[Any] | None,
    src: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Gives every rank's `objects` the items of rank `src`, however many, and returns the list."""
    call = _Call(group, sync_op, **options)
    if call.peer("src", src)[1]:
        call.attempt(_list, "objects", objects)
    return _broadcast(call, objects, src, call.filler("objects", objects))


def gather_object(
    obj: object,
    out: list[Any] | None = None,
    dst: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Returns the list of all ranks' objects on rank `dst`, in `out` if given; elsewhere None."""
    call = _Call(group, sync_op, **options)
    dst, here = call.peer("dst", dst)
    fill = call.filler("out", out if here else None)
    received = call.expect(call.size() if here else 0)
    return call.finish(
        lambda: fill(_decode_all(received)) if here else None,
        lib.muster_gather_object,
        *(call.group, call.input(obj), received.places, len(received.places), dst, call.via),
    )


def all_gather_object(
    out: Any,
    obj: object = _LEFT_OUT,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Returns the list of all ranks' objects: in `out`, or new for `all_gather_object(obj)`."""
    if obj is _LEFT_OUT:
        out, obj = None, out
    call = _Call(group, sync_op, **options)
    fill = call.filler("out", out)
    received = call.expect(call.size())
    return call.finish(
        lambda: fill(_decode_all(received)),
        lib.muster_all_gather_object,
        *(call.group, call.input(obj), received.places, len(received.places), call.via),
    )
