"""Trains a small GPT-2 on Python's own documentation with Hugging Face's trainer, and logs the joules of a token.

    python examples/train_huggingface.py --out runs/gpt2
    python examples/train_huggingface.py --device sim --layers 1 --batch 2 --steps 20    # with no GPU
    torchrun --nproc-per-node 8 examples/train_huggingface.py

It needs PyTorch, transformers and accelerate, and downloads nothing.
"""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from powerbench.huggingface import EnergyCallback

CONTEXT = 256
TEXT = torch.tensor(list("".join(topics.values()).encode())).unfold(0, CONTEXT, 16)


def new_trainer(callbacks: list[TrainerCallback], layers: int, batch: int, steps: int) -> Trainer:
    config = GPT2Config(vocab_size=256, n_embd=512, n_layer=layers, n_head=8, bos_token_id=0, eos_token_id=0)
    arguments = TrainingArguments(
        max_steps=steps,
        per_device_train_batch_size=batch,
        bf16=torch.cuda.is_available(),
        logging_steps=50,
        save_strategy="no",
        report_to="none",  # or "tensorboard", "wandb", ...
        disable_tqdm=True,
    )
    rows = [{"input_ids": text, "attention_mask": torch.ones_like(text), "labels": text} for text in TEXT]
    return Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, callbacks=callbacks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", help="where to store the run")
    parser.add_argument("--device", help="what to measure")
    for name, default in {"layers": 4, "batch": 128, "steps": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    new_trainer([EnergyCallback(args.out, device=args.device)], args.layers, args.batch, args.steps).train()


if __name__ == "__main__":
    main()
