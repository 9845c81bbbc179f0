"""Trains the language model of train.py with Lightning, and logs the joules of a token.

    python examples/train_lightning.py --out runs/bytes
    python examples/train_lightning.py --device sim --layers 1 --batch 2 --steps 20    # with no GPU

It needs PyTorch and Lightning. The logs go to lightning_logs/, for TensorBoard if that is installed.
"""

import argparse
from pydoc_data.topics import topics

import lightning
import torch
from torch.utils.data import DataLoader
from train import CONTEXT, Model

from powerbench.lightning import EnergyCallback

TEXT = torch.tensor(list("".join(topics.values()).encode())).unfold(0, CONTEXT + 1, 16)


class LanguageModel(lightning.LightningModule):
    def __init__(self, layers: int, batch: int) -> None:
        super().__init__()
        self.model, self.batch = Model(layers), batch

    def training_step(self, text: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-4)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(TEXT, self.batch, shuffle=True)


def count_tokens(text: torch.Tensor) -> dict[str, int]:
    """Without this, a batch that has no `input_ids` would count its samples."""
    return {"tokens": len(text) * CONTEXT}


def new_trainer(callbacks: list[lightning.Callback], steps: int) -> lightning.Trainer:
    precision = "bf16-mixed" if torch.cuda.is_available() else "32-true"
    return lightning.Trainer(
        callbacks=callbacks, max_steps=steps, devices=1, precision=precision, enable_checkpointing=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", help="where to store the run")
    parser.add_argument("--device", help="what to measure")
    for name, default in {"layers": 4, "batch": 128, "steps": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    energy = EnergyCallback(args.out, device=args.device, count=count_tokens)
    new_trainer([energy], args.steps).fit(LanguageModel(args.layers, args.batch))
    print(energy.metrics)


if __name__ == "__main__":
    main()
