"""Whether power and clock held still. The runner waits on it, and the analysis flags by it."""

import numpy as np

from powerbench.core.cell import Cell, Stage
from powerbench.core.device import Device
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel
from powerbench.energy import conditions
from powerbench.energy.estimator import Estimator

SETTLED_WITHIN = 0.03
_FAR_BELOW = 0.9


def is_settled(estimator: Estimator, cell: Cell, start_ns: int, end_ns: int) -> bool:
    """True too where waiting cannot help: at the power cap, whose swing never ends, and with no readings."""
    if cell.traits.stage in (Stage.HELD, Stage.HOT):
        return True
    middle_ns = (start_ns + end_ns) // 2
    early, late = estimator.energy(start_ns, middle_ns), estimator.energy(middle_ns, end_ns)
    if early.power_w is None or late.power_w is None or Flag.POWER_CAPPED in early.flags + late.flags:
        return True
    trace = estimator.trace
    if not cell.traits.holds_context:
        # A GPU holds its clocks up for seconds after its last context closes, at a power that looks steady.
        reasons = conditions.recent(trace, Channel.EVENT_REASONS, start_ns, end_ns).astype(np.int64)
        awake = not np.all(reasons & conditions.IDLE_REASON)
        if awake and not conditions.most_processes(trace, start_ns, end_ns):
            return False
    mhz = conditions.recent(trace, Channel.SM_MHZ, start_ns, end_ns)
    if len(mhz) and np.ptp(mhz) > SETTLED_WITHIN * mhz.max():
        return False
    # An allowance for what the sensor missed is no evidence that power held still.
    noise_w = 3 * max(early.independent_sigma_j, late.independent_sigma_j) / early.duration_s
    return cell.traits.pulses or abs(late.power_w - early.power_w) <= max(SETTLED_WITHIN * late.power_w, noise_w)


def is_far_below_cap(estimator: Estimator, device: Device, start_ns: int, end_ns: int) -> bool:
    """Whether the sensor's every sample in a window is well under the limit. Slower sources cannot tell."""
    samples_w = estimator.trace[Channel.SAMPLE_W].between(start_ns, end_ns).values
    limit_w = device.power_limit_w
    return limit_w is not None and len(samples_w) >= 10 and bool(samples_w.max() < _FAR_BELOW * limit_w)
