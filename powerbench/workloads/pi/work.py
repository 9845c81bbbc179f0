"""One estimate of π, from the share of random points in a square that fall inside its circle, on each backend."""

import math
from typing import Protocol

import numpy as np

from powerbench.backends.cpu import CpuJob
from powerbench.backends.kernel_jobs import Kernel, KernelBackend, KernelJob
from powerbench.backends.protocol import Job
from powerbench.backends.sim import SimJob
from powerbench.campaign.work import Work
from powerbench.core.clock import Clock
from powerbench.core.errors import DeviceError, WrongResultError
from powerbench.core.run import Outcome
from powerbench.sim.gpu import SimGpu
from powerbench.workloads.pi.cell import PiCell, PiDtype, PointRange
from powerbench.workloads.pi.generators import GENERATORS, GeneratorName, Words
from powerbench.workloads.pi.reference import count_inside, counts_of, end_states, launch_output

_CHECKED_ITEMS, CHECKED_POINTS = 64, 2**16
"""NumPy counts again for so many items, if each drew no more points than this."""
_IMPLAUSIBLE_ERRORS = 7
_SIM_POINTS_PER_S, _SIM_W, _SIM_LANES = 2e9, 315.0, 256


def pi_kernel(generator: GeneratorName, dtype: PiDtype) -> Kernel:
    return Kernel("pi", ("generators.h", "pi.c"), (f"generator_{generator}", f"test_{dtype}"))


class PiJob(Job, Protocol):
    def set_range(self, points: PointRange) -> None:
        """Make these points the op of later submits. It starts with all of the estimate's."""


class Pi(Work[PiJob]):
    """The output is uint32, with a column for each work item.

    Its rows are the low and the high word of the item's count of points inside the circle, and then the state that
    its generator ended in.
    """

    def __init__(self, cell: PiCell, seed: int) -> None:
        generator, self.cell, self._seed = GENERATORS[cell.generator], cell, seed
        self.states = generator.streams(generator.start(seed), cell.pairs_an_item, cell.jobs)
        """Where each item's generator starts."""
        self.short_launch: tuple[Words, PointRange] | None = None
        """The output and the points of a launch that is yet to be checked."""

    def on_device(self, backend: KernelBackend) -> PiJob:
        cell = self.cell
        if cell.dtype == "fp64" and not backend.has_fp64:
            raise DeviceError("this OpenCL device has no fp64. Count in fp32, int32 or int64.")
        job = _DevicePi(backend.queue(), (2 + len(self.states), cell.jobs), np.uint32, [self.states])
        backend.build(job, pi_kernel(cell.generator, cell.dtype), (cell.groups, cell.group_size), [np.uint32(0)] * 3)
        job.reset()
        if cell.all_points.points < 2**32:
            job.set_range(cell.all_points)
        return job

    def on_host(self, clock: Clock) -> PiJob:
        return _HostPi(self, clock)

    def on_sim(self, gpu: SimGpu) -> PiJob:
        return _SimPi(gpu, self)

    def check(self, output: Words) -> Outcome:
        cell = self.cell
        self.check_short_launch()
        self.check_launch(output, cell.all_points)
        inside = int(counts_of(output).sum())
        estimate = 4 * inside / cell.samples
        if (errors := abs(estimate - math.pi) / cell.standard_error()) > _IMPLAUSIBLE_ERRORS:
            raise WrongResultError(
                f"Pi gave {estimate:.8f}, which is implausible: {errors:.0f} standard errors off, "
                f"for {cell.samples} points from {cell.generator}"
            )
        return Outcome(own={"inside": inside})

    def check_short_launch(self) -> None:
        if self.short_launch is not None:
            launch, self.short_launch = self.short_launch, None
            self.check_launch(*launch)

    def check_launch(self, output: Words, drawn: PointRange) -> None:
        """Checks a first launch: each generator made exactly its draws, and sampled counts match NumPy's."""
        cell, counts = self.cell, counts_of(output)
        for item in np.flatnonzero((output[2:] != end_states(cell, self.states, drawn)).any(axis=0))[:1]:
            raise WrongResultError(f"Pi's work item {item} left its generator in another state than the reference")
        if drawn.points > CHECKED_POINTS:
            return
        sampled = np.random.default_rng(self._seed).integers(cell.jobs, size=_CHECKED_ITEMS)
        sampled = np.unique([*sampled, 0, cell.jobs - 1, counts.argmax(), counts.argmin()])
        longer = sampled < drawn.extra
        for items, points in ((sampled[longer], drawn.points + 1), (sampled[~longer], drawn.points)):
            expected = count_inside(cell, self.states[:, items], points) if len(items) else counts[items]
            for at in np.flatnonzero(counts[items] != expected)[:1]:
                raise WrongResultError(
                    f"Pi's work item {items[at]} counted {counts[items[at]]}, where the reference counts {expected[at]}"
                )


class _DevicePi(KernelJob):
    def set_range(self, points: PointRange) -> None:
        self.set_numbers([np.uint32(number) for number in (points.points, points.extra, points.first > 0)])


class _HostPi(CpuJob):
    """NumPy draws every item's points on one core."""

    def __init__(self, work: Pi, clock: Clock) -> None:
        super().__init__(lambda: launch_output(work.cell, work.states, work.cell.all_points), clock)
        self._work = work

    def set_range(self, points: PointRange) -> None:
        self._compute = lambda: launch_output(self._work.cell, self._work.states, points, self._output)


class _SimPi(SimJob):
    """Time falls with the number of items, and power rises, until every lane has one."""

    def __init__(self, gpu: SimGpu, work: Pi) -> None:
        self._work, self._share = work, min(work.cell.jobs / _SIM_LANES, 1.0)
        super().__init__(gpu, work.cell.samples / _SIM_POINTS_PER_S / self._share, _SIM_W * self._share, np.empty(0))

    def set_range(self, points: PointRange) -> None:
        self._op_s = (points.points * self._work.cell.jobs + points.extra) / _SIM_POINTS_PER_S / self._share
        self._output = launch_output(self._work.cell, self._work.states, points, self._output)

    def output(self) -> Words:
        if not self._output.size:
            self.set_range(self._work.cell.all_points)
        return super().output()
