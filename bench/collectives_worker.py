"""A rank of the collectives benchmark. Rank 0 prints a line of JSON for each case.

Both libraries run in the same processes, on the same tensors and objects. A sample is the slowest
rank's time for a run of calls, divided by their number. Results are checked off the clock.
"""

import json
import random
import time
from collections.abc import Callable
from typing import Any

import muster
import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

from bench.measure import take_turns

ROUNDS = 11
KB, MB = 1 << 10, 1 << 20
SIZES = {"8 B": 8, "1 KB": KB, "64 KB": 64 * KB, "1 MB": MB, "8 MB": 8 * MB, "64 MB": 64 * MB}


def _calls(size: int) -> int:
    # Each sum multiplies by the world size; 50 of them on 4 ranks still fit float32 exactly.
    return max(1, min(50, 32 * MB // size))


def _timed(call: Callable[[], Any], count: int) -> tuple[float, list[Any]]:
    muster.barrier()
    start = time.perf_counter()
    results = [call() for _ in range(count)]
    return muster.all_reduce(time.perf_counter() - start, op="max") / count, results


def _report(title: str, target: int, seconds: dict[str, list[float]]) -> None:
    if muster.get_rank() == 0:
        print(json.dumps({"title": title, "target": target, "seconds": seconds}), flush=True)


def all_reduce(job: muster.Job, label: str, size: int) -> None:
    pattern = (torch.arange(size // 4) % 251).float()
    first_sum = pattern * job.world_size + sum(range(job.world_size))
    expected = first_sum * float(job.world_size ** (_calls(size) - 1))
    tensor = torch.empty_like(pattern)

    def measure(function: Callable[[Any], object]) -> float:
        torch.add(pattern, job.rank, out=tensor)
        seconds, _ = _timed(lambda: function(tensor), _calls(size))
        if not torch.equal(tensor, expected):
            raise RuntimeError(f"{function.__module__} gave a wrong sum of {label}")
        return seconds

    contenders = {"muster": muster.all_reduce, "torch": dist.all_reduce}
    _report(f"all-reduce of {label} of float32", 1, take_turns(contenders, measure, ROUNDS))


def scatter_objects(job: muster.Job, title: str, last_size: int) -> None:
    def object_for(rank: int) -> dict[str, object]:
        size = last_size if rank == job.world_size - 1 else KB
        return {"rank": rank, "data": random.Random(rank).randbytes(size)}

    objects = [object_for(rank) for rank in range(job.world_size)] if job.rank == 0 else None
    expected = [object_for(job.rank)]

    def measure(function: Callable[..., object]) -> float:
        def scatter() -> list[Any]:
            out = [None]
            function(out, objects, src=0)
            return out

        seconds, results = _timed(scatter, _calls(last_size))
        if any(result != expected for result in results):
            raise RuntimeError(f"{function.__module__} scattered a wrong object")
        return seconds

    contenders = {"muster": muster.scatter_object_list, "torch": dist.scatter_object_list}
    _report(title, 3, take_turns(contenders, measure, ROUNDS))


def main() -> None:
    dist.init_process_group("gloo")
    with muster.init() as job:
        for label, size in SIZES.items():
            all_reduce(job, label, size)
        scatter_objects(job, "scatter of objects of 1 KB", KB)
        scatter_objects(job, "the same, but the last rank's is 64 MB", 64 * MB)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
