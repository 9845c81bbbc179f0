"""Makes PyTorch loops whose steps have phases of 1 to 20 ms on an H100. bench_phases.py imports this module."""

import math
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.nn import functional

Phases = dict[str, Callable[[], object]]
"""A step's phases in their order. Any of them can be called twice in a row, and then does its work twice."""


def repeated(times: int, operation: Callable[[], object]) -> Callable[[], None]:
    """Return a function that calls an operation so many times."""

    def phase() -> None:
        for _ in range(times):
            operation()

    return phase


def lasting(seconds: float, operation: Callable[[], object]) -> Callable[[], None]:
    """Return a function that calls an operation often enough to keep the GPU busy for about so long."""
    for _ in range(2):
        torch.cuda.synchronize()
        start_s = time.perf_counter()
        repeated(5, operation)()
        torch.cuda.synchronize()
    return repeated(math.ceil(5 * seconds / (time.perf_counter() - start_s)), operation)


def as_graph(phase: Callable[[], object]) -> Callable[[], None]:
    """Return a function that replays a phase as a CUDA graph, so that the host does not set its pace."""
    phase()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        phase()
    # The graph does not keep its operands alive.
    return lambda _=phase: graph.replay()


def mixed(device: str) -> Phases:
    """Return five phases that differ widely in power."""
    half = partial(torch.randn, device=device, dtype=torch.bfloat16)
    on_host = torch.randn(2**25, pin_memory=device == "cuda")
    images = half(64, 256, 56, 56).contiguous(memory_format=torch.channels_last)
    filters = half(256, 256, 1, 1).contiguous(memory_format=torch.channels_last)
    matrix, weights, small = half(4096, 4096), half(2**28), torch.randn(2**10, 2**6, device=device)
    return {
        "upload": partial(torch.empty_like(on_host, device=device).copy_, on_host, non_blocking=True),
        "convolve": repeated(30, lambda: functional.conv2d(images, filters).relu_()),
        "tiny kernels": as_graph(repeated(900, small.neg_)),
        "products": repeated(6, partial(torch.mm, matrix, matrix)),
        "update": repeated(6, partial(torch.mul, weights, 0.5)),
    }


def training(device: str) -> Phases:
    """Return the phases of training a transformer under autocast, with AdamW."""
    layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True, device=device)
    model = nn.Sequential(nn.Embedding(32768, 512, device=device), nn.TransformerEncoder(layer, 4))
    table = nn.Embedding(2**18, 512, device=device)
    parameters = [*model.parameters(), *table.parameters()]
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)
    tokens = torch.randint(32768, (64, 512), device=device)
    losses = []

    def forward() -> None:
        losses.clear()
        with torch.autocast(device, torch.bfloat16):
            losses.append(functional.mse_loss(model(tokens).float(), table(tokens)))

    def backward() -> None:
        optimizer.zero_grad()
        losses[0].backward(retain_graph=True)

    return {"forward": forward, "backward": backward, "optimizer": optimizer.step}


def serving(device: str) -> Phases:
    """Return the phases of a server's step: attention over a prompt, reading weights, sampling and a download."""
    half = partial(torch.randn, device=device, dtype=torch.bfloat16)
    heads, weights, token = half(4, 16, 4096, 128), half(32768, 8192), half(8, 8192)
    logits, result = torch.randn(256, 32768, device=device), torch.randn(2**25, device=device)
    on_host = torch.empty(2**25, pin_memory=device == "cuda")
    return {
        "prefill": repeated(6, partial(functional.scaled_dot_product_attention, heads, heads, heads, is_causal=True)),
        "decode": repeated(40, partial(functional.linear, token, weights)),
        "sample": repeated(3, lambda: logits.softmax(1).sort(1)),
        "download": partial(on_host.copy_, result, non_blocking=True),
    }


def simulation(device: str) -> Phases:
    """Return the phases of a particle simulation. Nothing in powerbench was tuned on this loop."""
    grid = torch.randn(256, 256, 256, device=device, dtype=torch.complex64)
    cells = torch.randint(2**26, (2**23,), device=device)
    field, forces = torch.randn(2**26, device=device), torch.randn(2**23, device=device)
    matrix = torch.randn(2048, 2048, device=device, dtype=torch.float64)
    return {
        "deposit": lasting(0.002, partial(torch.zeros_like(field).index_add_, 0, cells, forces)),
        "transform": lasting(0.004, partial(torch.fft.fftn, grid)),
        "solve": lasting(0.005, partial(torch.mm, matrix, matrix)),
        "gather": lasting(0.001, partial(torch.index_select, field, 0, cells)),
        "sort": lasting(0.016, cells.sort),
    }


def at_the_cap(device: str) -> Phases:
    """Return phases that together hold the GPU at its power limit."""
    half = partial(torch.randn, device=device, dtype=torch.bfloat16)
    matrix, activations = half(4096, 4096), half(16384, 4096)
    return {
        "products": repeated(40, partial(torch.mm, matrix, matrix)),
        "norm": repeated(20, partial(functional.layer_norm, activations, (4096,))),
        "activation": repeated(30, partial(functional.gelu, activations)),
    }
