"""One window of a program: its marks, its place among the other windows, and its energy."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from powerbench.core.clock import HostClock
from powerbench.core.energy import Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.energy.estimator import Estimator
from powerbench.meter import launchers
from powerbench.meter.backlog import BACKLOG
from powerbench.meter.nesting import OVERLAPS, Changes, Level, parts
from powerbench.meter.process import PROCESS
from powerbench.meter.shared_sampler import Page, SharedSampler
from powerbench.meter.window_logs import LOGS
from powerbench.sensors.burst_polls import QUIET_NS
from powerbench.store.window_log import LogEntry

_now_ns = HostClock.now_ns
_TRUSTED_NS, _MOST_DUE = QUIET_NS * 5 // 6, 128
"""A window that opens so soon after another does not stand alone, and finds its samplers running."""
_BLOCK: ContextVar["LiveWindow | None"] = ContextVar("powerbench_window", default=None)
"""The innermost `with` block of a thread or a task."""
_main_block: "list[LiveWindow | None]" = [None]
"""The main thread's innermost `with` block outside any task. A new thread inherits no context, and joins this."""


class Request(NamedTuple):
    """What `measure` was asked for."""

    find: Callable[[], tuple[SharedSampler, ...]]
    sync: Callable[[], object] | None
    by_default: bool
    """Whether it named no device."""


class Figures(NamedTuple):
    """A closed window's energy on each device, and its share of their sum."""

    energies: dict[str, Energy]
    share_j: float | None


