"""Four steps to profile: `powerbench profile examples/profile_models.py -k train_step`.

With no GPU, add `--device sim` to see energies.
"""

import torch
from torch import nn
from torch.nn import functional

import powerbench

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1))

    def forward(self, x: torch.Tensor, cache: list[torch.Tensor] | None) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 16)).permute(2, 0, 3, 1, 4)
        if cache:
            k, v = torch.cat((cache[0], k), 2), torch.cat((cache[1], v), 2)
        if cache is not None:
            cache[:] = k, v
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, width: int = 64, layers: int = 2, words: int = 256) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, words)

    def forward(self, tokens: torch.Tensor, caches: list[list[torch.Tensor]] | None = None) -> torch.Tensor:
        x = self.embedding(tokens)
        for at, layer in enumerate(self.layers):
            x = layer(x, caches and caches[at])
        return self.head(x)


def training(model: nn.Module):
    tokens = torch.randint(256, (4, 33), device=DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()

    return step


@powerbench.benchmark
def train_step():
    return training(Transformer().to(DEVICE))


@powerbench.benchmark
def compiled_step():
    """`powerbench compare` of its profile and that of `train_step` tells where compiling saves."""
    return training(torch.compile(Transformer().to(DEVICE)))


@powerbench.benchmark
def conv_net():
    layers = [x for width in (3, 16) for x in (nn.Conv2d(width, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True))]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)).to(DEVICE)
    images, labels = torch.randn(8, 3, 32, 32, device=DEVICE), torch.randint(10, (8,), device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


@powerbench.benchmark
def decode():
    model, prompt = Transformer().to(DEVICE).eval(), torch.randint(256, (1, 32), device=DEVICE)
    filled: list[list[torch.Tensor]] = [[] for _ in model.layers]
    with torch.no_grad():
        first = model(prompt, filled)[:, -1:].argmax(-1)

    @torch.inference_mode()
    def step() -> None:
        # Each call starts from the prompt's cache, so that all calls do the same work.
        token, caches = first, [list(each) for each in filled]
        for _ in range(4):
            token = model(token, caches).argmax(-1)

    return step
