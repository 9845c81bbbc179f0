"""Makes PyTorch loads, and bursts that change from one load to another. The benchmarks import this module."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn import functional

IDLE = "idle"
Mix = Sequence[tuple[str, float]]
"""Loads in order, each with its share of a burst's time."""


def operations(device: str) -> dict[str, Callable[[], object]]:
    """Operations that take an H100 half a millisecond or less."""
    half = partial(torch.randn, device=device, dtype=torch.bfloat16)
    single = partial(torch.randn, device=device)
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device=device, dtype=torch.bfloat16)
    images = half(32, 256, 56, 56).contiguous(memory_format=torch.channels_last)
    filters = half(256, 256, 3, 3).contiguous(memory_format=torch.channels_last)
    heads, matrix = half(4, 16, 2048, 128), single(2048, 2048)
    on_host = torch.randn(2**21, pin_memory=device == "cuda")
    return {
        "layers": partial(layer.eval(), half(8, 512, 1024)),
        "tiny": partial(torch.sin, single(1024)),
        "copies": partial(half(2**28).copy_, half(2**28)),
        "convolutions": partial(functional.conv2d, images, filters, padding=1),
        "attention": partial(functional.scaled_dot_product_attention, heads, heads, heads, is_causal=True),
        "fft": partial(torch.fft.rfft, single(4096, 4096)),
        "softmax": partial(torch.softmax, half(16384, 4096), 1),
        "fp32": partial(torch.mm, matrix, matrix),
        "uploads": partial(single(2**21).copy_, on_host, non_blocking=True),
        # The estimator was tuned on none of these.
        "fp64": partial(torch.mm, matrix.double(), matrix.double()),
        "gather": partial(torch.index_select, half(2**17, 1024), 0, torch.randint(2**17, (2**16,), device=device)),
        "norm": partial(functional.layer_norm, half(16384, 4096), (4096,)),
        "scan": partial(torch.cumsum, single(4096, 4096), 1),
    }


class Graph:
    """About half a millisecond of one operation, as a CUDA graph, so that every replay is the same work."""

    @torch.no_grad()
    def __init__(self, operation: Callable[[], object]) -> None:
        self._operation = operation  # The graph does not keep its tensors alive.
        for _ in range(3):
            operation()
        self._capture(8)
        self._capture(max(round(0.0005 / (self.seconds / 8)), 1))

    def _capture(self, calls: int) -> None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                self._operation()
        self.replay = graph.replay
        self.replay()
        torch.cuda.synchronize()
        start_s = time.perf_counter()
        for _ in range(10):
            self.replay()
        torch.cuda.synchronize()
        self.seconds = (time.perf_counter() - start_s) / 10


def run_mix(graphs: dict[str, Graph], mix: Mix, seconds: float) -> None:
    """Runs a burst of about so many seconds, and waits for its end."""
    for name, share in mix:
        if name == IDLE:
            torch.cuda.synchronize()
            time.sleep(share * seconds)
        else:
            for _ in range(max(round(share * seconds / graphs[name].seconds), 1)):
                graphs[name].replay()
    torch.cuda.synchronize()


def random_mix(draw: random.Random, names: Sequence[str]) -> Mix:
    """Two to five loads in any order, the longest up to five times the shortest. One mix in four runs twice over."""
    order = [draw.choice(names)]
    for _ in range(draw.randint(1, 4)):
        order.append(draw.choice([name for name in names if name != order[-1]]))
    parts = [(name, draw.uniform(1, 5)) for name in order] * draw.choice((1, 1, 1, 2))
    return [(name, weight / sum(weight for _, weight in parts)) for name, weight in parts]
