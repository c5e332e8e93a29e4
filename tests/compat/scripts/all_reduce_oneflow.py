import oneflow as flow

rank, size = flow.env.get_rank(), flow.env.get_world_size()
value = flow.tensor([rank + 1.0])
flow.comm.all_reduce(value)
print(f"{flow.__version__}: rank {rank} of {size} has {value.item():g}")
