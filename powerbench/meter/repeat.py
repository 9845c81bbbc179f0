"""The energy of one call of something far too short for the sensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from powerbench.core.energy import Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag, in_order
from powerbench.core.plan import USUAL_SWING_S
from powerbench.energy.windows import in_series
from powerbench.stats.intervals import t95, trials_needed

_PILOT_TRIALS = 6
_WARM_UP_S = 0.5
_WINDOWS_JUDGED = 3
"""The warm-up's last windows together outlast the trough of a swing, in which power is under the cap."""

RunCalls = Callable[[int], tuple[float, Callable[[], Energy]]]
"""Makes so many calls in one window. Gives the seconds, and a way to get the energy later."""


@dataclass(frozen=True)
class Repeated:
    """The time and energy of one call, as `Measurement.repeat` measured them."""

    calls: int
    trials: int
    time_per_call_s: float
    energy_per_call_j: float | None
    energy_per_call_ci_j: tuple[float, float] | None
    """The 95% interval, from the scatter of trials."""
    power_w: float | None
    method: str
    flags: tuple[Flag, ...]
    simulated: bool


def repeat(trial: RunCalls, trial_s: float, tail_s: float, precision: float, max_s: float, simulated: bool) -> Repeated:
    """Run as many trials as a pilot calls for. The load is kept up around them, so each sees a steady GPU."""
    if not 0 < precision < 1 or not 0 < max_s < math.inf:
        raise PowerbenchError("precision is a share between 0 and 1, such as 0.01, and max_s a positive time")
    calls, spent_s, warm_up = _warm_up(trial, trial_s)
    if trial_s < USUAL_SWING_S < (max_s - spent_s - trial_s) / _PILOT_TRIALS:
        # The sensor reports the warm-up during one more trial.
        last_s = trial(calls)[0]
        spent_s += last_s
        if any(Flag.POWER_CAPPED in each.energy().flags for each in warm_up[-_WINDOWS_JUDGED:]):
            # As under `bench`, a trial at the cap is one whole swing of power.
            made, took_s = calls + sum(x.calls for x in warm_up), last_s + sum(x.seconds for x in warm_up)
            calls = math.ceil(USUAL_SWING_S * made / took_s)
    pilot = [trial(calls) for _ in range(_PILOT_TRIALS)]
    each_s = fmean(seconds for seconds, _ in pilot)
    # The sensor reports the pilot's end only now, and the GPU must not idle while it does.
    spent_s += trial(math.ceil(calls * tail_s / each_s) or 1)[0] + _PILOT_TRIALS * each_s
    energies = [energy() for _, energy in pilot]
    pilot_j = [energy.energy_j / calls for energy in energies if energy.energy_j is not None]

    needed = trials_needed(pilot_j, precision) if len(pilot_j) > 1 else 0
    if (more := min(needed - len(pilot_j), int((max_s - spent_s) / each_s) - 1)) > 0:
        trial(calls)
        energies += [energy() for _, energy in [trial(calls) for _ in range(more)]]
    per_call_j = [energy.energy_j / calls for energy in energies if energy.energy_j is not None]

    whole = in_series(energies)
    flags, mean_j, interval_j = set(whole.flags), None, None
    if len(pilot_j) > 1:
        mean_j = fmean(per_call_j)
        half_j = t95(len(pilot_j) - 1) * stdev(pilot_j) / math.sqrt(len(per_call_j))
        interval_j = mean_j - half_j, mean_j + half_j
        if len(per_call_j) < needed:
            flags.add(Flag.PRECISION_NOT_REACHED)
    total = calls * len(energies)
    per_call_s = whole.duration_s / total
    return Repeated(
        total, len(energies), per_call_s, mean_j, interval_j, whole.power_w, whole.method, in_order(flags), simulated
    )


class _Window(NamedTuple):
    calls: int
    seconds: float
    energy: Callable[[], Energy]


def _warm_up(trial: RunCalls, trial_s: float) -> tuple[int, float, list[_Window]]:
    """The calls that fill one trial, the seconds that finding out took, and its windows. The first call may compile."""
    calls, first_s, windows = 1, trial(1)[0], list[_Window]()
    while True:
        windows.append(last := _Window(calls, *trial(calls)))
        filling = math.ceil(calls * trial_s / max(last.seconds, 1e-9))
        if (warm_s := sum(each.seconds for each in windows)) >= _WARM_UP_S:
            return filling, first_s + warm_s, windows
        calls = min(filling, 8 * calls)
