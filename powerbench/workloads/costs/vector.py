"""The work that multiplies and adds on the vector units, and the check of where its points end."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.kernel_jobs import Kernel, KernelBackend, KernelJob
from powerbench.core.errors import DeviceError, WrongResultError
from powerbench.core.run import Outcome
from powerbench.workloads.costs.cell import ResourceLoad
from powerbench.workloads.costs.resources import Data, dtype_of
from powerbench.workloads.costs.work import ResourceWork
from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype

_GROUP_SIZE = 256
_POINTS = 16
"""These two must match ITEMS and POINTS in kernels/multiply_add.c, and steps must be a multiple of its UNROLLED."""
_FACTOR_SIZES = (0.5, 1.5)
"""With factors in this range, each step turns a point by 29 to 97 degrees, so that all its bits change."""
_ROUNDING_ALLOWANCE = 4.0
"""Errors may reach this many times those of a random walk, with a step of one rounding for each step of the points."""
_MOST_ERROR = 0.5
"""Rounding excuses no more. The error is 0.3 after 4,096 steps in bf16, and about 1 after too few steps."""


def vector_kernel(dtype: Dtype) -> Kernel:
    """Return the kernel that multiplies and adds in this type."""
    return Kernel("multiply_add", ("multiply_add.c",), (f"type_{dtype}",))


def flops_per_step(dtype: Dtype) -> int:
    """Return the flops of one step of one group. Each of a point's two coordinates takes a product and a sum."""
    return 2 * 2 * _POINTS * _numbers_per_row(dtype)


def _numbers_per_row(dtype: Dtype) -> int:
    """Return the numbers in one register of each of a group's items. A register holds two of a 16-bit type."""
    return _GROUP_SIZE * (2 if FORMATS[dtype].size_bytes == 2 else 1)


@dataclass(frozen=True)
class VectorWork(ResourceWork):
    """The work of moving points round ellipses. `start` has rows of their x, rows of their y, and the factors."""

    start: NDArray[Any]

    @classmethod
    def of(cls, load: ResourceLoad, data: Data, rng: np.random.Generator) -> Self:
        """Return the work on points and factors that are all random, or all zero."""
        dtype = dtype_of(load.resource)
        columns = _numbers_per_row(dtype)
        values = np.zeros((2 * _POINTS + 2, columns))
        if data == "random":
            values[:-2] = rng.standard_normal((2 * _POINTS, columns))
            values[-2:] = rng.uniform(*_FACTOR_SIZES, (2, columns)) * np.outer((1, -1), rng.choice((1, -1), columns))
        start = values.astype(FORMATS[dtype].storage)
        return cls(load, bit_metrics(start[:_POINTS], start[_POINTS:-2], dtype), start)

    def on_device(self, backend: KernelBackend) -> KernelJob:
        load = self.load
        dtype = dtype_of(load.resource)
        if dtype == "fp64" and not backend.has_fp64:
            raise DeviceError("this device has no fp64. Give a plan whose `resource` leaves out vector-fp64.")
        words = self.start.view(FORMATS[dtype].word)
        job = KernelJob(backend.queue(), (load.groups, *words[:-2].shape), words.dtype, [words])
        backend.build(job, vector_kernel(dtype), (load.groups, _GROUP_SIZE), [np.uint32(load.passes)])
        return job

    def refill_device(self, job: KernelJob) -> None:
        job.set_inputs([self.start.view(f"u{self.start.itemsize}")])

    def expected_output(self) -> NDArray[Any]:
        end = self._exact_end().astype(self.start.dtype)
        return np.broadcast_to(end.view(f"u{end.itemsize}"), (self.load.groups, *end.shape))

    def check(self, output: NDArray[Any]) -> Outcome:
        """Raise unless all groups agree to the bit, and their points are where so many steps lead, but for rounding."""
        resource = self.load.resource
        if differing := int((output != output[0]).any(axis=(1, 2)).sum()):
            raise WrongResultError(f"in {resource}, {differing} of {len(output)} groups differ from the first")
        exact = self._exact_end()
        rounding = 2.0 ** -(FORMATS[dtype_of(resource)].mantissa_bits + 1)
        # The reference's own error grows with the steps, and not with their root.
        reference_error = self.load.passes * float(np.finfo(float).eps)
        allowed = min(_ROUNDING_ALLOWANCE * (rounding * math.sqrt(self.load.passes) + reference_error), _MOST_ERROR)
        # Rounding to 16 bits locks some points into short cycles, which drift far from the reference. So medians count.
        with np.errstate(all="ignore"):
            error = float(np.median(np.abs(output[0].view(self.start.dtype).astype(float) - exact)))
        size = float(np.median(np.abs(exact)))
        if not error <= allowed * size:
            raise WrongResultError(f"{resource} ended {error:.3g} away from the reference, whose size is {size:.3g}")
        return Outcome(bits=self.bits)

    def _exact_end(self) -> NDArray[np.float64]:
        """Return the rows of x and of y after all steps, with no rounding. A step is linear, so they are its power."""
        values = self.start.astype(float)
        a, b = values[-2:]
        step = np.moveaxis(np.array([[np.ones_like(a), a], [b, 1 + a * b]]), -1, 0)
        points = values[:-2].reshape(2, _POINTS, -1)
        ends = np.einsum("cij,jpc->ipc", np.linalg.matrix_power(step, self.load.passes), points)
        return np.ascontiguousarray(ends.reshape(2 * _POINTS, -1))
