"""Judges whether a GPU had settled in a window. The runner waits on this, and the analysis flags by it."""

import numpy as np

from powerbench.core.cell import Cell, Stage
from powerbench.core.device import Device
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel, Trace
from powerbench.energy import conditions
from powerbench.energy.estimator import Estimator

SETTLED_WITHIN = 0.03
"""Power and the clock have settled if they move by no more than this share within a window."""
_NOISE_SIGMAS = 3
"""A difference in power of up to this many standard errors is taken for noise."""
_FAR_BELOW_CAP, _FEWEST_SAMPLES = 0.9, 10
"""A window is far below the cap if it has this many samples, and all are under this share of the limit."""


def is_settled(estimator: Estimator, cell: Cell, start_ns: int, end_ns: int) -> bool:
    """Return whether power and the clock held steady through a window of a cell's trial.

    It is also True where waiting cannot help: with no readings, or at the power cap, whose oscillation never ends.
    """
    if cell.traits.stage in (Stage.HELD, Stage.HOT) or not cell.traits.settles:
        return True
    middle_ns = (start_ns + end_ns) // 2
    early = estimator.energy(start_ns, middle_ns)
    late = estimator.energy(middle_ns, end_ns)
    if early.power_w is None or late.power_w is None or Flag.POWER_CAPPED in early.flags + late.flags:
        return True
    if not cell.traits.holds_context and _is_still_awake(estimator.trace, start_ns, end_ns):
        return False
    clock_mhz = conditions.recent_values(estimator.trace, Channel.SM_MHZ, start_ns, end_ns)
    if len(clock_mhz) and np.ptp(clock_mhz) > SETTLED_WITHIN * clock_mhz.max():
        return False
    # An allowance for what the sensor missed is no evidence that power held still.
    noise_w = _NOISE_SIGMAS * max(early.independent_sigma_j, late.independent_sigma_j) / early.duration_s
    return cell.traits.pulses or abs(late.power_w - early.power_w) <= max(SETTLED_WITHIN * late.power_w, noise_w)


def is_far_below_cap(estimator: Estimator, device: Device, start_ns: int, end_ns: int) -> bool:
    """Return whether every sample in a window is well under the power limit. Without a sample buffer it is False."""
    samples_w = estimator.trace[Channel.SAMPLE_W].between(start_ns, end_ns).values
    if device.power_limit_w is None or len(samples_w) < _FEWEST_SAMPLES:
        return False
    return bool(samples_w.max() < _FAR_BELOW_CAP * device.power_limit_w)


def _is_still_awake(trace: Trace, start_ns: int, end_ns: int) -> bool:
    """Return whether a GPU with no process on it has yet to go idle. It holds its clocks up, steadily, for seconds."""
    reasons = conditions.recent_values(trace, Channel.EVENT_REASONS, start_ns, end_ns).astype(np.int64)
    return not np.all(reasons & conditions.IDLE_REASON) and not conditions.most_processes(trace, start_ns, end_ns)
