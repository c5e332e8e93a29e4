"""Resumes from data/checkpoint_format_1_python, which this wrote with the argument `write`."""

import sys

import muster
import numpy as np
import torch


def train(folder, total, optimizer_class=torch.optim.Adam):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = optimizer_class(model.parameters(), lr=0.1)
    state = {"model": model, "optimizer": optimizer, "sums": np.zeros(2), "seen": {"steps": []}}
    loop = muster.steps(total, state, folder, keep=1)
    for step in loop:
        optimizer.zero_grad()
        inputs = torch.randn(4, 2)
        (model(inputs) - inputs[:, :1]).square().sum().backward()
        optimizer.step()
        state["sums"] += step
        state["seen"]["steps"].append(step)
    return loop.start, state


if sys.argv[1:] == ["write"]:
    train("folder", 2)
    sys.exit()

try:
    train("folder", 4, torch.optim.SGD)
    sys.exit("another optimizer was accepted")
except muster.InvalidStateError as error:
    assert "was Adam, and is now SGD" in str(error)

start, resumed = train("folder", 4)
_, fresh = train("other", 4)
assert (start, resumed["seen"], list(resumed["sums"])) == (2, {"steps": [0, 1, 2, 3]}, [6, 6])
torch.testing.assert_close(resumed["model"][0].weight, fresh["model"][0].weight)
print("all checks passed")
