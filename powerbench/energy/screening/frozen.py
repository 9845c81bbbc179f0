"""Finds where a source of power has frozen at one value.

A steady or idle card can hold one value for seconds too, so something else must show that power changed.
The thresholds here have been tried on the wattmeter's recordings, on `sim` and on a stand-in for NVML.
"""

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.flags import Flag
from powerbench.core.trace import Bools, Channel, Floats, Ints, Trace
from powerbench.energy.allowances import DISAGREEMENT
from powerbench.energy.arrays import mask_of_ranges, true_runs
from powerbench.energy.screening.flagged_spans import FlaggedSpans
from powerbench.energy.screening.screen import ScreenedTrace

_LIVE_POWERS = (Channel.SAMPLE_W, Channel.AVERAGE_W, Channel.INSTANT_W)
_HOLD_S = 3.0
"""A value must hold for longer than this before it is suspected."""
_HOLD_ROWS = 100
"""In a log it must also hold for more rows than this."""

# Noise does not stop of itself under a load that goes on.
_NOISE_BEFORE_NS = 2 * NS
_NOISY_CHANGES = 16
"""A source was noisy if it changed this often in `_NOISE_BEFORE_NS`, in which NVML updates 20 times."""
_UNDER_LOAD = 1.2
"""A card is under load if it draws this many times its lowest reading."""

_OTHERS_LAG_NS = round(1.2 * NS)
"""Other sources lag by up to the second of an average, so they are not consulted this soon after a hold starts."""
_OTHERS_LEAD_NS = NS // 2
"""They may also show a coming step sooner, so they are not consulted this close to its end."""
_COUNTER_SLACK_S = 0.3
"""The counter's rise may be off by the energy of this long, since it is polled between its updates."""
_CONTRADICTING_SHARE = 0.1
"""Another source contradicts a held value if more than this share of its readings are far from it."""
_WARMING_C, _WARMING_IN_WHOLE_WATTS_C = 4, 10
"""A change in temperature of this size must show in power. Whole watts can hide what a few degrees add."""
_CLOCK_CHANGE = 0.2
"""A change in the clock of this share must show in power."""


def frozen_power(screened: ScreenedTrace, channel: int) -> tuple[Bools, FlaggedSpans]:
    """Return which of a live source's readings are frozen, and the spans that they cover."""
    t_s, power_w = screened.readings(channel)
    firsts, lasts = long_holds(t_s, power_w, _HOLD_S)
    frozen = _power_moved(screened, channel, firsts, lasts)
    return frozen_readings(t_s, firsts[frozen], lasts[frozen])


def frozen_rows(screened: ScreenedTrace) -> FlaggedSpans:
    """Return where a log's power holds one value while the card changes, or from its first row to its last."""
    t_s, power_w = screened.readings(Channel.LOGGED_W)
    firsts, lasts = long_holds(t_s, power_w, _HOLD_S, _HOLD_ROWS)
    log_starts = np.searchsorted(screened.trace[Channel.LOGGED_W].t_ns, screened.trace[Channel.LOG_START].t_ns)
    log_bounds = np.concatenate(([0], log_starts, [len(t_s)]))
    fills_a_log = np.isin(firsts, log_bounds) & np.isin(lasts + 1, log_bounds)
    # Whole watts may well hold still throughout.
    has_decimals = power_w[firsts] % 1 > 0
    frozen = (fills_a_log & has_decimals) | _power_moved(screened, Channel.LOGGED_W, firsts, lasts)
    _, spans = frozen_readings(t_s, firsts[frozen], lasts[frozen])
    return spans


def long_holds(t_s: Floats, values: Floats, least_s: float, least_readings: int = 0) -> tuple[Ints, Ints]:
    """Return the first and last index of each run of one value that outlasts both `least_s` and `least_readings`."""
    firsts, lasts = true_runs(values[1:] == values[:-1])
    long = (t_s[lasts] - t_s[firsts] > least_s) & (lasts - firsts > least_readings)
    return firsts[long], lasts[long]


def frozen_readings(t_s: Floats, firsts: Ints, lasts: Ints) -> tuple[Bools, FlaggedSpans]:
    """Return the mask of the readings from each of `firsts` to each of `lasts`, and their spans flagged as frozen."""
    return mask_of_ranges(firsts, lasts + 1, len(t_s)), FlaggedSpans(Flag.FROZEN_SENSOR, t_s[firsts], t_s[lasts])


def _power_moved(screened: ScreenedTrace, channel: int, firsts: Ints, lasts: Ints) -> Bools:
    """Return, for each run of one value in a channel, whether anything shows that true power moved during it."""
    t_ns, power_w = screened.trace[channel].t_ns, screened.trace[channel].values
    lowest_w = power_w.min(initial=np.inf)
    moved = np.zeros(len(firsts), bool)
    for hold, (first, last) in enumerate(zip(firsts.tolist(), lasts.tolist(), strict=True)):
        held_w = power_w[first]
        before_w = power_w[np.searchsorted(t_ns, t_ns[first] - _NOISE_BEFORE_NS) : first + 1]
        was_noisy = np.count_nonzero(np.diff(before_w)) >= _NOISY_CHANGES and np.ptp(before_w) < DISAGREEMENT * held_w
        noise_stopped = was_noisy and held_w > _UNDER_LOAD * lowest_w
        moved[hold] = noise_stopped or _is_contradicted(screened.trace, held_w, int(t_ns[first]), int(t_ns[last]))
    return moved


def _is_contradicted(trace: Trace, held_w: float, start_ns: int, end_ns: int) -> bool:
    """Return whether another source, the clock or the temperature shows that power was not `held_w` throughout."""
    start_ns += _OTHERS_LAG_NS
    end_ns -= _OTHERS_LEAD_NS
    counter = trace[Channel.COUNTER_J].between(start_ns, end_ns)
    if len(counter) > 1 and np.all(np.diff(counter.values) >= 0):
        counted_s = np.ptp(counter.t_ns) / NS
        difference_j = abs(np.ptp(counter.values) - held_w * counted_s)
        return bool(difference_j > held_w * (DISAGREEMENT * counted_s + _COUNTER_SLACK_S))

    for channel in _LIVE_POWERS:
        far = np.abs(trace[channel].between(start_ns, end_ns).values - held_w) > 2 * DISAGREEMENT * held_w
        if len(far) and far.mean() > _CONTRADICTING_SHARE:
            return True

    temp_c = trace[Channel.TEMP_C].between(start_ns, end_ns).values
    if len(temp_c) and np.ptp(temp_c) >= (_WARMING_C if held_w % 1 else _WARMING_IN_WHOLE_WATTS_C):
        return True
    clock_mhz = trace[Channel.SM_MHZ].between(start_ns, end_ns).values
    return bool(len(clock_mhz) and np.ptp(clock_mhz) > _CLOCK_CHANGE * clock_mhz.max())
