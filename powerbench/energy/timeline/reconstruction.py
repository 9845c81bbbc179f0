"""One source's timeline, together with the errors that its timings, its aliasing and its dropouts add to a window."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel
from powerbench.energy.allowances import (
    allow_for_aliasing,
    allow_for_assumed_timings,
    allow_for_gap,
    allow_for_wander,
    without_figure,
)
from powerbench.energy.screening.limits import most_energy_j
from powerbench.energy.screening.screen import ScreenedTrace
from powerbench.energy.sensor_model.timings import Timings
from powerbench.energy.timeline.aliasing import AliasingEstimate
from powerbench.energy.timeline.from_polls import PowerUpdates
from powerbench.energy.timeline.timeline import Timeline
from powerbench.energy.timeline.wander import wander_sigma_j
from powerbench.energy.timeline.window_energy import window_energy

_HIDDEN_OSCILLATION = 0.1
"""A load that repeats within a period looks steady, and leaves this share of a period's energy at a window's ends."""
_LEAST_UNSEEN_SHARE = 0.2
"""A source that misses less than this share of each period is not checked for aliasing."""
_LEAST_SEEN_SHARE = 0.25
"""Power that may not be averaged after all is taken to see this share of each period, as an A100's does."""


@dataclass(frozen=True)
class Reconstruction:
    """Gives the energy of any window from one source's timeline, with every allowance that the source needs."""

    timeline: Timeline
    timings: Timings
    screened: ScreenedTrace
    channel: Channel
    """The channel whose readings the timeline was built from."""
    suspect_updates: PowerUpdates | None = None
    """The source's updates, if their short ramps were taken for averaging but may be aliasing."""

    def energy(self, start_s: float, end_s: float) -> Energy:
        """Return a window's energy, or only flags if the source did not see it or gave more than the card can draw."""
        energy = window_energy(self.timeline, start_s, end_s, self.screened.ceiling_w)
        if energy.energy_j is None:
            return energy
        if energy.energy_j > most_energy_j(self.screened.limit_w, energy.duration_s):
            return without_figure(energy).flagged(Flag.IMPOSSIBLE_READING)
        if self.timings.basis == "assumed":
            energy = self._with_assumed_timings(energy, start_s, end_s)
        if self._aliasing is not None:
            energy = allow_for_aliasing(energy, self._aliasing.sigma_j(start_s, end_s))
        elif self.timeline.counter_polls is not None:
            energy = allow_for_wander(energy, wander_sigma_j(self.timeline, start_s, end_s, self.screened.limit_w))
        # A counter loses nothing in a dropout, and a gap in the timeline has been allowed for already.
        if self.channel is not Channel.COUNTER_J and Flag.SENSOR_GAP not in energy.flags:
            energy = self._with_dropouts(energy, start_s, end_s)
        return replace(energy, timings=self.timings.basis)

    def has_seen(self, start_s: float, end_s: float) -> bool:
        """Return whether the timeline saw enough of a window to give it any joules."""
        return window_energy(self.timeline, start_s, end_s, self.screened.ceiling_w).energy_j is not None

    def _with_assumed_timings(self, energy: Energy, start_s: float, end_s: float) -> Energy:
        """Widen a window's interval for a lag that was not measured, and for a load that repeats within a period."""
        assert energy.energy_j is not None
        response, lag_sigma_s = self.timings.response, self.timings.assumed_lag_sigma_s
        hidden_j = _HIDDEN_OSCILLATION * energy.energy_j * min(response.period_s / energy.duration_s, 1.0)
        energy = replace(energy, sigma_j=math.hypot(energy.sigma_j or 0.0, hidden_j))
        reach_s = max(response.period_s, response.window_s / 2, 2 * response.smoothing_s, 2 * lag_sigma_s)
        edge_ranges_w = [self.timeline.power_range_w(mark_s, reach_s) for mark_s in (start_s, end_s)]
        return allow_for_assumed_timings(energy, edge_ranges_w, lag_sigma_s=lag_sigma_s, reach_s=reach_s)

    def _with_dropouts(self, energy: Energy, start_s: float, end_s: float) -> Energy:
        """Allow for false readings of 0 W in a window, which were too few to leave a gap in the timeline."""
        firsts_s, lasts_s = self.screened.dropouts_s(self.channel)
        if len(firsts_s) == 0:
            return energy
        overlaps_s = np.minimum(lasts_s, end_s) - np.maximum(firsts_s, start_s)
        if not np.any(overlaps_s > 0):
            return energy
        # The average that follows a dropout sees back across some of it.
        unseen_s = np.minimum(overlaps_s, lasts_s - firsts_s - self.timings.response.window_s).clip(0).sum()
        return allow_for_gap(energy, float(unseen_s), self.screened.ceiling_w)

    @cached_property
    def _aliasing(self) -> AliasingEstimate | None:
        """The estimate of the source's aliasing, or None if it or its counter sees all of the time."""
        response = self.timings.response
        if response.is_averaged and self.timings.lag_sigma_s:
            response = replace(response, window_s=_LEAST_SEEN_SHARE * response.period_s)
        if response.unseen_share < _LEAST_UNSEEN_SHARE or self.timeline.follows_counter:
            return None
        updates = self.suspect_updates or self.timeline.sensed
        return AliasingEstimate(updates.t_s, updates.power_w, response)
