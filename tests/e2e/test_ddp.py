"""An ordinary DistributedDataParallel script trains to the same weights under both launchers."""

import json
from pathlib import Path

import pytest

# Knows nothing of muster. Each rank has its own data, so every rank shapes the result.
TRAIN = """
import json, os, sys
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
layers = torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
model = DistributedDataParallel(torch.nn.Sequential(*layers))
before = weights(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(20):
    inputs = torch.randn(32, 8)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
    optimizer.step()
with open(f"{sys.argv[1]}/{rank}.json", "w") as file:
    json.dump({"before": before, "after": weights(model)}, file)
dist.barrier()
dist.destroy_process_group()
os._exit(0)  # Gloo's threads outlive the group, and can abort an interpreter that is shutting down
"""


@pytest.mark.timeout(300)
def test_two_hosts_of_two_end_with_the_same_weights(muster, torchrun, network):
    Path("train.py").write_text(TRAIN)
    hosts = network.add_hosts("n1", "n2")
    job = ["--nnodes=2", "--nproc-per-node=2", "--master-addr=n1"]
    env = {"PATH": f"{torchrun.parent}:/usr/bin:/bin"}

    def train(folder, *launcher):
        Path(folder).mkdir()
        nodes = [
            host.start(*launcher, *job, f"--node-rank={rank}", "train.py", folder, env=env)
            for rank, host in enumerate(hosts)
        ]
        assert [node.wait(timeout=140) for node in nodes] == [0, 0]
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(4)]

    theirs = train("theirs", torchrun)
    assert theirs[0]["after"] != theirs[0]["before"]
    assert train("ours", muster, "run") == theirs == [theirs[0]] * 4
