"""What NVIDIA's driver has done to this process."""

from __future__ import annotations

import ctypes
import os

from _muster_warm import linux

_SUCCESS = 0


def cuda_is_initialised() -> bool:
    """Asks the driver, if it is loaded. Unlike the runtime, it is not initialised by a question."""
    try:
        count_devices = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuDeviceGetCount
    except (OSError, AttributeError):
        return False
    return bool(count_devices(ctypes.byref(ctypes.c_int())) == _SUCCESS)


class NvmlRemains:
    """The thread and the pipes that NVML's first use leaves for good, and that harm no fork.

    Where PyTorch is told to use NVML, that first use is made before the import, so that they can
    be told from what the import leaves.
    """

    def __init__(self) -> None:
        threads, descriptors = linux.threads(), linux.descriptors()
        if os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") == "1":
            _use_nvml()
        self.threads = linux.threads() - threads
        self.descriptors = linux.descriptors() - descriptors


def _use_nvml() -> None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return
    if nvml.nvmlInit_v2() == _SUCCESS:
        nvml.nvmlShutdown()
