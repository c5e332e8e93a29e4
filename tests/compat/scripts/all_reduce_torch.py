import torch
import torch.distributed as dist

dist.init_process_group("gloo")
value = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(value)
print(
    f"{torch.__version__}: rank {dist.get_rank()} of {dist.get_world_size()} has {value.item():g}"
)
dist.destroy_process_group()
