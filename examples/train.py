"""Trains a small language model on Python's own documentation, and stores what each epoch and step cost.

    python examples/train.py --out runs/train
    python examples/train.py --out runs/tiny --device sim --layers 1 --batch 2 --steps 5    # with no GPU
    powerbench show runs/train

It needs PyTorch.
"""

import argparse
from pydoc_data.topics import topics

import torch
from torch import nn

import powerbench

WIDTH, CONTEXT = 512, 256
WHERE = "cuda" if torch.cuda.is_available() else "cpu"
TEXT = torch.tensor(list("".join(topics.values()).encode()), device=WHERE)


class Model(nn.Module):
    """A transformer that predicts the next byte."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.byte, self.place = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(CONTEXT))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        hidden = self.byte(text) + self.place.weight
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return self.head(hidden)


def train_step(model: Model, optimizer: torch.optim.Optimizer, batch: int) -> torch.Tensor:
    text = TEXT.unfold(0, CONTEXT + 1, 1)[torch.randint(len(TEXT) - CONTEXT, (batch,), device=WHERE)]
    with torch.autocast(WHERE, torch.bfloat16, enabled=WHERE == "cuda"):
        loss = nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", help="where to store the run")
    parser.add_argument("--device", default="current", help="what to measure")
    for name, default in {"epochs": 3, "steps": 100, "batch": 128, "layers": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    model = Model(args.layers).to(WHERE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True)
    train_step(model, optimizer, args.batch)  # The first step loads the kernels.

    with powerbench.recording(args.out, device=args.device) as path:
        for number in range(1, args.epochs + 1):
            with powerbench.measure("epoch", device=args.device) as epoch:
                for _ in range(args.steps):
                    with powerbench.measure("step", device=args.device) as step:
                        loss = train_step(model, optimizer, args.batch)
                        step.count(tokens=args.batch * CONTEXT)
            print(f"epoch {number}: loss {loss.item():.3f}, {epoch}")
    print(f"powerbench show {path}")


if __name__ == "__main__":
    main()
