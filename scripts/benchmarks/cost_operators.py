"""PyTorch's operators to set against their floors, and its best rates. bench_costs.py imports this."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

BURST_S = 0.01
"""Rates are timed in bursts that end before the power limit lowers the clock."""
REST_S = 0.02
BURSTS = 3
GEMM_TYPES = {
    "vector-fp32": torch.float32,
    "tensor-fp64": torch.float64,
    "tensor-tf32": torch.float32,
    "tensor-fp16": torch.float16,
    "tensor-bf16": torch.bfloat16,
    "tensor-fp8": torch.float8_e4m3fn,
    "tensor-int8": torch.int8,
}


class Case(NamedTuple):
    """One operator on its inputs."""

    call: Callable[[], object]
    streams: bool = False
    """Whether it only streams through memory, and so must be within 10% of its floor."""
    held_out: bool = False
    """Whether it is kept out of all tuning of the floors."""
    repeats: int = 1
    """A short one is repeated, so that the profile measures it alone."""


def best_burst_s(run: Callable[[int], float]) -> float:
    """Return the seconds of one op in the fastest of a few bursts. `run` returns the seconds of so many ops."""
    run(1)
    ops = max(round(BURST_S / run(1)), 1)
    times_s = []
    for _ in range(BURSTS):
        time.sleep(REST_S)
        times_s.append(run(ops) / ops)
    return min(times_s)


def call_s(call: Callable[[], object], device: str) -> float:
    """Return the seconds of one call of PyTorch's at its fastest."""

    def run(ops):
        """Time so many calls. On a GPU one more goes first, so that the clock starts on a busy stream."""
        if device == "cpu":
            began_s = time.perf_counter()
            for _ in range(ops):
                call()
            return time.perf_counter() - began_s
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()
        start.record()
        for _ in range(ops):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    return best_burst_s(run)


def copy_rate(device: str) -> float:
    """Return the bytes that a large copy reads and writes in a second."""
    source = torch.randn(1 << (21 if device == "cpu" else 28), device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / call_s(lambda: target.copy_(source), device)


def product_of(a, b):
    """Return a function that multiplies `a` by the transpose of `b`, in PyTorch's usual way for their type."""
    if a.dtype == torch.int8:
        return lambda: torch._int_mm(a, b.T)
    if a.dtype == torch.float8_e4m3fn:
        one = torch.ones((), device=a.device)
        return lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
    return lambda: a @ b.T


def gemm_rate(resource: str, data: str, device: str) -> float:
    """Return the flops in a second of cuBLAS through PyTorch, at the better of two large sizes."""
    torch.backends.cuda.matmul.allow_tf32 = resource == "tensor-tf32"
    rates = []
    for side in (128,) if device == "cpu" else (4096, 8192):
        spread = 32 * (data == "random")
        a, b = ((spread * torch.randn(side, side, device=device) + 0.0).clamp(-127, 127) for _ in range(2))
        rates.append(2 * side**3 / call_s(product_of(a.to(GEMM_TYPES[resource]), b.to(GEMM_TYPES[resource])), device))
    torch.backends.cuda.matmul.allow_tf32 = False
    return max(rates)


def cases(device: str) -> dict[str, Case]:
    """Return the operators by name. No two have the same operator and shapes, since a profile would join those."""
    side = 8192 if device == "cuda" else 512
    bf16 = {"device": device, "dtype": torch.bfloat16}
    x, y = (torch.randn(2 * side, side, **bf16) for _ in range(2))
    wide = torch.randn(side, side, device=device)
    half = torch.randn(2 * side, side, device=device, dtype=torch.float16)
    zeros = torch.zeros(2 * side + 64, side, **bf16)
    sparse = torch.randn(2 * side + 128, side, **bf16).relu_()
    target = torch.empty_like(wide)
    vector = torch.randn(side, **bf16)
    square, other = x[: side // 2].view(-1, side // 2)[: side // 2], y[: side // 2].view(-1, side // 2)[: side // 2]
    quarter = wide.view(-1, side // 4)[: side // 4]
    heads = [part[: side // 2].view(-1, 16, side // 4, 64) for part in (x, y, x[side:])]
    image, filters = x[: side // 2].view(-1, 128, 32, 32), torch.randn(128, 128, 3, 3, **bf16)
    return {
        "add": Case(lambda: x + y, streams=True),
        "cat": Case(lambda: torch.cat((x, y)), streams=True),
        "matrix-vector product": Case(lambda: torch.mv(x, vector), streams=True, repeats=3),
        "add, zeros": Case(lambda: zeros + 0.0, streams=True, repeats=2),
        "neg, fp32": Case(lambda: -wide, streams=True, repeats=2),
        "fill": Case(lambda: target.fill_(0.0), streams=True, repeats=3),
        "mul": Case(lambda: x * y, streams=True, held_out=True),
        "relu, fp16": Case(lambda: half.relu(), streams=True, held_out=True, repeats=2),
        "abs, half zeros": Case(lambda: sparse.abs(), streams=True, held_out=True, repeats=2),
        "clone, fp32": Case(lambda: wide.clone(), streams=True, held_out=True, repeats=2),
        "sum": Case(lambda: x.sum(), repeats=3),
        "gelu": Case(lambda: functional.gelu(x)),
        "dropout": Case(lambda: torch.native_dropout(x, 0.1, True)),
        "layer_norm": Case(lambda: functional.layer_norm(x, (side,))),
        "softmax": Case(lambda: x.softmax(-1)),
        "transposing copy": Case(lambda: x.T.contiguous()),
        "add, small": Case(lambda: x[: side // 32] + y[: side // 32], repeats=40),
        "add, twice the L2": Case(lambda: x[: side // 3] + y[: side // 3], held_out=True, repeats=8),
        "cast to bf16": Case(lambda: wide.bfloat16(), held_out=True, repeats=2),
        "silu": Case(lambda: functional.silu(x), held_out=True),
        "product, bf16": Case(lambda: square @ other.T),
        "product, zeros": Case(lambda: zeros[: side // 4] @ zeros[: side // 2].T),
        "product, fp32": Case(lambda: quarter @ quarter.T),
        "product, thin": Case(lambda: y[:64] @ x.T, held_out=True, repeats=3),
        "product, fp16": Case(lambda: half[: side // 2] @ half[side : side + side // 4].T, held_out=True),
        "causal attention": Case(
            lambda: functional.scaled_dot_product_attention(*heads, is_causal=True), held_out=True
        ),
        "convolution": Case(lambda: functional.conv2d(image, filters, padding=1), held_out=True),
    }


def counted_ops(device: str) -> dict[str, tuple[Callable[[], object], dict[str, float]]]:
    """Return a few ops with their counts, for `bench`. It runs them at the cap, nearest to their floors."""
    side = 8192 if device == "cuda" else 256
    a, b = (torch.randn(side, side, device=device, dtype=torch.bfloat16) for _ in range(2))
    x, y = (torch.randn(2 * side, side, device=device) for _ in range(2))
    ops = {
        "add": (lambda: x + y, {"flops": x.numel(), "bytes": 3 * x.nbytes}),
        "product, bf16": (product_of(a, b), {"flops": 2 * side**3, "bytes": 3 * a.nbytes}),
    }
    if device == "cuda" and torch.cuda.get_device_capability() >= (8, 9):
        narrow = [(32 * matrix).to(torch.float8_e4m3fn) for matrix in (a, b)]
        ops["product, fp8"] = product_of(*narrow), {"flops": 2 * side**3, "bytes": 2 * a.nbytes}
    return ops
