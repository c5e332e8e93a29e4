from mpi4py import MPI

world = MPI.COMM_WORLD
name, version = MPI.get_vendor()
value = world.allreduce(world.rank + 1)
print(f"{name} {'.'.join(map(str, version))}: rank {world.rank} of {world.size} has {value}")
