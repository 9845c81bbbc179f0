"""Energy over windows of any length in constant memory: old readings are folded into totals and dropped."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.response import SensorModel
from powerbench.core.trace import Floats, Ints, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows.totals import in_series

_MARGIN_NS = 5 * NS
"""Folds stay this far from the newest reading, and from a window's ends."""
_CONTEXT_NS = 15 * NS
"""The estimator needs so much of the readings before a window."""
_FOLD_EVERY_NS = 60 * NS


@dataclass
class RunningTotal:
    """A window's energy so far. The window is open while `end_ns` is None."""

    from_ns: int
    """Where the part that is not yet folded starts."""
    end_ns: int | None = None
    folded: Energy | None = None


class EnergyCurve:
    """The joules from the first of some rising times to each, worked out as the readings come."""

    def __init__(self, t_ns: Ints) -> None:
        self.t_ns, self.joules = t_ns, np.zeros(len(t_ns))
        self._done, self._at_ns, self._at_j = 0, int(t_ns[0]), 0.0

    def extend(self, estimator: Estimator, until_ns: int) -> None:
        until_ns = min(until_ns, int(self.t_ns[-1]))
        if until_ns <= self._at_ns:
            return
        new = slice(self._done, int(np.searchsorted(self.t_ns, until_ns, side="right")))
        mean_w = self._at_j * NS / (self._at_ns - int(self.t_ns[0])) if self._at_j else 1.0
        t_ns = np.concatenate([[self._at_ns], self.t_ns[new], [until_ns]])
        joules = self._at_j + estimator.cumulative_j(t_ns, mean_w)
        self.joules[new], self._done, self._at_ns, self._at_j = joules[1:-1], new.stop, until_ns, float(joules[-1])

    def at(self, t_ns: Ints) -> Floats:
        """The joules at some of its times."""
        return self.joules[np.searchsorted(self.t_ns, t_ns)]


class Accumulator:
    """Takes one device's readings as they come, and keeps a running total for each window."""

    def __init__(self, device: Device, model: SensorModel) -> None:
        self._device = device
        self._model = model
        self._traces: list[Trace] = []
        self._totals: list[RunningTotal] = []
        self.curve: EnergyCurve | None = None
        """Extended before any readings are dropped."""
        self._estimator: Estimator | None = None
        self._folded_ns: int | None = None

    def open(self, start_ns: int, end_ns: int | None = None) -> RunningTotal:
        """Starts a window. `start_ns` must be no earlier than a few seconds before the newest reading."""
        self._totals.append(RunningTotal(start_ns, end_ns))
        return self._totals[-1]

    def add(self, trace: Trace) -> None:
        if (newest_ns := trace.end_ns) is None:
            return
        self._traces.append(trace)
        self._estimator = None
        if self._folded_ns is None:
            self._folded_ns = trace.start_ns
        if newest_ns - self._folded_ns > _FOLD_EVERY_NS:
            self._fold(newest_ns - _MARGIN_NS)

    def energy(self, total: RunningTotal, now_ns: int = 0) -> Energy:
        """A window's energy. An open one is counted up to `now_ns`."""
        return self._until(total, now_ns if total.end_ns is None else total.end_ns)

    def _until(self, total: RunningTotal, end_ns: int) -> Energy:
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
        if self.curve is not None:
            self.curve.extend(self.estimator, until_ns)
        for total in self._totals:
            if total.end_ns is not None and total.end_ns <= until_ns:
                total.folded, total.from_ns = self.energy(total), total.end_ns
            elif total.from_ns <= until_ns - _MARGIN_NS:
                cut_ns = until_ns if total.end_ns is None else min(until_ns, total.end_ns - _MARGIN_NS)
                if cut_ns - total.from_ns >= _MARGIN_NS:
                    total.folded, total.from_ns = self._until(total, cut_ns), cut_ns
        self._totals = [total for total in self._totals if total.from_ns != total.end_ns]
        self._traces = [Trace.join(self._traces).since(until_ns - _MARGIN_NS - _CONTEXT_NS)]
        self._estimator, self._folded_ns = None, until_ns
