import jax

jax.distributed.initialize()
rank, size = jax.process_index(), jax.process_count()
value = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(jax.numpy.array([rank + 1.0]))
print(f"{jax.__version__}: rank {rank} of {size} has {value.item():g}")
