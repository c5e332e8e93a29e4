"""`./dev compat transformers`: a failure does not tear the real Trainer's checkpoint."""

from pathlib import Path

import pytest


@pytest.mark.timeout(600)
def test_transformers(muster, network, compat_python):
    script = Path(__file__).with_name("scripts") / "trainer.py"
    command = muster, "run", "--nnodes=2", "--master-addr=a", "--max-restarts=1"
    env = {"PYTHON_EXEC": compat_python("transformers"), "HF_HUB_OFFLINE": 1}
    nodes = [
        host.start(*command, f"--node-rank={rank}", script, env=env)
        for rank, host in enumerate(network.add_hosts("a", "b"))
    ]
    assert [node.wait(timeout=500) for node in nodes] == [0, 0]
    for node in nodes:
        assert "First failure: rank 1" in node.stderr
        assert "from out/checkpoint-4 to step 8" in node.stdout
