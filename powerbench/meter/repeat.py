"""The energy of one call of something far too short for the sensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from powerbench.campaign.lengths import SETTLE_AFTER_PAUSE_S, USUAL_CAP_PERIOD_S, Lengths, measure_cap_period_s
from powerbench.core.clock import Span
from powerbench.core.energy import Z95, Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag, in_order
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import in_series
from powerbench.stats.stopping import LEAST_TRIALS, PILOT_TRIALS, falls_short, log_half_width, trials_needed

SHORTEST_TRIAL = Lengths(SETTLE_AFTER_PAUSE_S, 0.25)
"""The host waits for the device at both ends of a trial, and in a shorter one those gaps would show."""
_MOST_GROWTH = 8
"""The warm-up's windows grow by at most this factor, since a few calls tell little of how long many take."""
_MOST_FOR_CAP_PERIOD = 1 / 6
"""The share of the time left that one watch of the power at the cap may take. A second watch starts anew."""


class CallWindow(NamedTuple):
    """A window of back-to-back calls. Reading its energy waits for the sensor, so that is left for later."""

    calls: int
    span: Span
    energy: Callable[[], Energy]
    estimator: Callable[[], Estimator]
    """Gives an estimator over the readings of the device that drew the most."""


RunCalls = Callable[[int], CallWindow]
"""Makes so many calls in one window."""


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


def repeat(run: RunCalls, lengths: Lengths, tail_s: float, precision: float, max_s: float, simulated: bool) -> Repeated:
    """Measure a call in as many trials as a pilot asks for and `max_s` allows.

    `tail_s` is how long the sensor takes to report a window. The load is kept up meanwhile, so the GPU stays steady.
    """
    if not 0 < precision < 1 or not 0 < max_s < math.inf:
        raise PowerbenchError("precision is a share between 0 and 1, such as 0.01, and max_s a positive time")
    load = _Load(run, max_s)
    warm_up = load.warm_up(lengths)
    load.run_for(max(tail_s, lengths.count_s))
    if any(Flag.POWER_CAPPED in window.energy().flags for window in warm_up):
        lengths = lengths.at_cap(load.cap_period_s())
    calls = load.calls_in(lengths.count_s)

    pilot_trials = min(max(int((load.left_s - tail_s) / lengths.count_s), LEAST_TRIALS), PILOT_TRIALS)
    trials = [load.run(calls) for _ in range(pilot_trials)]
    load.run_for(tail_s)
    pilot = _log_energies(trials)
    needed = trials_needed(pilot, precision) if pilot else 0
    # One more trial goes to settling again, after the pause in which the pilot was worked out.
    more = min(needed - len(pilot), int(load.left_s / lengths.count_s) - 1)
    if more > 0:
        load.run(calls)
        trials += [load.run(calls) for _ in range(more)]
    return _result(trials, precision, simulated)


class _Load:
    """Runs windows of calls, and keeps track of a call's time and of the time that is left."""

    def __init__(self, run: RunCalls, max_s: float) -> None:
        self._run, self.left_s = run, max_s
        self._calls, self._seconds = 0, 0.0

    def run(self, calls: int) -> CallWindow:
        window = self._run(calls)
        self.left_s -= window.span.seconds
        self._calls += calls
        self._seconds += window.span.seconds
        return window

    def run_for(self, seconds: float) -> CallWindow:
        return self.run(self.calls_in(seconds))

    def calls_in(self, seconds: float) -> int:
        """Return how many calls fill so many seconds, at their mean pace so far."""
        return max(math.ceil(seconds * self._calls / max(self._seconds, 1e-9)), 1)

    def warm_up(self, lengths: Lengths) -> list[CallWindow]:
        """Run ever longer windows for the time to settle, and return the last few. The first call may compile."""
        self.run(1)
        windows: list[CallWindow] = []
        calls = 1
        while sum(window.span.seconds for window in windows) < lengths.settle_s:
            # Short windows are mostly their own overhead, so only the latest tells the pace.
            self._calls, self._seconds = 0, 0.0
            windows.append(self.run(calls))
            calls = min(self.calls_in(lengths.count_s), _MOST_GROWTH * calls)
        # Together these outlast a trough of the oscillation at the cap.
        return windows[-3:]

    def cap_period_s(self) -> float:
        def load(seconds: float) -> tuple[Span, Estimator]:
            window = self.run_for(seconds)
            return window.span, window.estimator()

        period_s = measure_cap_period_s(load, _MOST_FOR_CAP_PERIOD * self.left_s)
        # Looking for the period pauses the load, whose power then overshoots again.
        self.run_for(USUAL_CAP_PERIOD_S / 2)
        return period_s or USUAL_CAP_PERIOD_S


def _log_energies(trials: list[CallWindow]) -> list[float]:
    """Return the logarithm of one call's energy, in each trial that has it."""
    return [math.log(joules / trial.calls) for trial in trials if (joules := trial.energy().energy_j)]


def _result(trials: list[CallWindow], precision: float, simulated: bool) -> Repeated:
    whole, log_energies = in_series([trial.energy() for trial in trials]), _log_energies(trials)
    flags, mean_j, interval_j = set(whole.flags), None, None
    if len(log_energies) > 1:
        mean_j = fmean(map(math.exp, log_energies))
        shared_share = whole.shared_sigma_j / whole.energy_j if whole.energy_j else 0.0
        factor = math.exp(math.hypot(log_half_width(log_energies), Z95 * shared_share))
        interval_j = mean_j / factor, mean_j * factor
        if falls_short(log_energies, precision):
            flags.add(Flag.PRECISION_NOT_REACHED)
    calls = sum(trial.calls for trial in trials)
    return Repeated(
        calls=calls,
        trials=len(trials),
        time_per_call_s=whole.duration_s / calls,
        energy_per_call_j=mean_j,
        energy_per_call_ci_j=interval_j,
        power_w=whole.power_w,
        method=whole.method,
        flags=in_order(flags),
        simulated=simulated,
    )
