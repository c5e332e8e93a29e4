"""Large jobs: the load generator of `./dev bench scale`, judged by outcomes only."""

import importlib
from pathlib import Path

import pytest

NODES = 256


@pytest.fixture
def live(muster, monkeypatch):
    """Runs a job's life. The generator fails it if any node gets a wrong rank, id or verdict."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2])
    scale_job = importlib.import_module("bench.scale_job")
    return lambda **options: scale_job.live(str(muster), NODES, **options)


@pytest.mark.parametrize("kind", ["c10d", "static", "insecure", "standing"])
def test_generated_nodes_live_through_a_job(live, kind):
    life = live(**({} if kind == "c10d" else {kind: True}))
    assert list(life.phases) == [
        *("form", "ids", "barrier", "read", "named_barrier", "restart", "finish")
    ]
    assert life.beats


@pytest.mark.parametrize("ranks", [17, 24])
def test_a_large_gloo_team_connects_every_pair(python, ranks):
    program = """
        import muster
        import numpy as np

        with muster.init():
            rank, size = muster.get_rank(), muster.get_world_size()
            received = np.zeros(size, np.int64)
            muster.all_to_all(received, rank * 100 + np.arange(size))
            assert received.tolist() == [sender * 100 + rank for sender in range(size)]
    """
    python.run(program, ranks=ranks)
