"""What does torch.compile save by fusing?  python examples/bench_compile.py [DEVICE]"""

import sys

import torch

import powerbench


def swiglu(gate, up):
    return gate * torch.sigmoid(gate) * up


if __name__ == "__main__":
    where, rows = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 16)
    gate, up = torch.randn(2, rows, 8192, device=where, dtype=torch.bfloat16)
    fused = torch.compile(swiglu)
    variants = {"eager": lambda: swiglu(gate, up), "fused": lambda: fused(gate, up)}
    run = powerbench.bench(variants, device=sys.argv[1] if sys.argv[1:] else None, check=True, max_s=5)
    print(run)
    print(run.cells[["name", "time_per_op_s", "energy_per_op_j", "effect", "effect_ci", "pareto"]])
