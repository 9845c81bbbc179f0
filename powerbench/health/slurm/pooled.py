"""Pools a plan's shards in one report. A trial is set against the baseline of its round, and so of its card."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from powerbench.core.cell import BASELINE
from powerbench.core.formats import change, half_width, quantity
from powerbench.core.plan import Plan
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


class _ShardTrial(NamedTuple):
    """A trial of any shard, with the card that it ran on and its effect."""

    result: TrialResult
    card: str | Path
    """The card's UUID, or else its run's folder."""
    effect: float | None


def _pooled_cells(runs: Sequence[RunResult]) -> list[PooledCell]:
    """Pool the trials of all runs cell by cell, but keep cards of different models apart."""
    by_name: dict[str, list[_ShardTrial]] = {}
    has_several_models = len({run.manifest.devices[0].name for run in runs}) > 1
    for run in runs:
        plan = run.manifest.plan
        assert plan is not None
        device = run.manifest.devices[0]
        cells = [plan.cells[index] for index in run.cells]
        names = dict(zip(run.cells, cell_names(cells, numbered=True), strict=True))
        effects = _effects(run.trials, plan)
        for result in sorted(run.trials, key=lambda result: result.trial.cell):
            if result.trial.cell not in names:
                continue
            name = names[result.trial.cell]
            if has_several_models:
                name += f" on {device.name}"
            trial = _ShardTrial(result, card=device.uuid or run.path, effect=effects.get(result.trial.step))
            by_name.setdefault(name, []).append(trial)
    return [_pooled_cell(name, trials) for name, trials in by_name.items()]


def _effects(trials: Sequence[TrialResult], plan: Plan) -> dict[tuple[int, int, int], float]:
    """Return each GEMM trial's change in energy against the baseline of its op and round, by the trial's step."""
    with_cells = ((plan.cells[result.trial.cell], result) for result in trials)
    gemms = [(cell, result) for cell, result in with_cells if isinstance(cell, GemmCell)]
    baselines_j = {
        (cell.op, result.trial.round): result.energy_per_op_j for cell, result in gemms if cell.experiment == BASELINE
    }
    effects = {}
    for cell, result in gemms:
        baseline_j = baselines_j.get((cell.op, result.trial.round))
        if cell.experiment != BASELINE and result.energy_per_op_j and baseline_j:
            effects[result.trial.step] = result.energy_per_op_j / baseline_j - 1
    return effects


def _pooled_cell(name: str, trials: Sequence[_ShardTrial]) -> PooledCell:
    """Average one cell's trials from all shards."""
    results = [trial.result for trial in trials]
    powers_w = [result.energy.power_w for result in results if result.energy.power_w is not None]
    effects = [trial.effect for trial in trials if trial.effect is not None]
    return PooledCell(
        name=name,
        trials=len(trials),
        cards=len({trial.card for trial in trials}),
        power_w=known_mean(powers_w),
        power_ci_w=mean_interval(powers_w),
        time_per_op_s=known_mean([result.time_per_op_s for result in results]),
        energy_per_op_j=known_mean([result.energy_per_op_j for result in results]),
        effect=known_mean(effects),
        effect_ci=mean_interval(effects),
        flags=tuple(dict.fromkeys(text.caveats(flag for result in results for flag in result.energy.flags))),
    )


def _cells_table(cells: Sequence[PooledCell]) -> text.Table:
    """Tabulate pooled cells, a row each."""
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
    return text.Table(("", "trials", "cards", "power", "time/op", "energy/op", "effect", "flags"), rows, left=(0, 7))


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
        """Return the results as `--json` prints them."""
        return {
            "complete": not self.unfinished,
            "simulated": self._simulated,
            "runs": [str(run.stored.path) for run in self._runs],
            "cells": list(map(asdict, self._cells)),
            "nodes": list(map(asdict, self._jobs)),
        }

    def render(self) -> str:
        """Return the results as the terminal shows them."""
        tables = ([*text.paragraph(name), "", *text.table(*table)] for name, table in self._tables().items())
        return text.blocks([text.SIMULATED] if self._simulated else [], *tables)

    def page(self) -> str:
        """Return an HTML page with the pooled tables, and the first shards' plots overlaid."""
        overlaid = self._runs[:MOST_RUNS]
        return page(overlaid, groups_of(overlaid), self._tables())

    def _tables(self) -> dict[str, text.Table]:
        """Return the table of cells and that of unfinished shards, by caption, without one that is empty."""
        tables = {
            f"All cards. {_LEGEND}": _cells_table(self._cells),
            "Not finished": nodes_table(self.unfinished, "shard"),
        }
        return {name: table for name, table in tables.items() if table.rows}
