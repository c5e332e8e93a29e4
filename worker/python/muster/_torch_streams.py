"""Orders a call after PyTorch's current stream.

DLPack would do that badly: PyTorch 1.13 and 2.0 take the number of the legacy stream for that of
another one, and every release would draw the stream that it is given into a graph's capture.
"""

from __future__ import annotations

import sys
from typing import Any

# The null handle, and CUDA's numbers for the legacy and the per-thread stream.
_DEFAULT_STREAMS = (0, 1, 2)


def is_cuda_tensor(x: Any) -> bool:
    torch: Any = sys.modules.get("torch")
    tensor: Any = getattr(torch, "Tensor", ())
    return bool(isinstance(x, tensor) and x.is_cuda and not torch.version.hip)


def stream_for(tensor: Any, chosen: int | None) -> int:
    """The stream that the call must start after. `chosen` is one whose work must come first too."""
    cuda: Any = sys.modules["torch"].cuda
    current = cuda.current_stream(tensor.device)
    handle: int = current.cuda_stream
    if chosen is None or chosen == handle:
        return handle
    with cuda.device(tensor.device):
        if cuda.is_current_stream_capturing():
            return handle  # The library will refuse a stream that is capturing.
        if chosen in _DEFAULT_STREAMS:
            cuda.default_stream().wait_stream(current)
        else:
            cuda.ExternalStream(chosen).wait_stream(current)
    return chosen
