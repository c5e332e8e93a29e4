"""Hugging Face's Trainer, whose first checkpoint takes 4 s. Rank 1 dies in the midst of it."""

import os
import threading
import time
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

FIRST = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
save = torch.save


def save_to_a_slow_disk(value, path):
    save(value, "whole")
    data = Path("whole").read_bytes()
    with open(path, "wb", buffering=0) as file:
        for part in range(40):
            file.write(data[len(data) * part // 40 : len(data) * (part + 1) // 40])
            time.sleep(0.1)
            if part == 20:
                Path("halfway").touch()


def die_halfway():
    while not Path("halfway").exists():
        time.sleep(0.01)
    os._exit(3)


class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


if FIRST and os.environ["RANK"] == "0":
    torch.save = lambda value, path: (
        save_to_a_slow_disk if str(path).endswith("optimizer.pt") else save
    )(value, path)
if FIRST and os.environ["RANK"] == "1":
    threading.Thread(target=die_halfway, daemon=True).start()

arguments = TrainingArguments(
    "out", max_steps=8, save_steps=4, use_cpu=True, ddp_backend="gloo", disable_tqdm=True
)
rows = [{"x": torch.randn(512), "labels": torch.randn(512)} for _ in range(256)]
trainer = Trainer(Model(512, 512), arguments, train_dataset=rows)
checkpoint = get_last_checkpoint("out") if Path("out").exists() else None
trainer.train(resume_from_checkpoint=checkpoint)
print("from", checkpoint, "to step", trainer.state.global_step, flush=True)
os._exit(0)
