"""A tiny model under Lightning's trainer. The tests import this, and run it with a strategy's name."""

import json
import sys
import time
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

from powerbench.lightning import EnergyCallback
from tests.trainers import loads


class Model(lightning.LightningModule):
    """`on_batch` is told whether the model is training."""

    def __init__(self, on_batch, on_checkpoint=None):
        super().__init__()
        self.embedding = torch.nn.Embedding(8, 2)
        self.on_batch, self.on_checkpoint = on_batch, on_checkpoint

    def training_step(self, batch):
        self.on_batch(True)
        return self.embedding(batch.pop("input_ids")).sum()

    def validation_step(self, batch):
        self.on_batch(False)

    def on_save_checkpoint(self, checkpoint):
        if self.on_checkpoint:
            self.on_checkpoint()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def train_dataloader(self):
        return DataLoader(loads.rows(32), batch_size=len(loads.LENGTHS))

    def val_dataloader(self):
        return DataLoader(loads.rows(1), batch_size=len(loads.LENGTHS))


def new_trainer(*callbacks, **arguments):
    """Return a trainer whose step has two batches."""
    usual = {
        "accelerator": "cpu",
        "accumulate_grad_batches": 2,
        "log_every_n_steps": 5,
        "limit_val_batches": 0,
        "num_sanity_val_steps": 0,
        "logger": False,
        "enable_checkpointing": any(
            isinstance(callback, lightning.pytorch.callbacks.Checkpoint) for callback in callbacks
        ),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(callbacks=list(callbacks), **usual | arguments)


class WriteMetrics(lightning.Callback):
    def on_fit_end(self, trainer, pl_module):
        if trainer.is_global_zero:
            Path("metrics.json").write_text(json.dumps(trainer.callbacks[0].metrics))


def take_a_moment(is_training):
    time.sleep(0.04)


if __name__ == "__main__":
    energy = EnergyCallback("run", device="current", interval_s=0.3)
    new_trainer(energy, WriteMetrics(), max_steps=24, devices=2, strategy=sys.argv[1]).fit(Model(take_a_moment))
