"""Statistics that outliers do not move. They work along an array's last axis, and leave out NaNs."""

import numpy as np

from powerbench.core.trace import Floats

_SD_PER_MAD = 1.48
"""The standard deviation of a normal distribution, over its median absolute deviation."""


def median(values: Floats) -> Floats:
    """Return the median along the last axis, without NaNs. `np.nanmedian` is several times slower."""
    count = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    middle_indices = np.concatenate((count - 1, count), axis=-1).clip(0) // 2
    middle = np.take_along_axis(np.sort(values, axis=-1), middle_indices, axis=-1)
    return np.asarray(middle.mean(axis=-1))


def absolute_deviations(values: Floats) -> Floats:
    """Return each value's distance from the median along the last axis."""
    return np.asarray(np.abs(values - median(values)[..., None]))


def robust_sd(values: Floats) -> Floats:
    """Estimate the standard deviation along the last axis from the median absolute deviation."""
    return _SD_PER_MAD * median(absolute_deviations(values))
