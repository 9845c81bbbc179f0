"""Which way of attention costs least, and on which inputs?  powerbench bench examples/bench_torch.py --check"""

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

import powerbench

DEVICE, DTYPE, TOKENS = ("cuda", "bf16", 2048) if torch.cuda.is_available() else ("cpu", "fp32", 64)


def tensor(array):
    """torch.from_numpy knows neither bf16 nor fp8, so the bits go over as bytes."""
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name)).to(DEVICE)


@powerbench.benchmark(tokens=TOKENS, pattern=["sigma=1", "sigma=1, sparsity=0.5"])
def attention(tokens, pattern):
    q, k, v = (tensor(powerbench.pattern(pattern, (1, 16, tokens, 128), DTYPE, seed=seed)) for seed in range(3))
    variants = {
        "written out": lambda: (q @ k.mT * 128**-0.5).softmax(-1) @ v,
        "fused": lambda: scaled_dot_product_attention(q, k, v),
    }
    return variants, {"flops": 4 * 16 * tokens**2 * 128, "tokens": tokens}
