"""Collectives on arrays and scalars.

All ranks of a group make the same calls on it in the same order. `src` and `dst` are ranks of the
job, and "the i-th rank" counts within the group. A call returns its output, or with
`sync_op=False` a Work that will.

A number can stand for an array. Where it stands for an output it gives only the type, and the
result is returned.

"Parts" are one array for each rank: a list, whose arrays may differ in size, or one array that is
cut into equal parts.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from muster import _arguments, _torch_streams
from muster._arrays import Scalar, box, describe, empty_like, unbox
from muster._dlpack import NO_STREAM, is_on_gpu
from muster._errors import InvalidArgumentError
from muster._groups import Collective, CollectiveOptions, Group
from muster._native import GPU, HOST, Buffer, lib

if TYPE_CHECKING:
    from typing_extensions import Unpack

Op = Literal["sum", "avg", "average", "mean", "prod", "product", "min", "max"]
_OPS = {"sum": 1, "avg": 2, "average": 2, "mean": 2, "prod": 3, "product": 3, "min": 4, "max": 5}

_NO_PARTS = (None, 0)


class Options(CollectiveOptions, total=False):
    stream: Any  # a CUDA stream whose work must also come before the call


class _Call(Collective):
    _reduced = False
    _gpu_was_used: ClassVar[bool] = False

    def __init__(
        self, group: Group | None, sync_op: bool, stream: Any = None, **options: Any
    ) -> None:
        super().__init__(group, sync_op, **options)
        # Kept apart from the options, where the null stream looks the same as no stream.
        self._stream: int | None = None
        if stream is not None:
            self.options.stream = self._stream = self.attempt(_arguments.stream_handle, stream)

    def input(self, name: str, x: Any) -> Buffer:
        return self.attempt(self._buffer, name, box(x), False) or self._stand_in(x)

    def output(self, name: str, boxed: Any) -> Buffer:
        return self.attempt(self._buffer, name, boxed, True) or self._stand_in(boxed)

    def inputs(self, parts: Any) -> tuple[Any, int]:
        if isinstance(parts, (list, tuple)):
            parts = [box(part) for part in parts]
        return self.attempt(self._parts, "inputs", parts, False) or (self._stand_in(parts), 1)

    def outputs(self, parts: _Outputs) -> tuple[Any, int]:
        return self.attempt(lambda: self._parts("out", parts.prepare(self), True)) or _NO_PARTS

    def _buffer(self, name: str, x: Any, output: bool) -> Buffer:
        if type(x) is Scalar:
            self.options.check = 1  # Each rank infers the type from its own value.
        stream = self._stream
        if _torch_streams.is_cuda_tensor(x):
            self.options.stream = self._stream = _torch_streams.stream_for(x, stream)
            stream = NO_STREAM
        buffer = describe(name, x, self.held, output=output, reduced=self._reduced, stream=stream)
        if buffer.memory == GPU:
            _Call._gpu_was_used = True
            self._stream = self._stream or 0  # Later buffers must be ordered with this one's.
        return buffer

    def _stand_in(self, x: Any) -> Buffer:
        """An empty buffer in place of a bad one. Its memory selects the refusal's back end."""
        if isinstance(x, list) and x:
            x = x[0]
        if is_on_gpu(x):
            return Buffer(memory=GPU)
        is_array = type(x) is Scalar or hasattr(x, "dtype")
        # A guess at the wrong back end would hang this rank too. With memory 0, it fails alone.
        return Buffer(memory=HOST if is_array or not _Call._gpu_was_used else 0)

    def _parts(self, name: str, parts: Any, output: bool) -> tuple[Any, int]:
        if not isinstance(parts, list):
            return self._buffer(name, parts, output), 1
        self.check_length(name, parts)
        buffers = [self._buffer(f"{name}[{i}]", part, output) for i, part in enumerate(parts)]
        return (Buffer * len(buffers))(*buffers), len(buffers)


class _Reduction(_Call):
    _reduced = True

    def __init__(self, op: Op, group: Group | None, sync_op: bool, **options: Any) -> None:
        super().__init__(group, sync_op, **options)
        self.op = self.attempt(_arguments.choice, "op", op, _OPS) or 0


class _Outputs:
    """Parts to write. Where the caller has left them out, they are made like the inputs."""

    def __init__(self, given: Any, inputs: Any) -> None:
        self._given = [] if given is None else given
        self._inputs = inputs
        self._parts: Any = None

    def prepare(self, call: Collective) -> Any:
        if not isinstance(self._given, (list, tuple)):
            self._parts = self._given
        elif any(part is not None for part in self._given):
            self._parts = [box(part) for part in self._given]
        elif isinstance(self._inputs, (list, tuple)):
            self._parts = [empty_like(box(part)) for part in self._inputs]
        else:
            self._parts = [empty_like(box(self._inputs)) for _ in range(call.size())]
        return self._parts

    def result(self) -> Any:
        if not isinstance(self._parts, list):
            return self._parts
        filled = self._given if isinstance(self._given, list) else []
        filled[:] = map(unbox, self._parts)
        return filled


def barrier(
    group: Group | None = None, *, sync_op: bool = True, **options: Unpack[CollectiveOptions]
) -> Any:
    """Returns once every rank has called it. At the deadline it names those that have not."""
    call = Collective(group, sync_op, **options)
    return call.finish(lambda: None, lib.muster_barrier, call.group)


