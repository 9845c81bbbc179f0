"""Plots of Pi's cost against its number of jobs, and against its number of points."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import cast

import numpy as np

from powerbench.core.trace import Floats
from powerbench.report.figures.costs import COSTS, Curves, cost_group, draw_costs, size_group
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import LoadedRun
from powerbench.workloads.pi.laws import LawFit, predicted
from powerbench.workloads.pi.scaling import SweepKey, costs_by_jobs, sweeps

_LINE_STYLES = {"amdahl": "-", "mylq": "--", "mylq2": ":"}
_POINTS_PER_LINE = 120
_MOST_PANELS = 24


def pi_plots(runs: Sequence[LoadedRun]) -> list[PlotGroup]:
    """Return the plots of Pi's time and energy: against the jobs of each sweep, and against an estimate's points."""
    curves = _sweep_curves(runs)
    differ_beyond_style = len({key[1:] for *_, key in curves}) > 1
    panels = []
    for (cost, unit, key), panel_curves in list(curves.items())[:_MOST_PANELS]:
        style, generator, dtype, samples = key
        name = f"pi-{cost}-{style}"
        title = f"{style.capitalize()}: {cost}"
        if differ_beyond_style:
            name += f"-{generator}-{dtype}-{samples}"
            title += f", {generator}, {dtype}, {samples:.0e}"
        draw = partial(draw_costs, panel_curves, "jobs, N", 2, f"{cost} per estimate ({unit})")
        panels.append(Panel(name, title, draw))
    caption = "Medians over trials, with their range. Lines are the fitted laws; with several runs, only the best."
    return [
        cost_group("pi", "Pi's scaling", caption, panels, list(curves.values()), runs),
        size_group(runs, "pi", "estimate", "points in an estimate", 10, lambda cell: cast(int, cell.op["samples"])),
    ]


def _sweep_curves(runs: Sequence[LoadedRun]) -> dict[tuple[str, str, SweepKey], Curves]:
    """Return each run's measured costs and fitted laws, by the kind of cost, its unit and the sweep."""
    curves: dict[tuple[str, str, SweepKey], Curves] = {}
    for cost, attribute, unit in COSTS:
        for run_number, run in enumerate(runs):
            sweep_by_key = sweeps(run.result.trials)
            for scaling in run.result.details.get("scalings", ()):
                key = scaling.style, scaling.generator, scaling.dtype, scaling.samples
                if costs := costs_by_jobs(sweep_by_key[key], attrgetter(attribute)):
                    jobs = np.geomspace(min(costs), max(costs), _POINTS_PER_LINE)
                    lines = [_law_line(fit, jobs) for fit in getattr(scaling, f"{cost}_fits")]
                    curves.setdefault((cost, unit, key), {})[SeriesStyle(run.label, run_number)] = costs, lines
    return curves


def _law_line(fit: LawFit, jobs: Floats) -> tuple[str, str, Floats, Floats]:
    """Return the label, the line style, and the x and y with which a fitted law is drawn."""
    return f"{fit.law} ({fit.error:.0%})", _LINE_STYLES[fit.law], jobs, predicted(fit, jobs)
