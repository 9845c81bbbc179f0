"""Fits laws of scaling to a cost against the number of jobs, N."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from powerbench.core.trace import Floats
from powerbench.stats.intervals import Interval, t95

LAWS = {"amdahl": 2, "mylq": 3, "mylq2": 4}
"""Each law, with how many of the terms 1, 1/N, N and N² it has."""
_WORST_CONDITION = 1e10
"""The values of N do not identify a law whose design has a larger condition number."""
_LEAST_SQUARED_RESIDUAL = 1e-24
"""An exact fit counts as having this at each point, since AICc takes a logarithm."""


@dataclass(frozen=True)
class LawFit:
    """One law of scaling as fitted to a sweep, with 95% intervals. The fields are keys of --json.

    The law is cost = one_job · (1 − p + p/N) + c1 · N + c2 · N², in seconds or joules.
    """

    law: str
    one_job: float
    one_job_ci: Interval
    p: float
    p_ci: Interval
    c1: float | None
    c1_ci: Interval | None
    c2: float | None
    c2_ci: Interval | None
    aicc: float
    error: float
    """The root mean square of the residuals, as shares."""


def points_needed(law: str) -> int:
    """Return the least number of values of N that a law can be fitted to and ranked by.

    AICc counts the residual's variance as a parameter too, and needs two points more than parameters.
    """
    return LAWS[law] + 3


def fit_laws(jobs: Sequence[int], costs: Sequence[float]) -> tuple[LawFit, ...]:
    """Fit every law of scaling that these points identify, and return the fits with the best first.

    Errors are relative, since costs span decades.
    """
    fits = (_fit_law(law, jobs, costs) for law in LAWS if len(set(jobs)) >= points_needed(law) and min(costs) > 0)
    return tuple(sorted(filter(None, fits), key=lambda fit: fit.aicc))


def predicted(fit: LawFit, jobs: Floats) -> Floats:
    """Return the cost that a fitted law gives at each of these numbers of jobs."""
    return fit.one_job * (1 - fit.p + fit.p / jobs) + (fit.c1 or 0.0) * jobs + (fit.c2 or 0.0) * jobs**2


def _fit_law(law: str, jobs: Sequence[int], costs: Sequence[float]) -> LawFit | None:
    """Fit one law by least squares on relative errors. Return None if the points do not identify it.

    Each law is linear in its serial cost, its parallel cost and its overheads.
    """
    n = np.array(jobs, float)
    points = len(jobs)
    terms = LAWS[law]
    design = np.array([n**0, 1 / n, n, n**2][:terms]).T / np.array(costs)[:, None]
    column_norms = np.linalg.norm(design, axis=0)
    if np.linalg.cond(design / column_norms) > _WORST_CONDITION:
        return None
    inverse = np.linalg.pinv(design / column_norms) / column_norms[:, None]
    coefficients = inverse.sum(axis=1)
    squared_residuals = max(float(np.square(design @ coefficients - 1).sum()), points * _LEAST_SQUARED_RESIDUAL)
    serial, parallel = coefficients[:2]
    one_job = float(serial + parallel)
    if one_job <= 0:
        return None

    def with_interval(value: float, gradient: Sequence[float]) -> tuple[float, tuple[float, float]]:
        """Return a value with its 95% interval, given its derivative by each of the four coefficients."""
        spread = float(np.linalg.norm(np.array(gradient[:terms]) @ inverse))
        half_width = t95(points - terms) * spread * math.sqrt(squared_residuals / (points - terms))
        return float(value), (float(value) - half_width, float(value) + half_width)

    _, one_job_ci = with_interval(one_job, gradient=(1, 1, 0, 0))
    p, p_ci = with_interval(parallel / one_job, gradient=(-parallel / one_job**2, serial / one_job**2, 0, 0))
    c1, c1_ci = with_interval(coefficients[2], gradient=(0, 0, 1, 0)) if terms > 2 else (None, None)
    c2, c2_ci = with_interval(coefficients[3], gradient=(0, 0, 0, 1)) if terms > 3 else (None, None)
    return LawFit(
        law=law,
        one_job=one_job,
        one_job_ci=one_job_ci,
        p=p,
        p_ci=p_ci,
        c1=c1,
        c1_ci=c1_ci,
        c2=c2,
        c2_ci=c2_ci,
        aicc=points * math.log(squared_residuals / points) + 2 * (terms + 1) * points / (points - terms - 2),
        error=math.sqrt(squared_residuals / points),
    )
