"""Data-parallel logistic regression with NumPy. Any number of ranks learns the same weights.

PYTHONPATH=$PREFIX/lib/python muster run --nproc-per-node 3 train.py
"""

import muster
import numpy as np
from numpy.typing import NDArray

SAMPLES, FEATURES, STEPS, LEARNING_RATE = 1000, 4, 100, 1.0

Array = NDArray[np.float64]


def make_shards(world_size: int) -> list[tuple[Array, Array]]:
    """Noisy samples of a linear rule, as features and labels for each rank."""
    random = np.random.default_rng(seed=1)
    features = random.normal(size=(SAMPLES, FEATURES))
    scores = features @ [2.0, -1.0, 0.5, 0.0] + random.normal(scale=0.3, size=SAMPLES)
    labels = (scores > 0).astype(np.float64)
    shares = [muster.batch_slice(SAMPLES, world_size, rank) for rank in range(world_size)]
    return [(features[share], labels[share]) for share in shares]


def main() -> None:
    with muster.init() as job:
        shards = make_shards(job.world_size) if job.rank == 0 else None
        features, labels = muster.scatter_object(shards, src=0)

        weights = np.random.default_rng(seed=job.rank).normal(size=FEATURES)
        muster.broadcast(weights, src=0)

        for _ in range(STEPS):
            predictions = 1 / (1 + np.exp(-features @ weights))
            gradient = features.T @ (predictions - labels)
            # Shards differ in size, so an average of their means would be biased.
            muster.all_reduce(gradient, op="sum")
            weights -= LEARNING_RATE * gradient / SAMPLES
            muster.heartbeat()

        correct = muster.reduce(np.sum((features @ weights > 0) == labels), dst=0)
        if job.rank == 0:
            print(f"accuracy: {correct / SAMPLES:.3f}")
            print("weights:", *(f"{weight:.12f}" for weight in weights))


if __name__ == "__main__":
    main()
