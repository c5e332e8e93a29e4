"""`./dev compat`: real packages under --preload behave as in a cold start. Not part of CI."""

import contextlib
import re
from pathlib import Path

import pytest
from harness import run, start, wait_until
from test_real_frameworks import CACHE
from warm_starts import idle_template, process_names, write

pytestmark = pytest.mark.timeout(600)

# Each generation's ranks take turns, and the first generation then fails.
PROLOGUE = """
import os, sys, time
preloaded = set(sys.modules)
rank, generation = int(os.environ["RANK"]), os.environ["MUSTER_GENERATION"]
def say(*words):
    os.write(1, (" ".join(map(str, (generation, rank, *words))) + "\\n").encode())
def wait_for(rank):
    while not os.path.exists(f"done{generation}.{rank}"):
        time.sleep(0.01)
if rank == 1:
    wait_for(0)
"""
EPILOGUE = """
open(f"done{generation}.{rank}", "w").close()
wait_for(1)
os._exit(generation == "1")
"""


def lines_of(muster, package, script, **env):
    folder = CACHE / f"compat-{package}"
    if not (folder / "installed").exists():
        pytest.skip(f"{package} is not installed")
    env |= {"PYTHON_EXEC": folder / "bin/python", "HF_HOME": Path.cwd(), "HF_HUB_OFFLINE": 1}
    flags = "--nproc-per-node=2", "--max-restarts=1", f"--preload={package}"
    script = write("train.py", PROLOGUE + script + EPILOGUE)
    job = run(muster, "run", *flags, script, env=env, timeout=280)
    assert "start cold" not in job.stderr
    return job.stdout.splitlines()


def test_datasets(muster):
    """A function that cannot be hashed gets a random fingerprint, which names its cache file."""
    script = """
import datasets
if not os.path.exists("rows"):
    datasets.Dataset.from_dict({"x": [0]}).save_to_disk("rows")
class Tag:
    def __reduce__(self):
        raise TypeError("cannot be hashed")
    def __call__(self, row):
        return {"x": 10 * int(generation) + rank}
say(datasets.load_from_disk("rows").map(Tag())[0]["x"], "datasets" in preloaded)
"""
    lines = lines_of(muster, "datasets", script)
    assert lines == ["1 0 10 True", "1 1 11 True", "2 0 20 True", "2 1 21 True"]


def test_lightning(muster):
    script = """
import lightning, torchmetrics.utilities.prints
lightning.pytorch.utilities.rank_zero_only(say)("lightning")
torchmetrics.utilities.prints.rank_zero_only(say)("torchmetrics")
say("torch from", sys.torch_loaded_by != os.getpid() and "the template")
"""
    witness = """
        import os, sys
        def note(event, arguments):
            if event == "import" and arguments[0] == "torch.nn":
                sys.torch_loaded_by = os.getpid()
        sys.addaudithook(note)
    """
    write("lib/sitecustomize.py", witness)
    each = "0 lightning", "0 torchmetrics", "0 torch from the template", "1 torch from the template"
    lines = lines_of(muster, "lightning", script, PYTHONPATH="lib")
    assert lines == [f"{generation} {line}" for generation in (1, 2) for line in each]


def test_transformers(muster, compat_python):
    """`auto` learns what the Trainer loads lazily: the script opens with none of its imports."""
    script = """
os.environ["TOKENIZERS_PARALLELISM"] = "false"
import torch
from transformers import Trainer, TrainingArguments
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}
arguments = TrainingArguments("out", max_steps=2, use_cpu=True, ddp_backend="gloo", seed=1)
torch.manual_seed(1)
rows = [{"x": torch.randn(4), "labels": torch.randn(4)} for _ in range(64)]
loss = Trainer(Model(4, 4), arguments, train_dataset=rows).train().training_loss
say("loss", loss, "warm", {"torch._dynamo", "transformers.trainer"} <= preloaded)
while generation == "1" and not os.path.exists("go"):
    time.sleep(0.01)
torch.distributed.barrier()
os._exit(generation == "1")
"""
    node = start(
        *(muster, "run", "--nproc-per-node=2", "--max-restarts=1", "--preload=auto"),
        write("train.py", PROLOGUE.partition("def wait_for")[0] + script),
        env={"PYTHON_EXEC": compat_python("transformers"), "HF_HUB_OFFLINE": 1},
    )
    node.wait_for_output("warm False$", count=2, timeout=280)

    def has_come_far():
        stages = [pid for pid, name in process_names().items() if name == "muster-stage"]
        with contextlib.suppress(OSError):
            return any("safetensors" in Path(f"/proc/{pid}/maps").read_text() for pid in stages)

    wait_until(has_come_far, "the import in the background", timeout=280)
    idle_template()
    Path("go").touch()
    assert node.wait(timeout=280) == 0
    found = sorted(re.findall(r"(\d) (\d) loss (\S+) warm (\w+)", node.stdout))
    assert [warm for *_, warm in found] == ["False", "False", "True", "True"]
    assert [each[1:3] for each in found[:2]] == [each[1:3] for each in found[2:]]
    assert "start cold" not in node.stderr
