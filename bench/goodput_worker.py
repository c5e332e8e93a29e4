"""The goodput benchmark's worker under muster. It trains until it is told to finish."""

import argparse
import ctypes
import time
from collections.abc import Iterable
from typing import Any

import muster
import torch  # type: ignore[import-not-found]
import torch.distributed as dist  # type: ignore[import-not-found]

from bench.goodput_training import Training, report

_TOTAL = 5000  # the state's sums stay exact in float32


def _copy_seconds(training: Training, copies: list[Any]) -> float:
    pairs = list(zip(copies, training.tensors().values(), strict=True))
    began = time.perf_counter()
    for copy, tensor in pairs:
        ctypes.memmove(copy.data_ptr(), tensor.data_ptr(), tensor.nbytes)
    return time.perf_counter() - began


def _time_pauses(training: Training, steps: Iterable[int], every: int) -> None:
    """Reports the longest pause among each `every` steps, and the time of a plain copy."""
    copies = [torch.ones_like(tensor) for tensor in training.tensors().values()]
    pauses = []
    ended = time.perf_counter()
    for number in steps:
        pauses.append(time.perf_counter() - ended)
        training.step(number)
        # Late in the interval, when the last snapshot's work in the background is over.
        if number % every == every - 2:
            report("pause", number=number, pause=max(pauses), copy=_copy_seconds(training, copies))
            pauses.clear()
        ended = time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-saving", action="store_true")
    parser.add_argument("--time-pauses-every", type=int, dest="every")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    training = Training()
    steps: Iterable[int] = range(_TOTAL)
    start = 0
    if not options.no_saving:
        state = {"model": training.model, "optimizer": training.optimizer}
        steps = loop = muster.steps(_TOTAL, state, "checkpoints", every=options.every)
        start = loop.start
    if start == 0:
        training.fill()
    training.check_resume(start)
    if options.every:
        _time_pauses(training, steps, options.every)
    else:
        for number in steps:
            training.step(number)


if __name__ == "__main__":
    main()
