"""A whole workload in one file: y = factor · x, over a vector of random floats.

Inside powerbench it would be one more entry in the table of workloads. As a script it adds that entry itself, and is
then the `powerbench` command:

    printf '[[scale]]\\nfactor = [0, 1, 3]\\nlength = [65536, 131072]\\n' > plan.toml
    python examples/scale_workload.py run plan.toml --device sim
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from msgspec import Struct

from powerbench.backends.cpu import CpuJob
from powerbench.backends.kernel_jobs import Kernel, KernelJob
from powerbench.backends.sim import SimJob
from powerbench.campaign.plan_schema import Axis, values
from powerbench.campaign.work import Work
from powerbench.campaign.workload import Workload
from powerbench.core.cell import Axes, Cell, Traits
from powerbench.core.errors import WrongResultError
from powerbench.core.run import Outcome
from powerbench.results.analysis import Analysis, Derived
from powerbench.results.summary import Summary
from powerbench.workloads.table import PLUGINS, Plugin

SOURCE = """
KERNEL void scale(GLOBAL float *y, GLOBAL const float *x, u32 length, u32 factor) {
    u32 index = GROUP * GROUP_SIZE + ITEM;
    if (index < length) y[index] = factor * x[index];
}
"""
GROUP_SIZE = 64


class ScaleEntry(Struct, forbid_unknown_fields=True):
    """A [[scale]] table of a plan. An axis takes one value or a list."""

    factor: Axis[int] = 2
    length: Axis[int] = 65536


class ScaleCell(Cell, frozen=True, tag="scale"):
    """One thing to measure, as a run stores it."""

    factor: int
    length: int

    @cached_property
    def traits(self) -> Traits:
        return Traits(family=self.length, is_baseline=self.factor == 1, device_bytes=8 * self.length)

    def axes(self, settings: object = ()) -> Axes:
        """Make the factor the parameter of a sweep. Without this method, each field is an axis of the op."""
        return Axes(
            workload="scale",
            experiment="scale",
            parameter=float(self.factor),
            op={"length": self.length},
            op_name=f"pass over {self.length:,} floats",
        )


@dataclass
class Scale(Work[Any]):
    """One trial's op and inputs."""

    x: np.ndarray
    factor: int

    def on_device(self, backend: Any) -> KernelJob:
        job = KernelJob(backend.queue(), self.x.shape, np.float32, [self.x])
        grid = -(-len(self.x) // GROUP_SIZE), GROUP_SIZE
        backend.build(job, Kernel("scale", text=SOURCE), grid, [np.uint32(len(self.x)), np.uint32(self.factor)])
        return job

    def on_host(self, clock: Any) -> CpuJob:
        return CpuJob(lambda: self.factor * self.x, clock)

    def on_sim(self, gpu: Any) -> SimJob:
        return SimJob(gpu, 1e-9 * len(self.x), 100.0 + 20 * self.factor, self.factor * self.x)

    def check(self, output: np.ndarray) -> Outcome:
        if not np.array_equal(output, self.factor * self.x):
            raise WrongResultError("the scaled vector differs from NumPy's")
        return Outcome(own={"largest": float(output.max())})


class ScaleWorkload(Workload[ScaleCell]):
    """What a plan needs: the cells of its tables, and their work."""

    entry_type = ScaleEntry

    def cells(self, entries: Any, *_: object) -> list[ScaleCell]:
        return [
            ScaleCell(factor=factor, length=length)
            for entry in entries
            for length, factor in product(values(entry.length), values(entry.factor))
        ]

    def work(self, cell: ScaleCell, seed: int) -> Scale:
        return Scale(np.random.default_rng(seed).random(cell.length, np.float32), cell.factor)


class ScaleAnalysis(Analysis):
    """What a report adds to the common columns and charts. A workload need not have one."""

    title = "Scaling"

    def derive(self, cells: Any, trials: Any, *_: object) -> Derived:
        def largest(cell: Cell) -> float:
            return max(result.trial.own["largest"] for result in trials if result.cell == cell)

        return Derived([replace(result, own={"largest": largest(result.cell)}) for result in cells])

    def summary(self, result: Any, cells: Any) -> Summary:
        return Summary([f"Scaling made no value above {max(cell.own['largest'] for cell in cells):.2f}."])


if __name__ == "__main__":
    from powerbench.cli.main import main

    PLUGINS["scale"] = Plugin("__main__:ScaleCell", "__main__:ScaleWorkload", "__main__:ScaleAnalysis")
    main()
