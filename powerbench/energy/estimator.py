"""From a trace and a window to joules. docs/method.md explains each step."""

import math
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL, SensorModel
from powerbench.core.trace import Channel, Floats, Ints, Trace
from powerbench.energy import conditions
from powerbench.energy.allowances import allow_for_aliasing, allow_for_assumed_timings, allow_for_gap, without_figure
from powerbench.energy.screening.screen import Screened, most_energy_j, screen
from powerbench.energy.timeline.sources import Reconstruction, Sources

_HIDDEN_SWING = 0.1
"""A load that repeats within a period looks level, and leaves this share of a period's energy at a window's ends."""


class Estimator:
    """Reads windows off the best source that saw them. `device` tells the card's limit and its usual timings."""

    def __init__(
        self, trace: Trace | Screened, model: SensorModel = DEFAULT_MODEL, device: Device | None = None
    ) -> None:
        self._device = device
        self._screened = trace if isinstance(trace, Screened) else screen(trace, device)
        self._sources = Sources(self._screened, model, device)
        self.trace = self._screened.trace
        """The readings that can be true."""

    def energy(self, start_ns: int, end_ns: int, own_processes: int | None = None) -> Energy:
        """The energy of one window. With `own_processes`, any more than that on the GPU are flagged as foreign."""
        end_ns = max(end_ns, start_ns + 1)
        start_s, end_s = ((each - self._screened.origin_ns) / NS for each in (start_ns, end_ns))
        device, trace = self._device, self.trace
        result = Energy((end_ns - start_ns) / NS)
        if device is not None and device.sensor is None:
            return result.flagged(Flag.NO_SENSOR)

        flags = conditions.sampler_flags(trace, start_ns, end_ns)
        faults = self._sources.counter_faults
        for source_faults, reconstruction in self._sources.best_first():
            faults += source_faults
            if reconstruction is not None:
                found = self._read_off(reconstruction, start_s, end_s)
                flags.update(found.flags)
                if found.energy_j is not None:
                    tolerance = device.sensor_tolerance if device else None
                    result = replace(found, duration_s=result.duration_s, sensor_tolerance=tolerance)
                    break
        flags.update(fault.flag for fault in faults if fault.touches(start_s, end_s))
        if result.energy_j is None:
            flags.add(Flag.SENSOR_GAP)

        limit_w = conditions.mean(trace, Channel.POWER_LIMIT_W, start_ns, end_ns)
        limit_w = limit_w or (device.power_limit_w if device else None)
        flags |= conditions.throttle_flags(trace, start_ns, end_ns, result.peak_power_w, limit_w)
        if own_processes is not None and conditions.most_processes(trace, start_ns, end_ns) > own_processes:
            flags.add(Flag.FOREIGN_PROCESS)
        if device is not None and device.shares_card:
            flags.add(Flag.SHARED_CARD)
        return conditions.with_conditions(result.flagged(*flags), trace, start_ns, end_ns)

    def cumulative_j(self, t_ns: Ints, unseen_w: float = 1.0) -> Floats:
        """The joules from the first of some rising times to each, to divide an energy by. It checks nothing."""
        t_s = (t_ns - self._screened.origin_ns) / NS
        for _, found in self._sources.best_first():
            if found is not None and found.timeline.energy(t_s[0], max(t_s[-1], t_s[0] + 1e-6)).energy_j is not None:
                return found.timeline.cumulative_j(t_s)
        return np.asarray(unseen_w * (t_s - t_s[0]))

    def _read_off(self, source: Reconstruction, start_s: float, end_s: float) -> Energy:
        """One source's figure, with the doubts that its timeline does not know of."""
        timeline, timings = source.timeline, source.timings
        found = timeline.energy(start_s, end_s, self._screened.ceiling_w)
        if found.energy_j is None or found.sigma_j is None:
            return found
        if found.energy_j > most_energy_j(self._screened.limit_w, np.array(found.duration_s)):
            return without_figure(found).flagged(Flag.IMPOSSIBLE_READING)
        if timings.basis == "assumed":
            response = timings.response
            reach_s = max(response.period_s, response.window_s / 2, 2 * response.smoothing_s, 2 * timings.lag_error_s)
            swings_w = [timeline.swing_w(mark_s, reach_s) for mark_s in (start_s, end_s)]
            hidden_j = _HIDDEN_SWING * found.energy_j * min(response.period_s / found.duration_s, 1.0)
            found = replace(found, sigma_j=math.hypot(found.sigma_j, hidden_j))
            found = allow_for_assumed_timings(found, swings_w, timings.lag_error_s, reach_s)
        if source.beating is not None:
            found = allow_for_aliasing(found, source.beating.sigma_j(start_s, end_s))
        if source.channel is not None and Flag.SENSOR_GAP not in found.flags:
            # These dropouts are too short to be gaps in the timeline. An average sees across some of each.
            firsts_s, lasts_s = self._screened.dropouts_s(source.channel)
            overlaps_s = np.minimum(lasts_s, end_s) - np.maximum(firsts_s, start_s)
            if np.any(overlaps_s > 0):
                unseen_s = np.minimum(overlaps_s, lasts_s - firsts_s - timings.response.window_s).clip(0).sum()
                found = allow_for_gap(found, float(unseen_s), self._screened.ceiling_w)
        return replace(found, timings=timings.basis)
