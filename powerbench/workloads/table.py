"""Every kind of cell that a run can hold, by its tag, with the classes that run it and that report on it."""

from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

import msgspec

from powerbench.core.cell import Cell, UnknownCell


class Plugin(NamedTuple):
    """Where a workload's classes are, each as `module:name`. A module is imported only when its class is needed."""

    cell: str
    workload: str | None = None
    """A `campaign.workload.Workload`. `bench`, `profile` and `llm` have none, since no plan can name them."""
    analysis: str | None = None
    """A `results.analysis.Analysis`. Without one, the cells get the common columns, findings and plots."""


PLUGINS = {
    "idle": Plugin(
        cell="powerbench.workloads.idle.cell:IdleCell",
        workload="powerbench.workloads.idle.workload:IdleWorkload",
        analysis="powerbench.workloads.idle.analysis:IdleAnalysis",
    ),
    "hold": Plugin(
        cell="powerbench.workloads.memory.cell:HoldCell",
        workload="powerbench.workloads.memory.workload:HoldWorkload",
        analysis="powerbench.workloads.memory.analysis:HoldAnalysis",
    ),
    "pi": Plugin(
        cell="powerbench.workloads.pi.cell:PiCell",
        workload="powerbench.workloads.pi.workload:PiWorkload",
        analysis="powerbench.workloads.pi.analysis:PiAnalysis",
    ),
    "gemm": Plugin(
        cell="powerbench.workloads.gemm.cell:GemmCell",
        workload="powerbench.workloads.gemm.workload:GemmWorkload",
        analysis="powerbench.workloads.gemm.analysis:GemmAnalysis",
    ),
    "flip": Plugin(
        cell="powerbench.workloads.memory.cell:FlipCell",
        workload="powerbench.workloads.memory.workload:FlipWorkload",
        analysis="powerbench.workloads.memory.analysis:FlipAnalysis",
    ),
    "costs": Plugin(
        cell="powerbench.workloads.costs.cell:CostCell",
        workload="powerbench.workloads.costs.workload:CostsWorkload",
        analysis="powerbench.workloads.costs.analysis:CostsAnalysis",
    ),
    "traffic": Plugin(
        cell="powerbench.workloads.costs.cell:TrafficCell",
        workload="powerbench.workloads.costs.workload:TrafficWorkload",
        analysis="powerbench.workloads.costs.analysis:TrafficAnalysis",
    ),
    "own": Plugin(
        cell="powerbench.benchmarking.cell:BenchCell",
        analysis="powerbench.benchmarking.analysis:BenchAnalysis",
    ),
    "command": Plugin(
        cell="powerbench.benchmarking.commands.cell:CommandCell",
        analysis="powerbench.benchmarking.commands.analysis:CommandAnalysis",
    ),
    "profile": Plugin(
        cell="powerbench.profiler.cell:ProfileCell",
        analysis="powerbench.profiler.analysis:ProfileAnalysis",
    ),
    "llm": Plugin(
        cell="powerbench.llm.cell:LlmCell",
        analysis="powerbench.llm.analysis:LlmAnalysis",
    ),
}
"""A tag is also the name of a plan's tables. A plan's cells are in this order, and their seeds depend on it."""


@cache
def instance_of(class_name: str) -> Any:
    """Import the class named `module:name`, and return its one shared instance."""
    return resolve_name(class_name)()


def stored_cell(stored: dict[str, Any]) -> Cell:
    """Decode a cell from its JSON. Raise msgspec.ValidationError if it is damaged."""
    tag = msgspec.convert(stored.get("workload"), str)
    if tag in PLUGINS:
        cell: Cell = msgspec.convert(stored, resolve_name(PLUGINS[tag].cell))
        return cell
    values = (f"{key}={value}" for key, value in stored.items() if key != "workload" and value is not None)
    return UnknownCell(name=tag[:40], values=", ".join(values))
