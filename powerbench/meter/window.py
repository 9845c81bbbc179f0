"""A window's life: it is opened, counted in, closed and read. measurement.py adds what a user reads from it."""

import math
from enum import Enum
from types import TracebackType
from typing import Any, NamedTuple, Self, SupportsFloat

from powerbench.core.clock import Span
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import shortened
from powerbench.energy.estimator import Estimator
from powerbench.meter.compiling import is_being_compiled, never_compiled
from powerbench.meter.history import Page
from powerbench.meter.live_results import WindowResults, snapshot_for, window_results
from powerbench.meter.meter import METER, Sync
from powerbench.meter.nesting import calling_generator
from powerbench.meter.row import Row
from powerbench.meter.targets import ALL, may_count_others_gpus

RECORD_KEYS = ("duration_s", "energy_j", "energy_low_j", "energy_high_j", "share_j", "power_w", "simulated")
"""The keys of `Measurement.to_dict`, which no unit of work may take."""


class Default(Enum):
    """Stands for an argument that was left out, where None means something else."""

    ENCLOSING = "the window that is open around it"


class Settings(NamedTuple):
    """What `measure` was asked for, besides a name."""

    devices: tuple[str, ...]
    sync: Sync
    parent: "LiveWindow | Default | None"


class _Pickled(NamedTuple):
    """A window as it travels between processes. Only one that has closed has a row and results."""

    name: Any
    settings: Settings
    row: Row | None = None
    results: WindowResults | None = None


