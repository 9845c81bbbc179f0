"""Charts of Pi's cost against its number of jobs, and against its number of points."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import cast

import numpy as np

from powerbench.report.figures.costs import COSTS, Curves, cost_group, draw_costs, size_group
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.results.records import LoadedRun
from powerbench.workloads.pi.laws import predicted
from powerbench.workloads.pi.scaling import SweepKey, costs_by_jobs, sweeps

_LINES = {"amdahl": "-", "mylq": "--", "mylq2": ":"}
_MOST_PANELS = 24


def pi_figures(runs: Sequence[LoadedRun]) -> list[Group]:
    curves: dict[tuple[str, str, SweepKey], Curves] = {}
    for cost, attribute, unit in COSTS:
        for at, run in enumerate(runs):
            by_key = sweeps(run.result.trials)
            for each in run.result.details.get("scalings", ()):
                key = each.style, each.generator, each.dtype, each.samples
                if costs := costs_by_jobs(by_key[key], attrgetter(attribute)):
                    jobs = np.geomspace(min(costs), max(costs), 120)
                    laws = [
                        (f"{fit.law} ({fit.error:.0%})", _LINES[fit.law], jobs, predicted(fit, jobs))
                        for fit in getattr(each, f"{cost}_fits")
                    ]
                    curves.setdefault((cost, unit, key), {})[SeriesStyle(run.label, at)] = costs, laws
    varied, panels = len({key[1:] for *_, key in curves}) > 1, []
    for (cost, unit, key), found in list(curves.items())[:_MOST_PANELS]:
        name = "-".join(map(str, ("pi", cost, *(key if varied else key[:1]))))
        title = f"{key[0].capitalize()}: {cost}" + (f", {key[1]}, {key[2]}, {key[3]:.0e}" if varied else "")
        panels.append(Panel(name, title, partial(draw_costs, found, "jobs, N", 2, f"{cost} per estimate ({unit})")))
    caption = "Medians over trials, with their range. Lines are the fitted laws; with several runs, only the best."
    return [
        cost_group("pi", "Pi's scaling", caption, panels, list(curves.values()), runs),
        size_group(runs, "pi", "estimate", "points in an estimate", 10, lambda cell: cast(int, cell.op["samples"])),
    ]
