"""A Triton kernel against PyTorch.  powerbench bench examples/bench_triton.py --check

The small size is flagged, since the GPU waits for Python and the inputs stay in L2. Add --graph --rotate.
"""

import torch
import triton
import triton.language as tl

import powerbench


@triton.autotune([triton.Config({"BLOCK": block}) for block in (1024, 4096)], key=["n"])
@triton.jit
def add_relu_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n)
    tl.store(out + at, tl.maximum(total, 0.0), mask=at < n)


@powerbench.benchmark(n=[2**18, 2**26])
def add_relu(n):
    x, y, out = (torch.randn(n, device="cuda") for _ in range(3))

    def fused():
        add_relu_kernel[lambda config: (triton.cdiv(n, config["BLOCK"]),)](x, y, out, n)
        return out

    return {"torch": lambda: torch.relu(x + y), "triton": fused}, {"bytes": 12 * n}
