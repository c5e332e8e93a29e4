"""`./dev compat`: the real `accelerate launch` and `fabric run` under `muster exec`."""

import json
import textwrap
from pathlib import Path

import pytest
from harness import run

pytestmark = pytest.mark.timeout(600)

# Rank 1 fails in as many generations as the argument says.
TRAIN = """
import os, sys, torch
{join}
generation = int(os.environ["MUSTER_GENERATION"])
os.write(1, f"generation {{generation}}: rank {{rank}} has {{total}} from {{setting}}\\n".encode())
torch.distributed.barrier()
if rank == 1 and generation <= int(sys.argv[1]):
    raise ValueError("loss is NaN")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def check(muster, tool, join, setting):
    Path("train.py").write_text(TRAIN.format(join=textwrap.dedent(join)))
    for failures, status in [(1, 0), (2, 1)]:
        flags = ["--max-restarts=1", "--report=report.json"]
        job = run(muster, "exec", *flags, *tool, "train.py", failures, status=status, timeout=280)
        assert sorted(line for line in job.stdout.splitlines() if " has " in line) == [
            f"generation {generation}: rank {rank} has 3 from {setting}"
            for generation in (1, 2)
            for rank in (0, 1)
        ]
        assert job.stderr.count(" failed after ") == status
        assert "ChildFailedError" not in job.stderr
        assert "started no job" not in job.stderr
        report = json.loads(Path("report.json").read_text())
        assert (report["exit_status"], report["restarts_used"]) == (status, 1)
        assert report["earlier"][0]["first_failure"]["rank"] == 1


def test_accelerate(muster, compat_python):
    # Only --multi_gpu leads to torchrun. It needs no GPU.
    tool = [compat_python("accelerate").with_name("accelerate"), "launch", "--multi_gpu"]
    join = """
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True)
        rank, setting = accelerator.process_index, accelerator.mixed_precision
        total = int(accelerator.reduce(torch.tensor(rank + 1)))
    """
    check(muster, [*tool, "--num_processes=2", "--mixed_precision=bf16"], join, "bf16")


def test_lightning(muster, compat_python):
    tool = [compat_python("lightning").with_name("fabric"), "run", "--accelerator=cpu"]
    join = """
        from lightning.fabric import Fabric
        fabric = Fabric()
        rank, setting = fabric.global_rank, fabric.strategy.precision.precision
        total = int(fabric.all_reduce(torch.tensor(rank + 1), reduce_op="sum"))
    """
    check(muster, [*tool, "--devices=2", "--precision=64-true"], join, "64-true")
