"""Finds sources that have frozen, and counters that were reset."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.flags import Flag
from powerbench.core.trace import Bools, Channel, Floats, Ints, Trace
from powerbench.energy.allowances import DISAGREEMENT
from powerbench.energy.screening.flagged_spans import Caveat
from powerbench.energy.screening.screen import Screened, most_energy_j, runs, within

_FROZEN_S, _FROZEN_ROWS = 3.0, 100
_POWERS = (Channel.SAMPLE_W, Channel.AVERAGE_W, Channel.INSTANT_W)


def frozen_power(screened: Screened, channel: int) -> tuple[Bools, Caveat]:
    """Readings that hold one value for seconds while something shows that power did not. A steady card may too."""
    t_s, power_w = screened.seconds(channel)
    firsts, lasts = _holds(t_s, power_w, _FROZEN_S)
    stuck = _stuck(screened, channel, firsts, lasts)
    return _flagged(t_s, firsts[stuck], lasts[stuck])


def frozen_rows(screened: Screened) -> Caveat:
    """The rows of logs that hold one value for long, while the card changes or from a log's first row to its last."""
    t_s, power_w = screened.seconds(Channel.LOGGED_W)
    firsts, lasts = _holds(t_s, power_w, _FROZEN_S, _FROZEN_ROWS)
    starts = np.searchsorted(screened.trace[Channel.LOGGED_W].t_ns, screened.trace[Channel.LOG_START].t_ns)
    bounds = np.concatenate(([0], starts, [len(t_s)]))
    # Whole watts may well hold still throughout.
    throughout = np.isin(firsts, bounds) & np.isin(lasts + 1, bounds) & (power_w[firsts] % 1 > 0)
    stuck = throughout | _stuck(screened, Channel.LOGGED_W, firsts, lasts)
    return _flagged(t_s, firsts[stuck], lasts[stuck])[1]


def _stuck(screened: Screened, channel: int, firsts: Ints, lasts: Ints) -> Bools:
    """For each run of one value, whether anything shows that power moved in it."""
    t_ns, power_w = screened.trace[channel].t_ns, screened.trace[channel].values
    stuck, lowest_w = np.zeros(len(firsts), bool), power_w.min(initial=np.inf)
    for at, (first, last) in enumerate(zip(firsts.tolist(), lasts.tolist(), strict=True)):
        before_w, held_w = power_w[np.searchsorted(t_ns, t_ns[first] - 2 * NS) : first + 1], power_w[first]
        # Noise does not stop of itself under a load that goes on.
        was_noisy = np.count_nonzero(np.diff(before_w)) >= 16 and np.ptp(before_w) < DISAGREEMENT * held_w
        stopped = was_noisy and held_w > 1.2 * lowest_w
        stuck[at] = stopped or _contradicted(screened.trace, held_w, int(t_ns[first]), int(t_ns[last]))
    return stuck


def _contradicted(trace: Trace, held_w: float, start_ns: int, end_ns: int) -> bool:
    """Whether another source, the clock or the temperature shows that power was not `held_w` throughout."""
    # Other sources lag by up to a second, and may show a coming step sooner.
    start_ns, end_ns = start_ns + round(1.2 * NS), end_ns - NS // 2
    counter = trace[Channel.COUNTER_J].between(start_ns, end_ns)
    if len(counter) > 1 and np.all(np.diff(counter.values) >= 0):
        seconds = np.ptp(counter.t_ns) / NS
        return bool(abs(np.ptp(counter.values) - held_w * seconds) > held_w * (DISAGREEMENT * seconds + 0.3))
    others_w = (trace[channel].between(start_ns, end_ns).values for channel in _POWERS)
    if any(len(each) and np.mean(np.abs(each - held_w) > 2 * DISAGREEMENT * held_w) > 0.1 for each in others_w):
        return True
    mhz, temp_c = (trace[channel].between(start_ns, end_ns).values for channel in (Channel.SM_MHZ, Channel.TEMP_C))
    # Power in whole watts can hide what a few degrees add.
    warmed = len(temp_c) > 0 and np.ptp(temp_c) >= (4 if held_w % 1 else 10)
    return bool(warmed or (len(mhz) > 0 and np.ptp(mhz) > 0.2 * mhz.max()))


def _holds(t_s: Floats, values: Floats, limit_s: float, readings: int = 0) -> tuple[Ints, Ints]:
    """The first and last index of each run of one value that lasts over `limit_s`, and over so many readings."""
    firsts, lasts = runs(values[1:] == values[:-1])
    long = (t_s[lasts] - t_s[firsts] > limit_s) & (lasts - firsts > readings)
    return firsts[long], lasts[long]


def _flagged(t_s: Floats, firsts: Ints, lasts: Ints) -> tuple[Bools, Caveat]:
    return within(firsts, lasts + 1, len(t_s)), Caveat(Flag.FROZEN_SENSOR, t_s[firsts], t_s[lasts])


@dataclass(frozen=True)
class CounterReadings:
    """The usable readings of an energy counter."""

    asked_s: Floats
    answered_s: Floats
    energy_j: Floats
    epoch: Ints
    """Readings can be subtracted only within one epoch. A reset or a freeze starts a new one."""
    caveats: list[Caveat]


def usable_counter(
    answered_s: Floats, call_s: Floats, energy_j: Floats, period_s: float, limit_w: float
) -> CounterReadings:
    """The counter without its frozen readings, split into epochs. `call_s` is how long each reading took."""
    stuck, freezes = _flagged(answered_s, *_holds(answered_s, energy_j, max(0.8, 5 * period_s)))
    rise_j = np.diff(energy_j)
    changed_s = np.maximum.accumulate(np.where(np.append(True, rise_j != 0)[: len(stuck)], answered_s, -np.inf))
    held_s = answered_s[1:] - changed_s[:-1]
    jumped = (rise_j < 0) | (rise_j > most_energy_j(limit_w, held_s + 2 * period_s + call_s[:-1]))
    resets = Caveat(Flag.COUNTER_RESET, answered_s[:-1][jumped] - period_s, answered_s[1:][jumped])
    epoch = np.cumsum(np.append(False, jumped)[: len(stuck)] | stuck)
    live = ~stuck
    return CounterReadings(
        (answered_s - call_s)[live], answered_s[live], energy_j[live], epoch[live], [freezes, resets]
    )