class LiveWindow:
    """A window of this process, from before it opens until its results are known."""

    __slots__ = ("_page", "_results", "_row", "_settings", "_ticket", "name")

    def __init__(self, name: Any, settings: Settings) -> None:
        self.name = name
        self._settings = settings
        self._row: Row | None = None
        self._page: Page | None = None
        """The way to the readings, which is let go once the results are known."""
        self._results: WindowResults | None = None
        self._ticket: Any = None
        """For a block in a compiled function, the way to the window that its graph opened."""

    def start(self) -> Self:
        """Open the window, where `with` cannot be used, as in a hook."""
        return self._begin(is_block=False)

    def stop(self) -> Self:
        """Close the window that `start` opened."""
        if self._ticket is None:
            self._close()
        else:
            from powerbench.meter import graph_marks

            graph_marks.close_window(self._ticket)
        return self

    def __enter__(self) -> Self:
        return self._begin(is_block=True)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._ticket is not None or (self._row is not None and self._row.is_open):
            self.stop()

    def count(self, /, **amounts: SupportsFloat) -> Self:
        """Add to the work done in this window, in any units: `window.count(tokens=512)`. It may have closed."""
        if self._ticket is not None and is_being_compiled():
            from powerbench.meter import graph_marks

            for unit, amount in amounts.items():
                graph_marks.count(self._ticket, unit, amount)
        else:
            self._count(amounts)
        return self

    def __getstate__(self) -> _Pickled:
        """Return a closed window with its results, so that a worker can return it. Any other arrives not started."""
        row = self._own_row()
        if row is None or row.is_open:
            return _Pickled(self.name, self._settings)
        results = self._measured()
        copy = Row(row.name, (), row.by_default, row.is_block, pid=0, start_ns=row.start_ns, end_ns=row.end_ns)
        copy.is_open, copy.counts, copy.is_stored = False, row.counts, row.is_stored
        return _Pickled(self.name, Settings(self._settings.devices, None, None), copy, results)

    def __setstate__(self, state: _Pickled) -> None:
        self.name, self._settings, self._row, self._results = state
        self._page = self._ticket = None

    @never_compiled
    def _count(self, amounts: dict[str, SupportsFloat]) -> None:
        """Check some amounts of work, and add them to the window's."""
        checked = {unit: _amount(unit, amount) for unit, amount in amounts.items()}
        row = self._own_row()
        if row is None:
            raise PowerbenchError("this measurement has not started. Count in its block, or after it.")
        METER.count(row, checked)

    def _own_row(self) -> Row | None:
        """Return the window's row, or None if it has not started. That of a compiled block is taken over first."""
        if self._ticket is not None and self._row is None:
            from powerbench.meter import graph_marks

            opened: LiveWindow = graph_marks.window_of(self._ticket)
            self._row, self._page, opened._page = opened._row, opened._page, None
        return self._row

    def _begin(self, is_block: bool) -> Self:
        """Open the window. In a function that is being compiled, have its graph open one at each call."""
        if not is_being_compiled():
            return self._open(is_block)
        from powerbench.meter import graph_marks

        devices, sync, parent = self._settings
        opener = graph_marks.register(_open_in_graph, self.name, devices, sync, parent is Default.ENCLOSING, is_block)
        parent_ticket = None
        if isinstance(parent, LiveWindow):
            parent_ticket = parent._ticket
            if parent_ticket is None:
                parent_ticket = graph_marks.ticket_for(parent._row_as_parent().number)
        self._ticket = graph_marks.open_window(opener, parent_ticket)
        return self

    @never_compiled
    def _close(self) -> None:
        """Close the window. In a forked child, that leaves the parent's as it is."""
        row = self._row
        if row is None or not row.is_open:
            raise PowerbenchError("this measurement is not open")
        if row.pid == METER.pid:
            METER.close(row, self._settings.sync)
            for sampler in row.samplers:
                sampler.note_end_mark()
        else:
            row.is_open, row.marks_due, row.end_ns = False, 0, METER.clock.now_ns()

    @never_compiled
    def _open(self, is_block: bool, flags: tuple[Flag, ...] = ()) -> Self:
        """Open the window, as a `with` block or by `start`."""
        if self._row is not None:
            raise PowerbenchError("a measurement is one window. Call measure() again for the next.")
        devices, sync, parent = self._settings
        name = None if self.name is None else str(self.name)
        row = Row(
            name, METER.samplers(devices), not devices, is_block, METER.pid, generator=calling_generator(), flags=flags
        )
        if parent is Default.ENCLOSING:
            METER.nesting.find_parent(row)
        elif parent is not None:
            parent_row = parent._row_as_parent()
            row.parent = parent_row if parent_row.pid == row.pid else None
        self._page = METER.open(row, sync)
        self._row = row
        return self

    def _row_as_parent(self) -> Row:
        """Return the row of a window that is named as another's parent."""
        row = self._own_row()
        if row is None:
            raise PowerbenchError("the parent of this window has not started. Open that one first.")
        return row

    def _closed_row(self) -> Row:
        """Return the window's row, once the GPU has reached its marks."""
        row = self._own_row()
        if row is None or row.is_open:
            raise PowerbenchError("this measurement has no figures until its window has closed")
        if self._results is None and row.pid != METER.pid:
            raise PowerbenchError("this window was opened before a fork. Read it in the parent process.")
        METER.wait_until_complete(row)
        return row

    def _span(self) -> Span:
        """Return the window's marks."""
        row = self._closed_row()
        return Span(row.start_ns, max(row.end_ns, row.start_ns + 1))

    @never_compiled
    def _measured(self) -> WindowResults:
        """Return the window's results, which are worked out when first asked for."""
        row, page = self._closed_row(), self._page
        if page is not None:
            energies, share_j = window_results(METER, row, page)
            if row.by_default and may_count_others_gpus(len(energies), len(METER.samplers((ALL,)))):
                energies = {device: energy.flagged(Flag.SEVERAL_RANKS) for device, energy in energies.items()}
            self._results, self._page = WindowResults(energies, share_j), None
        assert self._results is not None
        return self._results

    def _busiest_estimator(self) -> Estimator:
        """Return an estimator of the device that drew the most. Reading the window's results frees its readings."""
        row, page = self._closed_row(), self._page
        assert page is not None
        estimators = [snapshot_for(METER, sampler, row, page).estimator for sampler in row.samplers]
        return max(estimators, key=lambda estimator: estimator.energy(row.start_ns, row.end_ns).energy_j or 0.0)


def _open_in_graph(
    name: Any, devices: tuple[str, ...], sync: Sync, finds_parent: bool, is_block: bool, parent_number: int | None
) -> tuple[int, LiveWindow]:
    """Open a window that `torch.compile` has made part of a graph, and return its number and itself."""
    parent: LiveWindow | Default | None = Default.ENCLOSING if finds_parent else None
    if parent_number is not None and (parent_row := METER.unfinished_row(parent_number)) is not None:
        parent = LiveWindow(parent_row.name, Settings((), None, None))
        parent._row = parent_row
    window = LiveWindow(name, Settings(devices, sync, parent))._open(is_block, flags=(Flag.COMPILED,))
    assert window._row is not None
    return window._row.number, window


def _amount(unit: str, amount: SupportsFloat) -> float:
    """Return a count as a number. Refuse one that is no number or is negative, and a unit whose name is taken."""
    if unit in RECORD_KEYS:
        raise PowerbenchError(f"{unit} is a figure of the window. Give the unit another name.")
    try:
        number = math.nan if isinstance(amount, (str, bytes)) else float(amount)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise PowerbenchError(f"the count of {unit} must be one number, 0 or more, not {shortened(repr(amount))}")
    return number
