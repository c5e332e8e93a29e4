import accelerate
import torch

accelerator = accelerate.Accelerator(cpu=True)
rank, size = accelerator.process_index, accelerator.num_processes
value = accelerator.reduce(torch.tensor([rank + 1.0]), "sum")
print(f"{accelerate.__version__}: rank {rank} of {size} has {value.item():g}")
accelerator.end_training()
