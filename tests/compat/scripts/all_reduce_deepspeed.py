import argparse

import deepspeed
import torch
from deepspeed import comm

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, required=True)
arguments = parser.parse_args()

deepspeed.init_distributed("gloo")
assert arguments.local_rank == comm.get_local_rank()
rank, size = comm.get_rank(), comm.get_world_size()
value = torch.tensor([rank + 1.0])
comm.all_reduce(value)
print(f"{deepspeed.__version__}: rank {rank} of {size} has {value.item():g}")
comm.destroy_process_group()
