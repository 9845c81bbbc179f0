"""Three of CuPy's kernels against one.  powerbench bench examples/bench_cupy.py --check"""

import cupy

import powerbench

squared_sum = cupy.ElementwiseKernel("T x, T y", "T z", "z = x * x + y * y", "squared_sum")


@powerbench.benchmark(n=2**26)
def squares(n):
    x, y = (cupy.random.standard_normal(n, dtype=cupy.float32) for _ in range(2))
    return {"separate": lambda: x * x + y * y, "fused": lambda: squared_sum(x, y)}, {"elements": n}
