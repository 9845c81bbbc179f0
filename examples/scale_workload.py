"""A whole workload in one file: y = factor · x, over a vector of random floats.

Inside powerbench it would be one more line in the table of workloads. As a script it adds that line itself, and is
then the `powerbench` command:

    printf '[[scale]]\\nfactor = [0, 1, 3]\\n' > plan.toml
    python examples/scale_workload.py run plan.toml --device sim
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from powerbench.backends.cpu import CpuJob
from powerbench.backends.kernel_jobs import Kernel, KernelJob
from powerbench.campaign.plan_schema import Axis, values
from powerbench.core.cell import Axes, Cell, Traits
from powerbench.core.errors import WrongResultError
from powerbench.core.run import Outcome
from powerbench.backends.sim import SimJob
from powerbench.workloads.protocol import Summary, Work, Workload
from powerbench.workloads.table import WORKLOADS

SOURCE = """
KERNEL void scale(GLOBAL float *y, GLOBAL const float *x, u32 length, u32 factor) {
    u32 at = GROUP * GROUP_SIZE + ITEM;
    if (at < length) y[at] = factor * x[at];
}
"""


class ScaleEntry(Struct, forbid_unknown_fields=True):
    """A [[scale]] table of a plan."""

    factor: Axis[int] = 2
    length: int = 65536


class ScaleCell(Cell, frozen=True, tag="scale"):
    factor: int
    length: int

    @cached_property
    def traits(self) -> Traits:
        return Traits(family=self.length, is_baseline=self.factor == 1, device_bytes=8 * self.length)

    def axes(self, settings: object = ()) -> Axes:
        return Axes(workload="scale", experiment="scale", parameter=float(self.factor), size=self.length)

    def op_label(self) -> str:
        return f"pass over {self.length:,} floats"


@dataclass
class Scale(Work[Any]):
    x: np.ndarray
    factor: int

    def on_device(self, backend: Any) -> KernelJob:
        job, grid = KernelJob(backend.queue(), self.x.shape, np.float32, [self.x]), (-(-len(self.x) // 64), 64)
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
    cell_type, entry_type, title = ScaleCell, ScaleEntry, "Scaling"

    def cells(self, entries: Any, *_: object) -> list[ScaleCell]:
        return [ScaleCell(factor=factor, length=entry.length) for entry in entries for factor in values(entry.factor)]

    def work(self, cell: ScaleCell, seed: int) -> Scale:
        return Scale(np.random.default_rng(seed).random(cell.length, np.float32), cell.factor)

    # What follows is optional.

    columns = {"largest": float}  # noqa: RUF012

    def own_columns(self, cell: ScaleCell, result: Any, trials: Any) -> dict[str, Any]:
        return {"largest": max(each.trial.own["largest"] for each in trials)}

    def summary(self, result: Any, cells: Any) -> Summary:
        return Summary([f"Scaling made no value above {max(cell.own['largest'] for cell in cells):.2f}."])


if __name__ == "__main__":
    from powerbench.cli.main import main

    WORKLOADS["scale"] = "__main__:ScaleWorkload"
    main()
