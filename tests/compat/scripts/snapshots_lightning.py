"""The real Lightning: 4 steps an epoch, of two batches each, with validations."""

import os

import lightning
import torch
from muster.lightning import SnapshotCallback
from snapshots_common import RANK, in_step, network, report, rows
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler

SIZE = int(os.environ.get("WORLD_SIZE", "1"))


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = network()
        self.register_buffer("hooks", torch.zeros(3))

    def training_step(self, batch, index):
        return (self.layers(batch["x"]) - batch["labels"]).square().mean()

    def validation_step(self, batch, index):
        self.log("loss", self.training_step(batch, index), sync_dist=True)

    def on_train_epoch_start(self):
        self.hooks[0] += 1

    def on_train_epoch_end(self):
        self.hooks[1] += 1

    def on_train_batch_end(self, output, batch, index):
        self.hooks[2] += index

    def on_before_optimizer_step(self, optimizer):
        in_step(self.global_step)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return [optimizer], [
            {"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.9), "interval": "step"},
            {"scheduler": plateau, "monitor": "loss"},
        ]


data = rows(32 * SIZE)
if os.environ.get("LOADER") == "stateful":
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(data, 4, sampler=DistributedSampler(data, SIZE, RANK))
else:
    loader = DataLoader(data, 4, shuffle=True, num_workers=int(os.environ.get("WORKERS", "0")))
name = os.environ["NAME"]
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=SIZE,
    strategy="ddp" if SIZE > 1 else "auto",
    max_steps=14,
    accumulate_grad_batches=2,
    val_check_interval=4,
    callbacks=[] if name == "undisturbed" else [SnapshotCallback(name, every=1)],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
module = Module()
trainer.fit(module, loader, DataLoader(rows(24), 4))
report(module, step=trainer.global_step, epoch=trainer.current_epoch)
