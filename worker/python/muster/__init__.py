"""Collectives, objects, a store and a registry for the workers of a job.

    with muster.init() as job:
        batch = muster.scatter_object(batches if job.rank == 0 else None, src=0)
        muster.all_reduce(gradient, op="avg")

Every call ends at its deadline or when the job fails. While it waits, other threads run and
Ctrl-C works.
"""

import importlib as _importlib
import typing as _typing

from muster import registry, store
from muster._batches import batch_slice, scale_learning_rate, split_batch, split_ranks
from muster._call import Work
from muster._collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    barrier,
    broadcast,
    gather,
    recv,
    reduce,
    reduce_scatter,
    scatter,
    send,
)
from muster._errors import (
    AbortedError,
    AlreadyExistsError,
    ArgumentTypeError,
    Error,
    InternalError,
    InvalidArgumentError,
    InvalidStateError,
    JobFailedError,
    NotFoundError,
    OutOfMemoryError,
    TimedOutError,
    UnavailableError,
)
from muster._groups import Group, get_rank, get_world_size, new_group, split
from muster._job import (
    Job,
    abandon,
    finalize,
    get_device,
    get_generation,
    get_local_rank,
    get_local_world_size,
    heartbeat,
    init,
    is_initialized,
)
from muster._launch import launch
from muster._native import lib as _lib
from muster._objects import (
    all_gather_object,
    broadcast_object,
    broadcast_object_list,
    gather_object,
    scatter_object,
    scatter_object_list,
)
from muster._steps import Steps, steps
from muster._steps.checkpoint import Checkpoint, load

__version__: str = _lib.muster_version().decode()

__all__ = [
    "AbortedError", "AlreadyExistsError", "ArgumentTypeError", "Checkpoint", "Error", "Group",
    "InternalError", "InvalidArgumentError", "InvalidStateError", "Job", "JobFailedError",
    "NotFoundError", "OutOfMemoryError", "Steps", "TimedOutError", "UnavailableError", "Work",
    "abandon", "all_gather", "all_gather_object", "all_reduce", "all_to_all", "barrier",
    "batch_slice", "broadcast", "broadcast_object", "broadcast_object_list", "finalize", "gather",
    "gather_object", "get_device", "get_generation", "get_local_rank", "get_local_world_size",
    "get_rank", "get_world_size", "heartbeat", "init", "is_initialized", "launch", "load",
    "new_group", "recv", "reduce", "reduce_scatter", "registry", "scale_learning_rate", "scatter",
    "scatter_object", "scatter_object_list", "send", "split", "split_batch", "split_ranks", "steps",
    "store",
]  # fmt: skip

# Hidden from type checkers, which would otherwise accept any attribute.
if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        """The callbacks' modules import their frameworks, so they are loaded on first use."""
        if name in ("lightning", "transformers"):
            return _importlib.import_module(f"muster.{name}")
        raise AttributeError(f"module 'muster' has no attribute {name!r}")
