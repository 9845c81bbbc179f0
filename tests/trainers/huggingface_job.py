"""A tiny language model under Hugging Face's trainer. The tests import this, and run it under torchrun."""

import json
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from powerbench.huggingface import EnergyCallback
from tests.trainers import loads


def new_trainer(callback, on_batch, on_checkpoint=lambda: None, **arguments):
    """Return a trainer whose step has two batches. `on_batch` is told whether the model is training."""

    class SlowToSave(Trainer):
        def _save(self, *args, **kwargs):
            if self.args.should_save:
                on_checkpoint()
            super()._save(*args, **kwargs)

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    model.register_forward_pre_hook(lambda model, _: on_batch(model.training))
    usual = {
        "output_dir": "out",
        "use_cpu": True,
        "per_device_train_batch_size": len(loads.LENGTHS),
        "gradient_accumulation_steps": 2,
        "train_sampling_strategy": "sequential",
        "logging_steps": 5,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    return SlowToSave(
        model,
        TrainingArguments(**usual | arguments),
        train_dataset=loads.rows(32),
        eval_dataset=loads.rows(1),
        callbacks=[callback] if callback else [],
    )


if __name__ == "__main__":
    trainer = new_trainer(
        EnergyCallback("run", device="current", interval_s=0.3),
        on_batch=lambda _: time.sleep(0.04),
        on_checkpoint=lambda: time.sleep(1),
        max_steps=24,
        save_strategy="steps",
        save_steps=10,
        # Its collective would hold the other rank in the checkpoint's window, whatever the callback does.
        average_tokens_across_devices=False,
    )
    metrics = trainer.train().metrics
    if trainer.is_world_process_zero():
        Path("metrics.json").write_text(json.dumps(metrics))
    torch.distributed.destroy_process_group()
