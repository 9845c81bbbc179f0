"""Works out a closed window's energy and share from the pages in memory, with the functions that a stored run uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS, Span
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.trace import Ints, Trace
from powerbench.core.window_table import STILL_OPEN, MeasuredWindows, RowKind, nested, rows_of_numbers
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import OVERLAPS_BELOW, DeviceWindows, PhasePowers, empty_curve
from powerbench.meter.device_sampler import DeviceSampler
from powerbench.meter.history import PAGE_NS, Page
from powerbench.meter.meter import Meter
from powerbench.meter.row import Row

_PAGES_AHEAD = 4
"""A snapshot reaches this far past its window, so that it serves the windows that are read next."""
_LONGEST_FITTED_NS = 2 * NS
"""Fitted phases move a window's energy only at its ends, which in a longer one is not worth the time."""


class WindowResults(NamedTuple):
    """A closed window's energy on each device, and its share of their sum."""

    energies: dict[str, Energy]
    share_j: float | None


def window_results(meter: Meter, row: Row, page: Page) -> WindowResults:
    """Return a complete row's results, once the sensors have reported its end. `page` is the first that it needs."""
    energies = {}
    shares_j = []
    for sampler in row.samplers:
        energy, fraction = snapshot_for(meter, sampler, row, page).energy_of(row)
        energies[sampler.target.id] = energy
        if energy.energy_j is not None:
            shares_j.append(energy.energy_j * fraction)
    return WindowResults(energies, sum(shares_j) if len(shares_j) == len(energies) else None)


def snapshot_for(meter: Meter, sampler: DeviceSampler, row: Row, page: Page) -> "Snapshot":
    """Return a snapshot of one device that covers a row. The last one serves if it can."""
    due_ns = sampler.catch_up(row.start_ns, row.end_ns)
    last: Snapshot | None = meter.snapshots.get(sampler)
    if last is not None and last.start_ns <= page.start_ns and due_ns <= last.until_ns and last.has(row):
        return last
    earlier = last.phase_powers if last is not None and last.start_ns == page.start_ns else None
    snapshot = meter.snapshots[sampler] = Snapshot(meter, sampler, page, due_ns, earlier)
    return snapshot


class Snapshot:
    """One device's readings and windows, from a page up to some time after `due_ns`, as they stand now."""

    def __init__(
        self, meter: Meter, sampler: DeviceSampler, first: Page, due_ns: int, earlier: PhasePowers | None
    ) -> None:
        self.start_ns = first.start_ns
        self._limit_w = sampler.target.device.power_limit_w
        self.phase_powers = earlier
        meter.collect_marks()
        with meter.lock:
            now_ns = meter.clock.now_ns()
            self.until_ns = min(sampler.read_ns or now_ns, due_ns + _PAGES_AHEAD * PAGE_NS - NS)
            pages = [page for page in first.onward() if page.start_ns <= due_ns + _PAGES_AHEAD * PAGE_NS]
            unfinished = Page(now_ns)
            for row in meter.unfinished:
                unfinished.add_row(row.as_stored()._replace(end_ns=STILL_OPEN))
            # A window that was open all along may have closed in any later page.
            span = Span(first.start_ns, max(self.until_ns, due_ns))
            kinds, rows = _joined_rows([*first.onward(), unfinished], sampler.card, span.end_ns)
            traces = [page.trace(sampler.card) for page in pages]
        self.estimator = Estimator(Trace.join(traces), sampler.target.model, sampler.target.device)
        self._numbers, self._windows = _table(kinds, rows, span)
        self._by_fit: dict[bool, DeviceWindows] = {}

    def has(self, row: Row) -> bool:
        """Whether the snapshot has a row with its final marks."""
        place = self._place(row)
        return place >= 0 and self._windows.end_ns[place] == max(row.end_ns, row.start_ns + 1)

    def energy_of(self, row: Row) -> tuple[Energy, float]:
        """Return a row's energy, and the fraction of that which is its share."""
        place = self._place(row)
        start_ns, end_ns = int(self._windows.start_ns[place]), int(self._windows.end_ns[place])
        on_device = self._device_windows(fit_phases=end_ns - start_ns <= _LONGEST_FITTED_NS)
        energy = on_device.single(self.estimator.energy(start_ns, end_ns, own_processes=1), start_ns, end_ns)
        energy = energy.flagged(*self._windows.labels[self._windows.label[place]].flags)
        fraction = float(on_device.fraction[place])
        return (energy.flagged(Flag.OVERLAPPING), fraction) if fraction < OVERLAPS_BELOW else (energy, 1.0)

    def _place(self, row: Row) -> int:
        """Return a row's index in the table, or -1 if it has none."""
        return int(rows_of_numbers(self._numbers, np.array([row.number]))[0])

    def _device_windows(self, fit_phases: bool) -> DeviceWindows:
        """Return the division of the device's energy among the windows, which is worked out once."""
        if fit_phases not in self._by_fit:
            curve = empty_curve(self._windows)
            curve.extend(self.estimator, int(curve.t_ns[-1]))
            on_device = DeviceWindows(
                self._windows, curve, self._limit_w, fit_phases=fit_phases, earlier=self.phase_powers
            )
            if on_device.phases is not None:
                self.phase_powers = on_device.phases.latest
            self._by_fit[fit_phases] = on_device
        return self._by_fit[fit_phases]


def _joined_rows(pages: Sequence[Page], card: str, until_ns: int) -> tuple[list[RowKind], Ints]:
    """Return the kinds and the rows of some pages, without the rows that start after `until_ns`."""
    kinds: list[RowKind] = []
    parts = []
    for page in pages:
        rows = np.array(page.rows, np.int64).reshape(-1, 5)
        rows = rows[rows[:, 3] <= until_ns]
        if len(rows):
            rows[:, 0] += len(kinds)
            parts.append(rows)
            kinds += [
                RowKind(kind.name, (0,) if card in kind.cards else (), kind.parent_is_guess, flags=kind.flags)
                for kind in page.kinds
            ]
    return kinds, np.concatenate(parts)


def _table(kinds: Sequence[RowKind], rows: Ints, span: Span) -> tuple[Ints, MeasuredWindows]:
    """Return the numbers of the rows that are on the device, and their table, with their marks cut to a span."""
    kind, number, parent, start_ns, end_ns = rows[np.argsort(rows[:, 1])].T
    windows = nested(kinds, kind, rows_of_numbers(number, parent), start_ns, end_ns)
    start_ns = np.maximum(start_ns, span.start_ns)
    windows = replace(windows, start_ns=start_ns, end_ns=np.maximum(np.minimum(end_ns, span.end_ns), start_ns + 1))
    is_on_device = windows.are_on(0)
    return number[is_on_device], windows.only(is_on_device)
