"""Two OpenCL kernels against one.  powerbench bench examples/bench_opencl.py --check"""

import numpy as np
import pyopencl as cl
import pyopencl.array

import powerbench

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
SOURCE = """
#define AT get_global_id(0)
kernel void square(global const float *x, global float *out) { out[AT] = x[AT] * x[AT]; }
kernel void add(global const float *x, global float *out) { out[AT] += x[AT]; }
kernel void both(global const float *x, global float *out) { out[AT] = x[AT] * x[AT] + x[AT]; }
"""
program = cl.Program(queue.context, SOURCE).build()
square, add, both = (cl.Kernel(program, name) for name in ("square", "add", "both"))


@powerbench.benchmark(n=2**26 if queue.device.type & cl.device_type.GPU else 2**18)
def polynomial(n):
    x = cl.array.to_device(queue, powerbench.pattern("sigma=1", n, np.float32))
    out = cl.array.empty_like(x)

    def launch(*kernels):
        for kernel in kernels:
            kernel(queue, (n,), None, x.data, out.data)
        return out

    return {"separate": lambda: launch(square, add), "fused": lambda: launch(both)}
