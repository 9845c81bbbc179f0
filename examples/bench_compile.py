"""What does torch.compile save by fusing?  python examples/bench_compile.py [DEVICE [FOLDER]]"""

import sys

import torch

import powerbench


def swiglu(gate, up):
    return gate * torch.sigmoid(gate) * up


if __name__ == "__main__":
    device, out = [*sys.argv[1:], None, None][:2]
    where, rows = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 16)
    gate, up = torch.randn(2, rows, 8192, device=where, dtype=torch.bfloat16)
    fused = torch.compile(swiglu)
    variants = {"eager": lambda: swiglu(gate, up), "fused": lambda: fused(gate, up)}
    run = powerbench.bench(variants, device=device, out=out, check=True)
    print(run.cells[["name", "time_per_op_s", "energy_per_op_j", "effect", "effect_ci"]].to_string())
    print(f"For more: powerbench show {run.path}")
    sys.exit(1 if run.failures else 0)
