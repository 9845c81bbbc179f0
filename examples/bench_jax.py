"""What does jax.jit save by fusing?  powerbench bench examples/bench_jax.py --check"""

import jax

import powerbench

ROWS = [16, 32] if jax.default_backend() == "cpu" else [4096, 8192]


def swiglu(gate, up):
    return gate * jax.nn.sigmoid(gate) * up


@powerbench.benchmark(rows=ROWS)
def gated(rows):
    gate, up = jax.random.normal(jax.random.key(0), (2, rows, 8192))
    fused = jax.jit(swiglu)
    # No op needs block_until_ready, since bench waits for the device.
    return {"eager": lambda: swiglu(gate, up), "jit": lambda: fused(gate, up)}, {"elements": gate.size}
