import lightning
import torch

fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2, num_nodes=2)
fabric.launch()
rank, size = fabric.global_rank, fabric.world_size
value = fabric.all_reduce(torch.tensor([rank + 1.0]), reduce_op="sum")
print(f"{lightning.__version__}: rank {rank} of {size} has {value.item():g}")
