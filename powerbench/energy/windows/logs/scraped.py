"""The energy of one GPU in a monitoring system's history, whose readings are many seconds apart.

The time between two readings is a step. A step's joules are the counter's rise where there is one, and else the
trapezoid of power. Every figure is a sum over steps, so the parts of a history add up to its whole.

Nothing tells when the energy of a step was drawn, so a window's edge may be off by the step that it lies in. Nothing
tells what power did between two of its readings either, so each such step may have drawn anything up to the GPU's peak.
"""

import math
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.imported import STALE_S, LoggedEnergy, Part
from powerbench.core.response import Response
from powerbench.core.trace import Bools, Channel, Floats, Ints, Series
from powerbench.energy.allowances import UNSEEN_SIGMA, WORTH_A_FLAG, allow_for_disagreement, unexplained_ratio
from powerbench.energy.arrays import midpoints
from powerbench.energy.screening.limits import most_energy_j
from powerbench.energy.screening.screen import ScreenedTrace
from powerbench.energy.windows.logs.integrals import COUNTER_METHOD, TRAPEZOID_METHOD
from powerbench.energy.windows.logs.plain import mean_of_rows, uncovered_flag
from powerbench.energy.windows.logs.rows import long_gaps

_OUTAGE_STEPS, _OUTAGE_S = 10, 10.0
"""A gap over both so many usual steps and so many seconds is an outage, which only the counter can bridge."""
_EDGE_STEPS = 3
"""A GPU's readings may start or end this many usual steps inside a window, since hosts are scraped in turn."""
_MOST_UNCOVERED_SHARE = 0.25
"""A mark gets no figure if a larger share of it than this has no readings, however few steps that is."""


