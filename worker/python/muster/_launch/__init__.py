"""`launch`: runs a function on every rank of a new job."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from muster._binary import find_binary
from muster._errors import ArgumentTypeError, InvalidArgumentError, JobFailedError

T = TypeVar("T")

_EXIT_USAGE = 2


def launch(
    fn: Callable[..., T],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    nproc_per_node: int | str | None = None,
    hosts: str | Sequence[str] | None = None,
    max_restarts: int = 0,
    env: Mapping[str, str] | None = None,
    flags: Sequence[str] = (),
) -> list[T]:
    """Calls `fn(*args, **kwargs)` in a new process for each rank, and returns the results by rank.

    `hosts` are reached through ssh; without them the job runs here. `env` adds variables for the
    workers, and `flags` are further words for `muster run`. Raises JobFailedError if the job fails.
    An interrupt stops the job, and a second one kills it.
    """
    # Every worker imports this package, and few of them launch.
    import json
    from pathlib import Path

    from muster._launch import folders, packing, process

    if isinstance(flags, str) or isinstance(args, (str, bytes)):
        raise ArgumentTypeError("args and flags must be lists or tuples, not strings.")
    names = None if hosts is None else _host_names(hosts)
    files = {
        "call": packing.pack(fn, tuple(args), dict(kwargs or {})),
        "muster-launch.py": Path(__file__).with_name("worker.py").read_bytes(),
    }
    python = os.environ.get("PYTHON_EXEC") or sys.executable
    command = [find_binary(), "run", f"--max-restarts={max_restarts}"]
    command.append("--standalone" if names is None else "--hosts=" + ",".join(names))
    if nproc_per_node is not None:
        command.append(f"--nproc-per-node={nproc_per_node}")
    # The values stay out of the command line, which other users can see.
    command += [*(f"--env={name}" for name in env or {}), *flags]
    variables = {**os.environ, **(env or {}), "PYTHON_EXEC": python}

    with folders.Folders(names, python) as folder:
        folder.send(files)
        command += [f"--report={folder.path}/report", "--", f"{folder.path}/muster-launch.py"]
        status, last_words = process.run(command, variables)
        found, lost = folder.fetch("report")
        verdict = json.loads(found["report"]) if found.get("report") else None
        if status == 0 and verdict is None and lost:
            raise lost
        if status == _EXIT_USAGE and verdict is None:
            raise InvalidArgumentError(last_words)
        if status != 0 or verdict is None:
            # The front end may have failed for a reason that the first host does not know.
            told = verdict and verdict["final"] and verdict["exit_status"] != 0
            text = verdict["text"].rstrip() if verdict and told else last_words
            raise JobFailedError(text or f"muster ended with status {status}.", status, verdict)
        found, lost = folder.fetch(f"result.{verdict['generation']}.")
    return _results(found, verdict, lost)


def _host_names(hosts: str | Sequence[str]) -> list[str]:
    names = [name.strip() for name in (hosts.split(",") if isinstance(hosts, str) else hosts)]
    for name in names or [""]:
        if not name or name.startswith("-") or any(c in "[],#" or c.isspace() for c in name):
            raise InvalidArgumentError(
                f"hosts has {name!r}, which is not one host. Name each, as ['gpu1', 'ann@gpu2:8']."
            )
    return names


def _results(files: dict[str, bytes], verdict: dict[str, Any], lost: Exception | None) -> list[Any]:
    """The files are named result.GENERATION.RANK.SIZE."""
    by_rank = {int(name.split(".")[2]): data for name, data in files.items()}
    size = max((int(name.split(".")[3]) for name in files), default=1)
    for rank in range(size):
        if rank not in by_rank:
            raise lost or JobFailedError(
                f"Rank {rank} left no result. The function must return, and not exit.", 0, verdict
            )
    return [pickle.loads(by_rank[rank]) for rank in range(size)]
