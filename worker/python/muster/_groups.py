"""Groups of ranks, and what all collectives on one have in common."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, TypeVar

from muster import _arguments
from muster._arguments import Timeout
from muster._call import Call
from muster._errors import Error, InvalidArgumentError
from muster._job import in_job
from muster._native import WORLD, check, last_error, lib

T = TypeVar("T")


class Group:
    """The ranks that take part in a collective, from `new_group` or `split`. Valid until finalize.

    `ranks` has the job's rank of each member, in the group's order. `rank` is this process's
    position there, or -1 for an outsider.
    """

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self.size = in_job(lib.muster_group_size(handle))
        self.rank: int = lib.muster_group_rank(handle)
        ranks = (ctypes.c_int * self.size)()
        check(lib.muster_group_ranks(handle, ranks, self.size))
        self.ranks: list[int] = list(ranks)

    def free(self, *, timeout: Timeout = None) -> None:
        """Releases the group's connections, after the calls that are under way."""
        Call(timeout).run(lib.muster_group_free, self._handle)

    def __repr__(self) -> str:
        return f"<muster.Group of ranks {self.ranks}>"


def _checked(group: object) -> Group:
    if not isinstance(group, Group):
        raise _arguments.wrong_type("group", "a muster.Group or None", group)
    return group


class CollectiveOptions(TypedDict, total=False):
    timeout: Timeout
    async_op: bool  # PyTorch's way to say sync_op=False


class Collective(Call):
    """A call that the other ranks make too.

    They would wait in vain if a bad argument ended it here. So it goes ahead as a refusal, which
    the library passes on wherever the ranks compare their arguments.
    """

    def __init__(
        self,
        group: Group | None,
        sync_op: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> None:
        super().__init__(timeout)
        self.group = WORLD if group is None else _checked(group)._handle
        self._sync = sync_op and not async_op
        self._problem: Exception | None = None

    def attempt(self, convert: Callable[..., T], *arguments: object) -> T | None:
        """Returns what `convert` does. If that fails, the call is refused."""
        try:
            return convert(*arguments)
        except Exception as problem:
            if self._problem is None:
                ours = isinstance(problem, Error)
                # Our own frames explain nothing, and would hold on to borrowed memory.
                self._problem = problem.with_traceback(None) if ours else problem
                said = str(problem) if ours else repr(problem)
                self.options.refusal = said.replace("\0", "").encode(errors="replace")
            return None

    def size(self) -> int:
        """The number of ranks. 0 for no group, which the library then reports."""
        return max(0, int(lib.muster_group_size(self.group)))

    def peer(self, name: str, rank: int) -> tuple[int, bool]:
        """A source or destination as C takes it, and whether it is this process."""
        number = self.attempt(_arguments.integer, name, rank)
        return (-1, False) if number is None else (number, number == lib.muster_rank())

    def check_length(self, name: str, items: Any) -> None:
        if len(items) != self.size():
            raise InvalidArgumentError(
                f"{name} has {len(items)} items, but needs {self.size()}: one for each rank."
            )

    def finish(self, result: Callable[[], object], function: Any, *arguments: object) -> Any:
        """Makes the call, and returns `result()` or the Work that will."""
        if not self._sync:
            return self.start(function, *arguments, result=result)
        self.run(function, *arguments)
        return result()

    def error(self, code: int) -> Error:
        error, problem = last_error(code), self._problem
        if isinstance(error, InvalidArgumentError) and isinstance(problem, InvalidArgumentError):
            return problem
        if problem is not None:
            error.__cause__ = problem
        return error


def get_rank(group: Group | None = None) -> int:
    """This process's rank in the job, or its position in `group`: -1 for an outsider."""
    rank = in_job(lib.muster_rank())
    return rank if group is None else _checked(group).rank


def get_world_size(group: Group | None = None) -> int:
    """The number of ranks in the job, or in `group`."""
    size = in_job(lib.muster_world_size())
    return size if group is None else _checked(group).size


def new_group(ranks: Iterable[int] | None = None) -> Group:
    """A group of these ranks, by default all, in ascending order.

    Every member must call it, and any other rank may. It waits for nobody.
    """
    if ranks is None:
        ranks = range(get_world_size())
    if not isinstance(ranks, Iterable):
        raise _arguments.wrong_type("ranks", "a list of integers", ranks)
    members = sorted(_arguments.integer("A rank", rank) for rank in ranks)
    handle = ctypes.c_uint64()
    check(lib.muster_group_new((ctypes.c_int * len(members))(*members), len(members), handle))
    return Group(handle.value)


def split(
    color: int | None, key: int = 0, group: Group | None = None, *, timeout: Timeout = None
) -> Group | None:
    """Divides `group`, all of whose ranks call this.

    Those of one color form a group, ordered by key and then as before. A rank whose color is None
    or negative joins none, and gets None.
    """
    call = Collective(group, timeout=timeout)
    color = -1 if color is None else _arguments.integer("color", color)
    handle = ctypes.c_uint64()
    call.run(lib.muster_group_split, call.group, color, _arguments.integer("key", key), handle)
    return Group(handle.value) if handle.value else None