class ScrapedLog:
    """Gives the energy of any spans of time in one GPU's scraped readings."""

    point_samples = None
    """Its readings are too slow to fit short phases to."""

    def __init__(self, screened: ScreenedTrace, part: Part) -> None:
        self._trace = screened.trace
        self._part = part
        power = screened.trace[Channel.LOGGED_W].between(part.start_ns, part.end_ns)
        counter = screened.trace[Channel.COUNTER_J].between(part.start_ns, part.end_ns)
        self._t_ns = np.union1d(power.t_ns, counter.t_ns)
        self._usual_step_s = max((_usual_step_s(series) for series in (power, counter)), default=0.0)

        counter_steps_s = np.diff(counter.t_ns) / NS
        rises_j = np.diff(counter.values)
        is_reset = (rises_j < 0) | (rises_j > most_energy_j(screened.limit_w, counter_steps_s + STALE_S))
        self._counted_w = self._on_steps(
            counter, np.where(is_reset | (rises_j == 0), np.nan, rises_j / counter_steps_s)
        )
        self._is_reset = self._on_steps(counter, is_reset.astype(float)) > 0
        self._is_bridged = self._on_steps(counter, _outages(counter).astype(float)) > 0
        self._is_counted = ~np.isnan(self._counted_w)

        is_integrated = ~np.isnan(self._on_steps(power, np.where(_outages(power), np.nan, 0.0)))
        power_w = np.interp(self._t_ns, power.t_ns, power.values) if len(power) else np.zeros(len(self._t_ns))
        self._integrated_w = np.where(is_integrated, midpoints(power_w), np.nan)
        self._held_s = self._on_steps(power, _held_s(power))

        self._step_w = np.where(self._is_counted, self._counted_w, self._integrated_w)
        """Each step's mean power, or NaN where it is left out."""
        self._blur_s = np.where(self._is_counted, self._on_steps(counter, counter_steps_s), self._held_s)
        """For each step, the time around it within which nothing tells when its energy was drawn."""
        self._blur_s[np.isnan(self._step_w)] = 0.0
        highest_w = screened.ceiling_w or float(np.nan_to_num(self._counted_w).max(initial=0.0))
        self._unseen_sigma_w = UNSEEN_SIGMA * highest_w

    @property
    def response(self) -> Response:
        """How the readings follow true power, for judging which windows they can resolve."""
        step_s = self._usual_step_s or 1.0
        return Response(
            period_s=step_s, window_s=step_s, smoothing_s=step_s / 100, delay_s=0.0, edge_error_s=step_s / 2
        )

    def whole_energy(self) -> LoggedEnergy:
        """Return the figures of all the time that the readings cover."""
        if len(self._t_ns) == 0:
            return LoggedEnergy(duration_s=0.0, flags=(Flag.NO_SENSOR,))
        return self._with_rows(self._part.start_ns, self._part.end_ns)

    def energy(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return a mark's figures. It has no joules unless the readings cover all of it."""
        energy = self._with_rows(start_ns, end_ns)
        mark_s = (end_ns - start_ns) / NS
        uncovered_s = mark_s - energy.duration_s
        if uncovered_s > min(_EDGE_STEPS * self._usual_step_s, _MOST_UNCOVERED_SHARE * mark_s):
            rows = mean_of_rows(self._trace, max(start_ns, self._part.start_ns), min(end_ns, self._part.end_ns))
            uncovered = replace(rows, duration_s=mark_s, left_out_s=uncovered_s, idled=None)
            return uncovered.flagged(uncovered_flag(self._part, start_ns, end_ns))
        return energy

    def cumulative_j(self, t_ns: Ints) -> Floats:
        """Return the joules from the first of some sorted times up to each."""
        if len(self._t_ns) < 2:
            return np.zeros(len(t_ns))
        steps_j = np.nan_to_num(self._step_w) * np.diff(self._t_ns) / NS
        joules = np.interp(t_ns, self._t_ns, np.append(0.0, np.cumsum(steps_j)))
        return np.asarray(joules - joules[0])

    def energy_in(self, starts_ns: Ints, ends_ns: Ints) -> Energy:
        """Return the energy in some spans that do not overlap. Its duration is the time that the readings cover."""
        steps, widths_s, edges = self._steps_in(starts_ns, ends_ns)
        is_known = ~np.isnan(self._step_w[steps])
        flags = {
            Flag.POWER_LOST: not is_known.all(),
            Flag.COUNTER_RESET: self._is_reset[steps].any(),
            Flag.SENSOR_GAP: (self._is_bridged[steps] & self._is_counted[steps]).any(),
            Flag.INTERVAL_ASSUMED: self._part.timing == "interval",
            Flag.LINES_SKIPPED: self._part.damaged,
        }
        raised = [flag for flag, is_raised in flags.items() if is_raised]
        steps, widths_s = steps[is_known], widths_s[is_known]
        if len(steps) == 0:
            return Energy(0.0).flagged(*raised)

        steps_j = self._step_w[steps] * widths_s
        is_counted = self._is_counted[steps]
        energy_j = float(steps_j.sum())
        # A job's edges lie at the same times on all of its GPUs, so their errors do not average out.
        edges_sigma_j = self._unseen_sigma_w * math.hypot(*self._blur_s[edges])
        sigma_j = math.hypot(edges_sigma_j, self._unseen_sigma_j(steps[~is_counted], widths_s[~is_counted]))
        methods = [COUNTER_METHOD] * bool(is_counted.any())
        if steps_j[~is_counted].sum() > WORTH_A_FLAG * energy_j or not methods:
            methods.append(TRAPEZOID_METHOD)
            raised.append(Flag.SLOW_READINGS)
        is_assumed = self._part.timing == "interval" and TRAPEZOID_METHOD in methods
        energy = Energy(
            duration_s=float(widths_s.sum()),
            energy_j=energy_j,
            sigma_j=None if is_assumed else sigma_j,
            shared_sigma_j=0.0 if is_assumed else edges_sigma_j,
            method="assumed-interval" if is_assumed else ", ".join(methods),
        )
        ratio = self._power_over_counter(steps, widths_s, edges_sigma_j)
        return allow_for_disagreement(energy, ratio, largest_share=abs(ratio - 1)).flagged(*raised)

    def _with_rows(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return a window's energy, with the statistics of its readings of power and the time that it leaves out."""
        energy = self.energy_in(np.array([start_ns]), np.array([end_ns]))
        rows = mean_of_rows(self._trace, max(start_ns, self._part.start_ns), min(end_ns, self._part.end_ns))
        uncovered_s = (end_ns - start_ns) / NS - energy.duration_s
        if uncovered_s > 2 * _EDGE_STEPS * self._usual_step_s:
            energy = energy.flagged(Flag.POWER_LOST)
        if len(self._t_ns) == 1:
            energy = energy.flagged(Flag.WINDOW_TOO_SHORT)
        return LoggedEnergy(
            **vars(replace(energy, peak_power_w=rows.peak_power_w)),
            samples=rows.samples,
            mean_w=rows.mean_w if energy.energy_j is None else energy.power_w,
            least_w=rows.least_w,
            left_out_s=uncovered_s if Flag.POWER_LOST in energy.flags else 0.0,
        )

    def _steps_in(self, starts_ns: Ints, ends_ns: Ints) -> tuple[Ints, Floats, Ints]:
        """Return the steps that some spans overlap, the seconds of each overlap, and the steps at the spans' edges."""
        firsts = (np.searchsorted(self._t_ns, starts_ns, side="right") - 1).clip(0)
        counts = (np.minimum(np.searchsorted(self._t_ns, ends_ns), len(self._t_ns) - 1) - firsts).clip(0)
        span = np.repeat(np.arange(len(counts)), counts)
        steps = firsts[span] + np.arange(len(span)) - (np.cumsum(counts) - counts)[span]
        overlaps_ns = np.minimum(self._t_ns[steps + 1], ends_ns[span]) - np.maximum(self._t_ns[steps], starts_ns[span])
        return steps, overlaps_ns / NS, np.append(firsts[counts > 0], (firsts + counts - 1)[counts > 0])

    def _unseen_sigma_j(self, steps: Ints, widths_s: Floats) -> float:
        """Return the standard error of power's integral over some steps. Steps that repeat one reading err as one."""
        return self._unseen_sigma_w * math.sqrt(float(widths_s @ self._held_s[steps]))

    def _power_over_counter(self, steps: Ints, widths_s: Floats, edges_sigma_j: float) -> float:
        """Return power's integral over the counter's rise where there are both, or 1 if their errors explain it."""
        has_both = self._is_counted[steps] & ~np.isnan(self._integrated_w[steps])
        steps, widths_s = steps[has_both], widths_s[has_both]
        # A week has thousands of jobs, so it takes twice the usual difference to tell a fault from chance.
        sigma_j = 2 * math.hypot(edges_sigma_j, self._unseen_sigma_j(steps, widths_s))
        integrated = Energy(0.0, float(self._integrated_w[steps] @ widths_s), sigma_j)
        return unexplained_ratio(integrated, Energy(0.0, float(self._counted_w[steps] @ widths_s)))

    def _on_steps(self, series: Series, values: Floats) -> Floats:
        """Spread a value for each gap between a channel's readings over the steps in it. Other steps get NaN."""
        gaps = np.searchsorted(series.t_ns, self._t_ns[:-1], side="right")
        return np.concatenate([[np.nan], values, [np.nan]])[gaps]


def _usual_step_s(series: Series) -> float:
    """Return the median time between a channel's readings, or 0 if it has no two."""
    return float(np.median(np.diff(series.t_ns))) / NS if len(series) > 1 else 0.0


def _outages(series: Series) -> Bools:
    """Return which of the gaps between a channel's readings are outages."""
    return long_gaps(np.diff(series.t_ns) / NS, _OUTAGE_STEPS, _OUTAGE_S)


def _held_s(power: Series) -> Floats:
    """Return, for each gap between readings of power, the time from the last new reading to the next.

    A reading that repeats the one before may be a copy of it, for as long as Prometheus repeats a sample.
    """
    if len(power) < 2:
        return np.empty(0)
    is_new = np.append(True, (np.diff(power.values) != 0) | _outages(power))
    is_new[:-1] |= _outages(power)
    held_ns = power.t_ns - np.maximum.accumulate(np.where(is_new, power.t_ns, power.t_ns[0]))
    is_new[1:] |= np.diff(held_ns // round(STALE_S * NS)) > 0
    hold = np.cumsum(is_new[:-1]) - 1
    return np.asarray(np.bincount(hold, np.diff(power.t_ns) / NS)[hold])
