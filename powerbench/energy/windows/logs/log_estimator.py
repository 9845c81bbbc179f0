"""The energy of one GPU in imported logs."""

from collections.abc import Sequence
from dataclasses import replace

from powerbench.core.device import Device
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import LoggedEnergy, Part
from powerbench.core.trace import Channel, Trace
from powerbench.energy.screening.frozen import frozen_rows
from powerbench.energy.screening.screen import screen
from powerbench.energy.windows.logs.marks import MarkedLog
from powerbench.energy.windows.logs.plain import mean_of_rows, whole_log_energy
from powerbench.energy.windows.logs.sums import sum_over_logs


class LogEstimator:
    """Gives one GPU's energy in imported logs: of each part, of all parts together, and of any mark."""

    def __init__(self, trace: Trace, device: Device, parts: Sequence[Part]) -> None:
        self._device = device
        self._screened = screen(trace, device, timed=all(part.timing != "rows" for part in parts))
        # A log has no other source to fall back on, so its frozen rows are flagged and kept.
        self._screened.faults.setdefault(Channel.LOGGED_W, []).append(frozen_rows(self._screened))
        self._marked_logs: dict[Part, MarkedLog] = {}
        self.trace = self._screened.trace
        """The rows that can be true."""

    def part_energy(self, part: Part) -> LoggedEnergy:
        """Return the energy from the first row to the last of one log file, or of its rows under one kind of header."""
        return self._with_sensor(whole_log_energy(self._screened, part).energy, part.start_ns, part.end_ns)

    def total_energy(self, part_energies: Sequence[LoggedEnergy]) -> LoggedEnergy:
        """Return the sum of what `part_energy` gave for every part."""
        return replace(sum_over_logs(part_energies), sensor_tolerance=self._device.sensor_tolerance)

    def mark_energy(self, part: Part, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return the energy of a mark that lies in this part."""
        if part not in self._marked_logs:
            self._marked_logs[part] = MarkedLog(self._screened, part, self._device)
        return self._with_sensor(self._marked_logs[part].energy(start_ns, end_ns), start_ns, end_ns)

    def mean_of_rows(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return a window's mean, least and peak power, with no energy, so that the rows need no times."""
        return self._with_sensor(mean_of_rows(self.trace, start_ns, end_ns), start_ns, end_ns)

    def _with_sensor(self, energy: LoggedEnergy, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Add the sensor's tolerance, and the flags of the window's faulty readings."""
        for channel in (Channel.LOGGED_W, Channel.COUNTER_J):
            faults = self._screened.fault_flags(channel, start_ns, end_ns)
            if faults:
                # A GPU whose every row was left out has a sensor all the same.
                energy = replace(energy, flags=in_order({*energy.flags, *faults} - {Flag.NO_SENSOR}))
        energy = replace(energy, sensor_tolerance=self._device.sensor_tolerance)
        return energy.flagged(Flag.SHARED_CARD) if self._device.mig_uuid else energy
