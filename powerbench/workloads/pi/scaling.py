"""Sums up each of a plan's sweeps of Pi's jobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from powerbench.results.records import TrialResult
from powerbench.stats.intervals import is_clearly_below
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.laws import LAWS, LawFit, fit_laws, points_needed

SweepKey = tuple[str, str, str, int]
"""What tells sweeps apart: their style, generator, type and total of points."""
Sweep = dict[int, list[TrialResult]]
"""Trials by their number of jobs, ascending."""
TrialCost = Callable[[TrialResult], float | None]
"""A function that gives a trial's seconds or joules, or None if they are unknown."""


@dataclass(frozen=True)
class Scaling:
    """How time and energy scale in one sweep of jobs. The fields are keys of --json.

    Fits are to each cell's median, and the best comes first.
    """

    style: str
    generator: str
    dtype: str
    samples: int
    cells: int
    fastest_jobs: int
    as_fast: tuple[int, ...]
    """The other N that cannot be told from the fastest."""
    cheapest_jobs: int | None
    as_cheap: tuple[int, ...]
    time_fits: tuple[LawFit, ...]
    energy_fits: tuple[LawFit, ...]
    note: str | None
    """Why a law is missing."""


def sweeps(trials: Sequence[TrialResult]) -> dict[SweepKey, Sweep]:
    """Group the trials of Pi's sweeps by their sweep, and within each by their number of jobs."""
    grouped: dict[SweepKey, Sweep] = {}
    for result in sorted(trials, key=lambda result: result.trial.cell):
        cell = result.cell
        if isinstance(cell, PiCell) and cell.style:
            key = cell.style, cell.generator, cell.dtype, cell.samples
            grouped.setdefault(key, {}).setdefault(cell.jobs, []).append(result)
    return {key: dict(sorted(sweep.items())) for key, sweep in grouped.items()}


def costs_by_jobs(sweep: Sweep, cost_of: TrialCost) -> dict[int, list[float]]:
    """Return the cost of each of a sweep's trials, by its number of jobs. Unknown costs are left out."""
    known = {jobs: [cost for cost in map(cost_of, trials) if cost is not None] for jobs, trials in sweep.items()}
    return {jobs: costs for jobs, costs in known.items() if costs}


def scalings(
    trials: Sequence[TrialResult], time_of: TrialCost = lambda trial: trial.time_per_op_s
) -> tuple[Scaling, ...]:
    """Return how time and energy scale in each sweep that has more than one number of jobs."""
    return tuple(_summarize_sweep(key, sweep, time_of) for key, sweep in sweeps(trials).items() if len(sweep) > 1)


def _summarize_sweep(key: SweepKey, sweep: Sweep, time_of: TrialCost) -> Scaling:
    """Find one sweep's fastest and cheapest numbers of jobs, and fit the laws to its time and its energy."""
    times_s = costs_by_jobs(sweep, time_of)
    energies_j = costs_by_jobs(sweep, lambda trial: trial.energy_per_op_j)
    time_fits = _fit_medians(times_s)
    fastest, *as_fast = _best_jobs(times_s)
    cheapest = _best_jobs(energies_j)
    return Scaling(
        *key,
        cells=len(sweep),
        fastest_jobs=fastest,
        as_fast=tuple(as_fast),
        cheapest_jobs=cheapest[0] if cheapest else None,
        as_cheap=tuple(cheapest[1:]),
        time_fits=time_fits,
        energy_fits=_fit_medians(energies_j),
        note=_missing_laws_note(len(sweep), time_fits),
    )


def _fit_medians(costs: dict[int, list[float]]) -> tuple[LawFit, ...]:
    """Fit the laws of scaling to the median cost at each number of jobs."""
    return fit_laws(list(costs), list(map(median, costs.values())))


def _missing_laws_note(points: int, fits: Sequence[LawFit]) -> str | None:
    """Return sentences on why some laws were not fitted to a sweep of so many points, or None if all were."""
    fitted = {fit.law for fit in fits}
    reasons = []
    if lacking_points := [law for law in LAWS if points < points_needed(law)]:
        needs = ", ".join(f"{law} needs {points_needed(law)}" for law in lacking_points)
        reasons.append(f"{points} values of N are too few: {needs}.")
    if unidentified := [law for law in LAWS if law not in fitted and law not in lacking_points]:
        reasons.append(f"These values of N do not identify {', '.join(unidentified)}.")
    return " ".join(reasons) or None


def _best_jobs(costs: dict[int, list[float]]) -> list[int]:
    """Return the number of jobs with the lowest mean cost, followed by those that are tied with it."""
    best = min(costs, key=lambda jobs: fmean(costs[jobs]), default=None)
    if best is None:
        return []
    return [best, *(jobs for jobs in costs if jobs != best and not is_clearly_below(costs[best], costs[jobs]))]
