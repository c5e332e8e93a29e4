import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank, size = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
value = strategy.reduce("sum", strategy.run(lambda: tf.constant(rank + 1.0)), axis=None)
print(f"{tf.__version__}: rank {rank} of {size} has {float(value):g}")
