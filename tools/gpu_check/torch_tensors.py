"""The Python package on real PyTorch tensors. Every rank runs it: torch_tensors.py cuda|cpu"""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from typing import Any

import muster

torch: Any = importlib.import_module("torch")


def expect(tensor: Any, value: float) -> None:
    if not bool((tensor == value).all()):
        sys.exit(f"rank {muster.get_rank()} has {tensor}, where all should be {value}")


def check_types(device: Any, size: int) -> None:
    for dtype in torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool:
        tensor = torch.ones(1000, dtype=dtype, device=device)
        muster.all_reduce(tensor)
        expect(tensor, 1 if dtype is torch.bool else size)
    # These two go through DLPack.
    parameter = torch.nn.Parameter(torch.ones(8, device=device))
    muster.all_reduce(parameter)
    expect(parameter, size)
    shorts = torch.full((8,), muster.get_rank() + 7, dtype=torch.int16, device=device)
    muster.broadcast(shorts, src=0)
    expect(shorts, 7)


def check_a_fresh_thread(device: Any, size: int) -> None:
    """Its current GPU is the first, whichever this rank uses."""
    parameter = torch.nn.Parameter(torch.ones(8, device=device))
    thread = threading.Thread(target=muster.all_reduce, args=(parameter,))
    thread.start()
    thread.join()
    expect(parameter, size)


def check_streams(device: Any, size: int) -> None:
    """The input is still being computed at the call, and the output is used before its end."""
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        with torch.cuda.stream(stream):
            tensor = torch.zeros(1 << 22, device=device)
            torch.cuda._sleep(100_000_000)
            tensor += 1
            work = muster.all_reduce(tensor, sync_op=False)
            work.order_stream(stream)
            doubled = tensor * 2
            work.wait()
            expect(doubled, 2 * size)


def check_a_capture(device: Any, size: int) -> None:
    """A call in it is refused, and harms neither the graph nor the group."""
    tensor = torch.zeros(8, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor += 1
        with contextlib.suppress(muster.InvalidArgumentError):
            muster.all_reduce(tensor)
            sys.exit("a call in a capture was accepted")
    graph.replay()
    muster.all_reduce(tensor)
    expect(tensor, size)


def main(kind: str) -> None:
    with muster.init():
        checks = [check_types, check_a_fresh_thread]
        device = torch.device("cpu")
        if kind == "cuda":
            device = torch.device("cuda", muster.get_device())
            torch.cuda.set_device(device)
            checks += [check_streams, check_a_capture]
        for check in checks:
            check(device, muster.get_world_size())
        muster.barrier()
        if muster.get_rank() == 0:
            print(f"{len(checks)} passed, with PyTorch {torch.__version__} on {kind}")


if __name__ == "__main__":
    main(sys.argv[1])
