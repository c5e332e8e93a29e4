"""The real Trainer: 4 steps an epoch, of two batches each, with evaluations."""

import os

import torch
from muster.transformers import SnapshotCallback
from snapshots_common import in_step, network, report, rows
from transformers import Trainer, TrainerCallback, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network()

    def forward(self, x, labels):
        return {"loss": (self.layers(x) - labels).square().mean()}


class Faults(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **others):
        in_step(state.global_step)


arguments = TrainingArguments(
    "out",
    max_steps=14,
    learning_rate=0.01,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=3,
    save_strategy="no",
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    disable_tqdm=True,
)
trainer = Trainer(
    Model(), arguments, train_dataset=rows(96), eval_dataset=rows(24), callbacks=[Faults()]
)
if os.environ["NAME"] == "undisturbed":
    trainer.train()
else:
    callback = SnapshotCallback(os.environ["NAME"], every=1)
    trainer.train(resume_from_checkpoint=callback.attach(trainer))
losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
report(trainer.model, step=trainer.state.global_step, losses=losses)
