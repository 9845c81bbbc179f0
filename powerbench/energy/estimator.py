"""The one way from a sensor's readings and a window to joules. docs/method.md explains each step."""

from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL, SensorModel
from powerbench.core.trace import Channel, Floats, Ints, Trace
from powerbench.energy import conditions
from powerbench.energy.screening.screen import ScreenedTrace, screen
from powerbench.energy.timeline.fast_readings import FastReadings
from powerbench.energy.timeline.point_samples import PointSamples
from powerbench.energy.timeline.sources import Sources

_SHORTEST_WINDOW_S = 1e-6
"""An empty window is given this length, so that a source can be asked whether it saw that moment."""


class Estimator:
    """Gives the energy of any window in one device's readings, from the best source that saw it.

    `model` holds the sensor's timings. `device` tells its power limit, and the timings that are usual for such a card.
    """

    def __init__(
        self, trace: Trace | ScreenedTrace, model: SensorModel = DEFAULT_MODEL, device: Device | None = None
    ) -> None:
        self._device = device
        self._screened = trace if isinstance(trace, ScreenedTrace) else screen(trace, device)
        self._sources = Sources(self._screened, model, device)
        self.trace = self._screened.trace
        """The readings that can be true."""

    def energy(self, start_ns: int, end_ns: int, own_processes: int | None = None) -> Energy:
        """Return one window's joules, with their interval, method and flags, and the GPU's state during it.

        If `own_processes` is given, a window with more processes than that on the GPU is flagged.
        """
        end_ns = max(end_ns, start_ns + 1)
        device, trace = self._device, self.trace
        if device is not None and device.sensor is None:
            return Energy((end_ns - start_ns) / NS, flags=(Flag.NO_SENSOR,))
        energy = self._from_best_source(start_ns, end_ns)

        limit_w = conditions.recent_mean(trace, Channel.POWER_LIMIT_W, start_ns, end_ns)
        limit_w = limit_w or (device.power_limit_w if device else None)
        flags = conditions.sampler_flags(trace, start_ns, end_ns)
        flags |= conditions.throttle_flags(trace, start_ns, end_ns, peak_w=energy.peak_power_w, limit_w=limit_w)
        if own_processes is not None and conditions.most_processes(trace, start_ns, end_ns) > own_processes:
            flags.add(Flag.FOREIGN_PROCESS)
        if device is not None and device.shares_card:
            flags.add(Flag.SHARED_CARD)
        energy = conditions.with_conditions(energy.flagged(*flags), trace, start_ns, end_ns, limit_w)
        return replace(energy, idled=None) if device is not None and device.kind == "cpu" else energy

    def cumulative_j(self, t_ns: Ints, unseen_w: float = 1.0) -> Floats:
        """Return the joules from the first of some sorted times up to each, or `unseen_w` throughout if none was seen.

        They have no interval and no flags, and serve only to divide a window's energy among its parts.
        """
        t_s = (t_ns - self._screened.origin_ns) / NS
        end_s = max(t_s[-1], t_s[0] + _SHORTEST_WINDOW_S)
        for _, reconstruction in self._sources.best_first():
            if reconstruction is not None and reconstruction.has_seen(t_s[0], end_s):
                return reconstruction.timeline.cumulative_j(t_s)
        return np.asarray(unseen_w * (t_s - t_s[0]))

    @property
    def point_samples(self) -> PointSamples | None:
        """The samples that short phases can be fitted to, or None if the sensor has none such."""
        return self._sources.point_samples

    @property
    def fast_readings(self) -> FastReadings | None:
        """The readings that follow quick changes of power best, or None if every source is slow or averaged."""
        return self._sources.fast_readings

    def _from_best_source(self, start_ns: int, end_ns: int) -> Energy:
        """Return a window's energy from the first source that has it, with the faults of every source tried."""
        duration_s = (end_ns - start_ns) / NS
        start_s = (start_ns - self._screened.origin_ns) / NS
        end_s = (end_ns - self._screened.origin_ns) / NS
        flags = {fault.flag for fault in self._sources.counter_faults if fault.touches(start_s, end_s)}
        for faults, reconstruction in self._sources.best_first():
            flags.update(fault.flag for fault in faults if fault.touches(start_s, end_s))
            if reconstruction is None:
                continue
            energy = reconstruction.energy(start_s, end_s)
            if energy.energy_j is not None:
                tolerance = self._device.sensor_tolerance if self._device else None
                return replace(energy, duration_s=duration_s, sensor_tolerance=tolerance).flagged(*flags)
            flags.update(energy.flags)
        return Energy(duration_s).flagged(Flag.SENSOR_GAP, *flags)
