"""A benchmark that runs anywhere.  powerbench bench examples/bench_numpy.py --check --device sim"""

import numpy as np

import powerbench


@powerbench.benchmark(n=[64, 128])
def trace_of_product(n):
    a, b = (powerbench.pattern("sigma=1", (n, n), np.float64, operand=side) for side in "ab")
    return {"product": lambda: np.trace(a @ b.T), "diagonal": lambda: np.vdot(a, b)}
