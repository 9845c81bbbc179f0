"""Measures windows of any length in constant memory, by folding old readings into totals and dropping them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.response import Response, SensorModel
from powerbench.core.trace import Floats, Ints, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.timeline.point_samples import PointSamples
from powerbench.energy.windows.totals import in_series

_MARGIN_NS = 5 * NS
"""Folds stay this far from the newest reading, and from a window's ends."""
_CONTEXT_NS = 15 * NS
"""The estimator needs the readings of this long before a window."""
_SAMPLES_AROUND_NS = NS
_FOLD_EVERY_NS = 60 * NS
"""Readings are folded into the totals once this long a time of them is held."""


@dataclass
class RunningTotal:
    """The energy of one window so far. The window is open while `end_ns` is None."""

    from_ns: int
    """The start of the part of the window that is not yet folded."""
    end_ns: int | None = None
    folded: Energy | None = None


class CumulativeSource(Protocol):
    """What a curve is filled in from."""

    @property
    def point_samples(self) -> PointSamples | None:
        """The samples that short phases can be fitted to, if there are any."""

    def cumulative_j(self, t_ns: Ints, unseen_w: float) -> Floats:
        """Return the joules from the first of some sorted times up to each."""


class EnergyCurve:
    """A device's cumulative joules at some sorted times, and its samples among them, filled in as the readings come."""

    def __init__(self, t_ns: Ints) -> None:
        self.t_ns = t_ns
        self.joules = np.zeros(len(t_ns))
        self._filled = 0
        self._reached_ns = int(t_ns[0])
        self._reached_j = 0.0
        self._samples: list[PointSamples] = []

    def extend(self, estimator: CumulativeSource, until_ns: int) -> None:
        """Fill in the joules at the curve's times up to `until_ns`, from the readings that an estimator holds."""
        until_ns = min(until_ns, int(self.t_ns[-1]))
        if until_ns <= self._reached_ns:
            return
        new = slice(self._filled, int(np.searchsorted(self.t_ns, until_ns, side="right")))
        mean_w = self._reached_j * NS / (self._reached_ns - int(self.t_ns[0])) if self._reached_j else 1.0
        t_ns = np.concatenate([[self._reached_ns], self.t_ns[new], [until_ns]])
        joules = self._reached_j + estimator.cumulative_j(t_ns, mean_w)
        self.joules[new] = joules[1:-1]
        if (samples := estimator.point_samples) is not None:
            start_ns = self._reached_ns - (0 if self._filled else _SAMPLES_AROUND_NS)
            end_ns = until_ns + (_SAMPLES_AROUND_NS if until_ns == self.t_ns[-1] else 0)
            self._samples.append(samples.between(start_ns, end_ns))
        self._filled = new.stop
        self._reached_ns = until_ns
        self._reached_j = float(joules[-1])

    @property
    def samples(self) -> PointSamples | None:
        """The samples from just before the curve to just after it, or None if phases cannot be fitted to any."""
        return PointSamples.join(self._samples) if self._samples else None

    def at(self, t_ns: Ints) -> Floats:
        """Return the cumulative joules at times that are among the curve's own."""
        return self.joules[np.searchsorted(self.t_ns, t_ns)]


class Accumulator:
    """Takes one device's readings as they come, and keeps a running total for each window."""

    def __init__(self, device: Device, model: SensorModel) -> None:
        self._device = device
        self._model = model
        self._traces: list[Trace] = []
        self._totals: list[RunningTotal] = []
        self.curve: EnergyCurve | None = None
        """If it is set, it is extended before any readings are dropped."""
        self._estimator: Estimator | None = None
        self._folded_ns: int | None = None

    @property
    def response(self) -> Response:
        """How the best of the sensor's sources follows the true power."""
        sensor = self._device.sensor
        return self._model.best(sensor.sources) if sensor else next(iter(self._model.responses.values()))

    def finished_curve(self) -> EnergyCurve:
        """Return `curve`, filled in to its end. All the readings must have come."""
        assert self.curve is not None
        self.curve.extend(self.estimator, int(self.curve.t_ns[-1]))
        return self.curve

    def open(self, start_ns: int, end_ns: int | None = None) -> RunningTotal:
        """Start a window's running total. `start_ns` may be at most a few seconds before the newest reading."""
        self._totals.append(RunningTotal(start_ns, end_ns))
        return self._totals[-1]

    def add(self, trace: Trace) -> None:
        """Take the device's next readings, and fold the old ones into the totals if enough have built up."""
        newest_ns = trace.end_ns
        if newest_ns is None:
            return
        self._traces.append(trace)
        self._estimator = None
        if self._folded_ns is None:
            self._folded_ns = trace.start_ns
        if newest_ns - self._folded_ns > _FOLD_EVERY_NS:
            self._fold(newest_ns - _MARGIN_NS)

    def energy(self, total: RunningTotal, now_ns: int = 0) -> Energy:
        """Return a window's energy. One that is still open is measured up to `now_ns`."""
        return self._energy_until(total, now_ns if total.end_ns is None else total.end_ns)

    def _energy_until(self, total: RunningTotal, end_ns: int) -> Energy:
        """Return a window's energy up to a time: its folded part, plus the rest from the readings that are held."""
        if total.folded is not None and end_ns <= total.from_ns:
            return total.folded
        part = self.estimator.energy(total.from_ns, end_ns)
        return part if total.folded is None else in_series([total.folded, part])

    @property
    def estimator(self) -> Estimator:
        """An estimator over the readings that are still held."""
        if self._estimator is None:
            self._traces = [Trace.join(self._traces)]
            self._estimator = Estimator(self._traces[0], self._model, self._device)
        return self._estimator

    def _fold(self, until_ns: int) -> None:
        """Add the energy up to `until_ns` to every window's total, and drop the readings that are no longer needed."""
        if self.curve is not None:
            self.curve.extend(self.estimator, until_ns)
        for total in self._totals:
            if total.end_ns is not None and total.end_ns <= until_ns:
                total.folded, total.from_ns = self.energy(total), total.end_ns
            elif total.from_ns <= until_ns - _MARGIN_NS:
                cut_ns = until_ns if total.end_ns is None else min(until_ns, total.end_ns - _MARGIN_NS)
                if cut_ns - total.from_ns >= _MARGIN_NS:
                    total.folded, total.from_ns = self._energy_until(total, cut_ns), cut_ns
        self._totals = [total for total in self._totals if total.from_ns != total.end_ns]
        self._traces = [Trace.join(self._traces).since(until_ns - _MARGIN_NS - _CONTEXT_NS)]
        self._estimator, self._folded_ns = None, until_ns