def all_reduce(
    x: Any,
    op: Op = "sum",
    group: Group | None = None,
    *,
    out: Any = None,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Combines all ranks' `x`, element by element: in place, or into `out`.

    Integers wrap around, and their average is rounded toward zero. For bool, sum and max are "or",
    product and min are "and", and there is no average.
    """
    call = _Reduction(op, group, sync_op, **options)
    if out is None:
        out = box(x)
        source = target = call.output("x", out)
    else:
        out = box(out)
        source, target = call.input("x", x), call.output("out", out)
    function = lib.muster_all_reduce
    return call.finish(lambda: unbox(out), function, call.group, source, target, call.op)


def reduce(
    x: Any,
    dst: int = 0,
    op: Op = "sum",
    group: Group | None = None,
    *,
    out: Any = None,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """As `all_reduce`, for rank `dst` alone. Other ranks write nothing, and get None."""
    call = _Reduction(op, group, sync_op, **options)
    dst, here = call.peer("dst", dst)
    name, out = ("x", box(x)) if out is None else ("out", box(out))
    buffers = call.input("x", x), call.output(name, out) if here else None
    return call.finish(
        lambda: unbox(out) if here else None, lib.muster_reduce, call.group, *buffers, call.op, dst
    )


def broadcast(
    x: Any,
    src: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Copies `x` of rank `src` into that of every other rank."""
    call = _Call(group, sync_op, **options)
    src, here = call.peer("src", src)
    x = box(x)
    buffer = call.input("x", x) if here else call.output("x", x)
    return call.finish(lambda: unbox(x), lib.muster_broadcast, call.group, buffer, src)


def scatter(
    out: Any,
    inputs: Any = None,
    src: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Gives the i-th rank the i-th part of `inputs` on rank `src`. Other ranks' are ignored.

    A bad argument on any rank fails all of them, and the group stays usable.
    """
    call = _Call(group, sync_op, **options)
    src, here = call.peer("src", src)
    out = box(out)
    buffers = *(call.inputs(inputs) if here else _NO_PARTS), call.output("out", out)
    return call.finish(lambda: unbox(out), lib.muster_scatter, call.group, *buffers, src)


def gather(
    x: Any,
    out: Any = None,
    dst: int = 0,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Copies the i-th rank's `x` to the i-th part of `out` on rank `dst`. Other ranks get None.

    If `out` is None or an empty list, the parts are made like `x`. A bad argument on any rank
    fails all of them, and the group stays usable.
    """
    call = _Call(group, sync_op, **options)
    dst, here = call.peer("dst", dst)
    parts = _Outputs(out, x)
    buffers = call.input("x", x), *(call.outputs(parts) if here else _NO_PARTS)
    return call.finish(
        lambda: parts.result() if here else None, lib.muster_gather, call.group, *buffers, dst
    )


def all_gather(
    out: Any,
    x: Any = None,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Copies the i-th rank's `x` to the i-th part of every rank's `out`.

    If `out` is an empty list, or left out as in `all_gather(x)`, the parts are made like `x`.
    """
    if x is None:
        out, x = None, out
    call = _Call(group, sync_op, **options)
    parts = _Outputs(out, x)
    buffers = call.input("x", x), *call.outputs(parts)
    return call.finish(parts.result, lib.muster_all_gather, call.group, *buffers)


def reduce_scatter(
    out: Any,
    inputs: Any,
    op: Op = "sum",
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Combines the i-th parts of all ranks' `inputs` into the i-th rank's `out`."""
    call = _Reduction(op, group, sync_op, **options)
    out = box(out)
    buffers = *call.inputs(inputs), call.output("out", out)
    return call.finish(lambda: unbox(out), lib.muster_reduce_scatter, call.group, *buffers, call.op)


def all_to_all(
    out: Any,
    inputs: Any,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Copies the j-th part of the i-th rank's `inputs` to the i-th part of the j-th rank's `out`.

    If `out` is None or an empty list, it is made like `inputs`.
    """
    call = _Call(group, sync_op, **options)
    if out is None and not isinstance(inputs, (list, tuple)):
        out = call.attempt(empty_like, inputs)
    parts = _Outputs(out, inputs)
    buffers = *call.inputs(inputs), *call.outputs(parts)
    return call.finish(parts.result, lib.muster_all_to_all, call.group, *buffers)


def send(
    x: Any,
    dst: int,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Sends `x` to rank `dst`, and may wait for its `recv`. Transfers to a rank arrive in order."""
    call = _Call(group, sync_op, **options)
    dst = _member("dst", dst, group)
    return call.finish(lambda: None, lib.muster_send, call.input("x", x), dst)


def recv(
    out: Any,
    src: int,
    group: Group | None = None,
    *,
    sync_op: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Fills `out` with what rank `src` sends."""
    call = _Call(group, sync_op, **options)
    src = _member("src", src, group)
    out = box(out)
    return call.finish(lambda: unbox(out), lib.muster_receive, call.output("out", out), src)


def _member(name: str, rank: int, group: Group | None) -> int:
    rank = _arguments.integer(name, rank)
    if group is not None and rank not in group.ranks:
        raise InvalidArgumentError(f"{name} is {rank}, but the group has ranks {group.ranks}.")
    return rank
