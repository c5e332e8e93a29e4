from unittest import mock

import ding
import torch
from ding.utils.pytorch_ddp_dist_helper import allreduce, dist_finalize, dist_init

# It selects a GPU even for Gloo, and divides by their number.
with mock.patch("torch.cuda.device_count", return_value=1), mock.patch("torch.cuda.set_device"):
    rank, size = dist_init("gloo")
mean = torch.tensor([rank + 1.0])
allreduce(mean)
print(f"{ding.__version__}: rank {rank} of {size} has {mean.item() * size:g}")
dist_finalize()
