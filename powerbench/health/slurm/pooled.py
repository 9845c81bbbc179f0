"""A plan's shards as one report. A cell is set against the baseline of its own round, and so of its own card."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from powerbench.core.cell import BASELINE
from powerbench.core.formats import change, half_width, quantity
from powerbench.health.report.text import nodes_table
from powerbench.health.slurm.fleet import Fleet
from powerbench.health.slurm.shards import runs_of
from powerbench.report import text
from powerbench.report.cell_text import cell_names
from powerbench.report.documents import Document
from powerbench.report.figures.every import groups_of
from powerbench.report.pages.runs import page
from powerbench.results.derive import derive
from powerbench.results.loading import MOST_RUNS
from powerbench.results.records import LoadedRun, RunResult, TrialResult
from powerbench.stats.intervals import Interval, known_mean, mean_interval
from powerbench.workloads.gemm.cell import GemmCell

_LEGEND = (
    "Means over rounds, whose intervals include the differences between cards. An effect is the change in energy "
    "against the baseline of the same round."
)


@dataclass(frozen=True)
class PooledCell:
    """One row of a plan, over all shards. The field names are keys of --json."""

    name: str
    trials: int
    cards: int
    power_w: float | None
    power_ci_w: Interval | None
    time_per_op_s: float | None
    energy_per_op_j: float | None
    effect: float | None
    effect_ci: Interval | None
    flags: tuple[str, ...]


def _pooled_cells(runs: Sequence[RunResult]) -> list[PooledCell]:
    """Pools the trials of all runs, but keeps cards of different models apart."""
    trials: dict[str, list[tuple[object, TrialResult, float | None]]] = {}
    models = {run.manifest.devices[0].name for run in runs}
    for run in runs:
        plan, device = run.manifest.plan, run.manifest.devices[0]
        assert plan is not None
        names = dict(zip(run.cells, cell_names([plan.cells[at] for at in run.cells], numbered=True), strict=True))
        gemms = [(cell, each) for each in run.trials if isinstance(cell := plan.cells[each.trial.cell], GemmCell)]
        baselines = {
            (cell.op, each.trial.round): each.energy_per_op_j for cell, each in gemms if cell.experiment == BASELINE
        }
        effects = {
            each.trial.step: each.energy_per_op_j / base - 1
            for cell, each in gemms
            if cell.experiment != BASELINE
            and each.energy_per_op_j
            and (base := baselines.get((cell.op, each.trial.round)))
        }
        for each in sorted((each for each in run.trials if each.trial.cell in names), key=lambda each: each.trial.cell):
            name = f"{names[each.trial.cell]} on {device.name}" if len(models) > 1 else names[each.trial.cell]
            trials.setdefault(name, []).append((device.uuid or run.path, each, effects.get(each.trial.step)))
    return [_pooled(name, *zip(*found, strict=True)) for name, found in trials.items()]


def _pooled(
    name: str, cards: Sequence[object], trials: Sequence[TrialResult], effects: Sequence[float | None]
) -> PooledCell:
    powers_w = [each.energy.power_w for each in trials if each.energy.power_w is not None]
    known = [effect for effect in effects if effect is not None]
    return PooledCell(
        name,
        len(trials),
        len(set(cards)),
        known_mean(powers_w),
        mean_interval(powers_w),
        known_mean([each.time_per_op_s for each in trials]),
        known_mean([each.energy_per_op_j for each in trials]),
        known_mean(known),
        mean_interval(known),
        tuple(dict.fromkeys(text.caveats(flag for each in trials for flag in each.energy.flags))),
    )


def _table(cells: Sequence[PooledCell]) -> text.Table:
    rows = [
        (
            cell.name,
            str(cell.trials),
            str(cell.cards),
            quantity(cell.power_w, "W", half_width(cell.power_ci_w)),
            quantity(cell.time_per_op_s, "s"),
            quantity(cell.energy_per_op_j, "J"),
            change(cell.effect, cell.effect_ci),
            ", ".join(cell.flags),
        )
        for cell in cells
    ]
    return text.Table(("", "trials", "cards", "power", "time/op", "energy/op", "effect", "flags"), rows, (0, 7))


class PooledReport:
    """The results of a fleet's shards, for the terminal, as JSON and as a page."""

    def __init__(self, folder: Path, fleet: Fleet) -> None:
        stored = (run for task in fleet.tasks for run in runs_of(folder, task) if run.trials)
        self._runs = [LoadedRun(run.path.name, run, derive(run)) for run in stored]
        self._simulated = any(run.simulated for run in self._runs)
        self._cells = _pooled_cells([run.result for run in self._runs])
        self._jobs = fleet.nodes
        self.unfinished = [job for job in self._jobs if job.state != "done"]

    def document(self) -> Document:
        return {
            "complete": not self.unfinished,
            "simulated": self._simulated,
            "runs": [str(run.stored.path) for run in self._runs],
            "cells": list(map(asdict, self._cells)),
            "nodes": list(map(asdict, self._jobs)),
        }

    def render(self) -> str:
        tables = ([*text.paragraph(name), "", *text.table(*table)] for name, table in self._tables().items())
        return text.blocks([text.SIMULATED] if self._simulated else [], *tables)

    def page(self) -> str:
        overlaid = self._runs[:MOST_RUNS]
        return page(overlaid, groups_of(overlaid), self._tables())

    def _tables(self) -> dict[str, text.Table]:
        tables = {
            f"All cards. {_LEGEND}": _table(self._cells),
            "Not finished": nodes_table(self.unfinished, "shard"),
        }
        return {name: table for name, table in tables.items() if table.rows}
