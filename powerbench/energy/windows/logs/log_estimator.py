"""The energy of one GPU in imported logs."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.device import Device
from powerbench.core.energy import AnyEnergy, Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import LoggedEnergy, Part
from powerbench.core.response import Response
from powerbench.core.trace import Channel, Floats, Ints, Trace
from powerbench.energy.screening.frozen import frozen_rows
from powerbench.energy.screening.screen import screen
from powerbench.energy.timeline.fast_readings import FastReadings
from powerbench.energy.timeline.point_samples import PointSamples
from powerbench.energy.windows.accumulator import EnergyCurve, RunningTotal
from powerbench.energy.windows.logs.marks import MarkedLog
from powerbench.energy.windows.logs.plain import mean_of_rows, whole_log_energy
from powerbench.energy.windows.logs.scraped import ScrapedLog
from powerbench.energy.windows.logs.sums import sum_over_logs


class LogEstimator:
    """Gives one GPU's energy in imported logs: of each part, of all parts together, and of any mark."""

    def __init__(self, trace: Trace, device: Device, parts: Sequence[Part]) -> None:
        self._device = device
        self._screened = screen(trace, device, timed=all(part.timing != "rows" for part in parts))
        # A log has no other source to fall back on, so its frozen rows are flagged and kept.
        self._screened.faults.setdefault(Channel.LOGGED_W, []).append(frozen_rows(self._screened))
        self._parts = parts
        self._starts_ns = [part.start_ns for part in parts]
        self._marked_logs = {
            part: ScrapedLog(self._screened, part) if part.scraped else MarkedLog(self._screened, part, device)
            for part in parts
        }
        self.curve: EnergyCurve | None = None
        """As with an `Accumulator`: the times at which the sums of marks need the running total."""
        self.trace = self._screened.trace
        """The rows that can be true."""

    def part_energy(self, part: Part) -> LoggedEnergy:
        """Return the energy from the first row to the last of one log file, or of its rows under one kind of header."""
        log = self._marked_logs[part]
        energy = log.whole_energy() if isinstance(log, ScrapedLog) else whole_log_energy(self._screened, part).energy
        return self._with_sensor(energy, part.start_ns, part.end_ns)

    def total_energy(self, part_energies: Sequence[LoggedEnergy]) -> LoggedEnergy:
        """Return the sum of what `part_energy` gave for every part."""
        return replace(sum_over_logs(part_energies), sensor_tolerance=self._device.sensor_tolerance)

    def part_at(self, t_ns: int) -> Part:
        """Return the last part to start by a time, or else the first part."""
        return self._parts[max(bisect_right(self._starts_ns, t_ns) - 1, 0)]

    def mark_energy(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return the energy of a mark, in the part that its middle lies in."""
        marked_log = self._marked_logs[self.part_at((start_ns + end_ns) // 2)]
        return self._with_sensor(marked_log.energy(start_ns, end_ns), start_ns, end_ns)

    def scraped_energy(self, starts_ns: Ints, ends_ns: Ints) -> Energy:
        """Return the energy in some spans of a monitoring history, as far as its readings cover them."""
        log = self._marked_logs[self.part_at(int(starts_ns[0]))]
        assert isinstance(log, ScrapedLog)
        return self._with_sensor(log.energy_in(starts_ns, ends_ns), int(starts_ns.min()), int(ends_ns.max()))

    def open(self, start_ns: int, end_ns: int) -> RunningTotal:
        """Return a window whose `energy` can be asked for. Unlike an `Accumulator`, this has all its rows already."""
        return RunningTotal(start_ns, end_ns)

    def energy(self, total: RunningTotal) -> LoggedEnergy:
        """Return the energy of a window from `open`."""
        return self.mark_energy(total.from_ns, total.end_ns or total.from_ns)

    @property
    def response(self) -> Response:
        """How the rows of the coarsest part follow the true power."""
        return max((log.response for log in self._marked_logs.values()), key=lambda response: response.shortest_s)

    @property
    def point_samples(self) -> PointSamples | None:
        """The rows that short phases can be fitted to: those of the first fast part, and of any others like it."""
        fast = [samples for log in self._marked_logs.values() if (samples := log.point_samples) is not None]
        return PointSamples.join([samples for samples in fast if samples.timings == fast[0].timings]) if fast else None

    @property
    def fast_readings(self) -> list[FastReadings]:
        """The rows of each part that follow quick changes of power. A monitoring history has none."""
        logs = [log for log in self._marked_logs.values() if isinstance(log, MarkedLog)]
        return [readings for log in logs if (readings := log.fast_readings) is not None]

    def finished_curve(self) -> EnergyCurve:
        """Return `curve`, filled in to its end."""
        assert self.curve is not None
        self.curve.extend(self, int(self.curve.t_ns[-1]))
        return self.curve

    def cumulative_j(self, t_ns: Ints, unseen_w: float) -> Floats:
        """Return the joules from the first of some sorted times up to each. The time between two parts has none."""
        joules = np.zeros(len(t_ns))
        for part, log in self._marked_logs.items():
            if part.start_ns < t_ns[-1] and t_ns[0] < part.end_ns:
                joules += log.cumulative_j(t_ns.clip(part.start_ns, part.end_ns))
        return joules

    def mean_of_rows(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return a window's mean, least and peak power, with no energy, so that the rows need no times."""
        return self._with_sensor(mean_of_rows(self.trace, start_ns, end_ns), start_ns, end_ns)

    def _with_sensor(self, energy: AnyEnergy, start_ns: int, end_ns: int) -> AnyEnergy:
        """Add the sensor's tolerance, and the flags of the window's faulty readings."""
        for channel in (Channel.LOGGED_W, Channel.COUNTER_J):
            faults = self._screened.fault_flags(channel, start_ns, end_ns)
            if faults:
                # A GPU whose every row was left out has a sensor all the same.
                energy = replace(energy, flags=in_order({*energy.flags, *faults} - {Flag.NO_SENSOR}))
        energy = replace(energy, sensor_tolerance=self._device.sensor_tolerance)
        return energy.flagged(Flag.SHARED_CARD) if self._device.mig_uuid else energy
