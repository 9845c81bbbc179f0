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

_CHECKED_ITEMS = 64
"""NumPy counts the points of so many randomly chosen work items again."""
CHECKED_POINTS = 2**16
"""An item that drew more points than this is too long for NumPy to count again."""
_MOST_STANDARD_ERRORS = 7
"""An estimate that is further than this from π is taken for a wrong result."""
_SIM_POINTS_PER_S = 2e9
_SIM_W = 315.0
_SIM_LANES = 256


def pi_kernel(generator: GeneratorName, dtype: PiDtype) -> Kernel:
    """Return the Pi kernel, set up for this random generator and for the type in which it tests a point."""
    return Kernel("pi", ("generators.h", "pi.c"), (f"generator_{generator}", f"test_{dtype}"))


class PiJob(Job, Protocol):
    """A Pi kernel that is loaded on a backend, and that can draw any range of an estimate's points."""

    def set_range(self, points: PointRange) -> None:
        """Make these points the op of later submits. It starts with all of the estimate's."""


class Pi(Work[PiJob]):
    """The work of one Pi trial: where each item's generator starts, how each backend loads it, and its check.

    The output is uint32, with a column for each work item. Its rows are the low and the high word of the item's count
    of points inside the circle, and then the state that its generator ended in.
    """

    def __init__(self, cell: PiCell, seed: int) -> None:
        self.cell = cell
        self._seed = seed
        generator = GENERATORS[cell.generator]
        self.states = generator.streams(generator.start(seed), cell.draws_per_item, cell.jobs)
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
        standard_errors = abs(estimate - math.pi) / cell.standard_error()
        if standard_errors > _MOST_STANDARD_ERRORS:
            raise WrongResultError(
                f"Pi gave {estimate:.8f}, which is implausible: {standard_errors:.0f} standard errors off, "
                f"for {cell.samples} points from {cell.generator}"
            )
        return Outcome(own={"inside": inside})

    def check_short_launch(self) -> None:
        """Check the short launch that is waiting to be checked, if there is one, and forget it."""
        if self.short_launch is not None:
            output, drawn = self.short_launch
            self.short_launch = None
            self.check_launch(output, drawn)

    def check_launch(self, output: Words, drawn: PointRange) -> None:
        """Raise unless an estimate's first launch is right: each generator made its draws, and sampled counts match."""
        cell = self.cell
        counts = counts_of(output)
        wrong_items = np.flatnonzero((output[2:] != end_states(cell, self.states, drawn)).any(axis=0))
        if len(wrong_items):
            item = wrong_items[0]
            raise WrongResultError(f"Pi's work item {item} left its generator in another state than the reference")
        if drawn.points > CHECKED_POINTS:
            return
        sampled = np.random.default_rng(self._seed).integers(cell.jobs, size=_CHECKED_ITEMS)
        sampled = np.unique([*sampled, 0, cell.jobs - 1, counts.argmax(), counts.argmin()])
        has_extra_point = sampled < drawn.extra
        for items, points in ((sampled[has_extra_point], drawn.points + 1), (sampled[~has_extra_point], drawn.points)):
            expected = count_inside(cell, self.states[:, items], points) if len(items) else counts[items]
            for item, expected_count in zip(items, expected, strict=True):
                if counts[item] != expected_count:
                    raise WrongResultError(
                        f"Pi's work item {item} counted {counts[item]}, where the reference counts {expected_count}"
                    )


class _DevicePi(KernelJob):
    """The Pi job on a CUDA or OpenCL device."""

    def set_range(self, points: PointRange) -> None:
        """Set the kernel's arguments, so that later launches draw these points."""
        self.set_numbers([np.uint32(number) for number in (points.points, points.extra, points.first > 0)])


class _HostPi(CpuJob):
    """The Pi job on the CPU, where NumPy draws every item's points on one core."""

    def __init__(self, work: Pi, clock: Clock) -> None:
        super().__init__(lambda: launch_output(work.cell, work.states, work.cell.all_points), clock)
        self._work = work

    def set_range(self, points: PointRange) -> None:
        """Have later ops draw these points, going on from the last output."""
        self._compute = lambda: launch_output(self._work.cell, self._work.states, points, self._output)


class _SimPi(SimJob):
    """The Pi job on the simulated GPU. Time falls and power rises with the items, until every lane has one."""

    def __init__(self, gpu: SimGpu, work: Pi) -> None:
        self._work = work
        self._lane_share = min(work.cell.jobs / _SIM_LANES, 1.0)
        op_s = work.cell.samples / _SIM_POINTS_PER_S / self._lane_share
        super().__init__(gpu, op_s, dynamic_w=_SIM_W * self._lane_share, output=np.empty(0))

    def set_range(self, points: PointRange) -> None:
        """Give later ops the time of these points, and work out their output at once."""
        self._op_s = (points.points * self._work.cell.jobs + points.extra) / _SIM_POINTS_PER_S / self._lane_share
        self._output = launch_output(self._work.cell, self._work.states, points, self._output)

    def output(self) -> Words:
        if not self._output.size:
            self.set_range(self._work.cell.all_points)
        return super().output()
