"""The size of a block, in PyCUDA.  powerbench bench examples/bench_pycuda.py --check"""

from functools import partial

import numpy as np
import pycuda.autoinit  # noqa: F401
from pycuda import gpuarray
from pycuda.compiler import SourceModule

import powerbench

kernel = SourceModule("""
__global__ void cube(const float *x, float *out) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    out[at] = x[at] * x[at] * x[at];
}""").get_function("cube")


@powerbench.benchmark(n=2**26)
def cube(n):
    x = gpuarray.to_gpu(powerbench.pattern("sigma=1", n, np.float32))
    out = gpuarray.empty_like(x)

    def launch(block):
        kernel(x, out, block=(block, 1, 1), grid=(n // block, 1))
        return out

    return {f"block of {block}": partial(launch, block) for block in (64, 256, 1024)}
