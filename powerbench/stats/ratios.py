"""Estimates a cost for each unit of work from windows that did unequal amounts of it."""

import numpy as np
from numpy.typing import ArrayLike

from powerbench.core.trace import Floats

BATCHES = 10
"""Neighbouring windows are alike, so they are summed into this many batches, which stand in for independent trials."""


def batch_sums(values: Floats) -> Floats:
    """Sum values, in their order, into up to BATCHES batches of nearly equal length."""
    return np.array([batch.sum() for batch in np.array_split(values, min(len(values), BATCHES))], float)


def per_unit(costs: ArrayLike, amounts: ArrayLike) -> list[float]:
    """Return one value for each trial, such that their mean is the total cost over the total amount.

    Their scatter is that of the linearized ratio estimator. A plain mean of the trials' own ratios would give a trial
    that did little work as much weight as one that did a lot.
    """
    costs, amounts = np.broadcast_arrays(np.asarray(costs, float), np.asarray(amounts, float))
    ratio = costs.sum() / amounts.sum()
    values: list[float] = (ratio + (costs - ratio * amounts) / amounts.mean()).tolist()
    return values