class LiveWindow:
    """The state behind a `Measurement`."""

    __slots__ = (
        "_before",
        "_inner",
        "_is_prompt",
        "_levels",
        "_log",
        "_logged",
        "_parent",
        "counts",
        "end_ns",
        "entry",
        "figures",
        "is_settled",
        "name",
        "overlaps",
        "pages",
        "pid",
        "request",
        "samplers",
        "start_ns",
    )

    def __init__(self, name: Any, request: Request) -> None:
        self.name, self.request, self.pid = name, request, 0
        self.samplers: tuple[SharedSampler, ...] = ()
        self.pages: Sequence[Page] = ()
        self.overlaps: Sequence[tuple[Changes, ...]] = ()
        """For each device, the way to the changes in its part. Empty if there were none."""
        self.start_ns: int | None = None
        self.end_ns: int | None = None
        self.entry: LogEntry | None = None
        """Its place in the runs that are being recorded."""
        self.counts: dict[str, float] | None = None
        """It is replaced, and never changed, since a log may hold it."""
        self.figures: Figures | None = None
        self.is_settled = False
        """Whether the bookkeeping of its end is done."""
        self._parent: LiveWindow | None = None
        self._before: LiveWindow | None = None
        self._inner: dict[SharedSampler, Level] | None = None
        self._levels: Sequence[Level] = ()
        self._logged = -1

    def open(self, as_block: bool) -> None:
        """Only a block can hold other windows."""
        if self.start_ns is not None:
            raise PowerbenchError("a measurement is one window. Call measure() again for the next.")
        find, sync, _ = self.request
        samplers = self.samplers = find()
        if sync is not None:
            sync()
        self.pid, self._log = PROCESS.pid, LOGS.current
        self._is_prompt = samplers is not BACKLOG.samplers or _now_ns() > BACKLOG.until_ns
        if self._is_prompt:
            BACKLOG.settle()
            BACKLOG.samplers, BACKLOG.until_ns = None, _now_ns() + _TRUSTED_NS
            self.pages = [sampler.open(len(samplers) == 1) for sampler in samplers]
            BACKLOG.samplers = samplers
        before, on_main = _BLOCK.get(), get_ident() == PROCESS.main_thread
        parent = before and before._innermost_open()
        if parent is None and not on_main and (main := _main_block[0]) is not None:
            # The main thread may be one more worker at the same job.
            parent = main if main.name is None or main.name != self.name else main._parent
        self._parent = parent
        with BACKLOG.lock:
            self.start_ns = _now_ns()
            BACKLOG.due.append(self._opened)
        # The text of any other object is the user's code to make, and must not run on the sampler's thread.
        if type(self.name) is not str and self.name is not None:
            BACKLOG.settle()
        if as_block:
            self._before = before
            _BLOCK.set(self)
            if on_main and not ((events := sys.modules.get("asyncio.events")) and events._get_running_loop()):
                _main_block[0] = self

    def close(self) -> None:
        if self.start_ns is None or self.end_ns is not None:
            raise PowerbenchError("this measurement is not open")
        if self.pid != PROCESS.pid:
            self.end_ns = _now_ns()
            return
        # The GPU may still be at work, so what is done before the wait costs the program nothing.
        if _BLOCK.get() is self:
            _BLOCK.set(self._before and self._before._innermost_open())
        if _main_block[0] is self:
            _main_block[0] = self._parent and self._parent._innermost_open()
        try:
            if (sync := self.request.sync) is not None:
                sync()
        finally:
            with BACKLOG.lock:
                self.end_ns = _now_ns()
                BACKLOG.due.append(self._closed)
            if self._is_prompt or (self._log is not None and not self._log.holds) or len(BACKLOG.due) > _MOST_DUE:
                BACKLOG.settle()

    def marks(self) -> tuple[int, int]:
        if self.start_ns is None or self.end_ns is None:
            raise PowerbenchError("this measurement has no figures until its window has closed")
        return self.start_ns, self.end_ns

    def measured(self) -> Figures:
        """Its figures. Once they are known, it lets go of the readings."""
        marks = self.marks()
        BACKLOG.settle()
        pages, overlaps = self.pages, self.overlaps
        if self.figures is None:
            if self.pid != PROCESS.pid:
                raise PowerbenchError("this window was opened before a fork. Read it in the parent process.")
            flags = [Flag.SEVERAL_RANKS] if self.request.by_default and launchers.ranks_may_share_gpus() else []
            found = {
                sampler.target.id: _on_device(sampler, page, changes, *marks)
                for sampler, page, changes in zip(self.samplers, pages, overlaps or [()] * len(pages), strict=True)
            }
            energies = {identity: energy.flagged(*flags) for identity, (energy, _) in found.items()}
            shares_j = [energy.energy_j * part for energy, part in found.values() if energy.energy_j is not None]
            self.figures = Figures(energies, sum(shares_j) if len(shares_j) == len(found) else None)
            self.pages, self.overlaps, self._parent, self._before = (), (), None, None
        return self.figures

    def busiest_estimator(self) -> Estimator:
        """Return an estimator of the device that drew the most. Reading the window's results frees its readings."""
        marks = self.marks()
        BACKLOG.settle()
        estimators = [sampler.estimator(page, *marks) for sampler, page in zip(self.samplers, self.pages, strict=True)]
        return max(estimators, key=lambda estimator: estimator.energy(*marks).energy_j or 0.0)

    def _opened(self) -> None:
        assert self.start_ns is not None
        parent, samplers = self._parent, self.samplers
        self.pages = self.pages or [each.opened(self.start_ns, len(samplers) == 1) for each in samplers]
        self._logged = -1 if OVERLAPS.crowded else OVERLAPS.logged
        self._levels = [parent._level(each) if parent else each.outermost for each in samplers]
        self.overlaps = [level.pages for level in self._levels]
        for level in self._levels:
            level.change(self.start_ns, 1)
        if self._log is not None:
            above = parent.entry if parent else None
            self.entry = self._log.entry(above, self.name, samplers, self.request.by_default)

    def _closed(self) -> None:
        start_ns, end_ns = self.marks()
        for level in self._levels:
            level.change(end_ns, -1)
        for level in self._inner.values() if self._inner else ():
            level.close(end_ns)
        if self._logged == OVERLAPS.logged:
            self.overlaps = ()
        self._levels = ()
        for sampler in self.samplers:
            sampler.close(end_ns)
        with BACKLOG.lock:
            self._inner, self.is_settled, counts = None, True, self.counts
        if self.entry is not None:
            self.entry.log.add(self.entry, (start_ns, end_ns), counts)

    def _innermost_open(self) -> "LiveWindow | None":
        """Itself, or the nearest window around it that is still open. A task can outlive the block that began it."""
        window: LiveWindow | None = self
        while window is not None and window.end_ns is not None:
            window = window._parent
        return window

    def _level(self, sampler: SharedSampler) -> Level:
        """The level of the windows directly inside it on a device."""
        if self.is_settled or sampler not in self.samplers:
            return self._parent._level(sampler) if self._parent else sampler.outermost
        if self._inner is None:
            self._inner = {}
        if (level := self._inner.get(sampler)) is None:
            level = self._inner[sampler] = Level(self._levels[self.samplers.index(sampler)])
        return level


def _on_device(
    sampler: SharedSampler, page: Page, changes: tuple[Changes, ...], start_ns: int, end_ns: int
) -> tuple[Energy, float]:
    """A window's energy, and the part of it that is its share."""
    estimator = sampler.estimator(page, start_ns, end_ns)
    energy = estimator.energy(start_ns, end_ns, own_processes=1)
    if changes:
        t_ns, part = parts(changes, start_ns, end_ns)
        if part.min() < 1:
            between_j = np.diff(estimator.cumulative_j(t_ns))
            return energy.flagged(Flag.OVERLAPPING), float(np.average(part, weights=between_j))
    return energy, 1.0
