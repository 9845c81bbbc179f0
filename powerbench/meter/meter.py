"""The one object that owns a process's samplers, its table of windows, and the files that those are stored in."""

import atexit
import itertools
import logging
import multiprocessing.util
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from powerbench.core.clock import NS, Clock, HostClock
from powerbench.core.device import Device
from powerbench.core.flags import Flag, in_order
from powerbench.core.step_windows import StepWindows
from powerbench.core.trace import Reading
from powerbench.meter.cuda_queue import CudaQueue
from powerbench.meter.device_sampler import DeviceSampler
from powerbench.meter.gpu_work import GpuWork
from powerbench.meter.history import PAGE_NS, Page
from powerbench.meter.nesting import Nesting
from powerbench.meter.recordings import NOTICE_S, Recordings
from powerbench.meter.row import UNNAMED, Row
from powerbench.meter.targets import ALL, CURRENT, Target, find_targets, own_gpus, visibility
from powerbench.sensors.sampler import Sampler, Sink, pause_all

Sync = bool | Callable[[], object] | None
"""How a mark meets the GPU's queue: None queues it there, True waits, False does neither, and a function is called."""
_POLL_S = 0.0005
_MOST_MARKS_DUE = 4096
"""The sampler's thread collects the marks that the GPU has reached. If it falls this far behind, markers help."""
_EXIT_WAIT_S = 2.0
"""A process that ends waits this long at most for the GPU to reach its stored windows' marks."""


class Meter:
    """Opens and closes a process's windows. All of its state is under one lock, and starts afresh in a forked child."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._hold, after_in_parent=self._release, after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        """Begin with no samplers, windows or files. Those of a parent process stay the parent's."""
        self.lock = threading.RLock()
        self.pid = os.getpid()
        self.nesting = Nesting()
        self.gpu_work = GpuWork(self.clock, self.lock)
        self.unfinished: set[Row] = set()
        """The rows that are open, or whose marks a GPU has yet to reach. The others are in the pages."""
        self.snapshots: dict[DeviceSampler, Any] = {}
        """For each device, what was last worked out from the pages."""
        self._previous_page = self._page = Page(self.clock.now_ns())
        self._numbers = itertools.count(1)
        self._recordings = Recordings(self.clock)
        self._recorded: list[DeviceSampler] = []
        self._samplers: dict[Device, DeviceSampler] = {}
        self._samplers_by_request: dict[object, tuple[DeviceSampler, ...]] = {}
        self._waits_at_exit = False

    def _hold(self) -> None:
        """Keep every thread out of NVML and of the meter during a fork. Samplers take their own locks first."""
        pause_all()
        self.lock.acquire()

    def _release(self) -> None:
        """Let the parent go on after a fork."""
        self.lock.release()

    def samplers(self, wanted: tuple[str, ...]) -> tuple[DeviceSampler, ...]:
        """Return the samplers of the devices that a window names. With none named, docs/jobs.md has the rule."""
        with self.lock:
            if wanted and wanted != (CURRENT,):
                return self._named(wanted)
            visible = self._named((ALL,))
            if len(visible) > 1:
                cards = [sampler.target.device for sampler in visible]
                chosen = own_gpus(cards, self.gpu_work.cards_in_use(cards), only_current=bool(wanted))
                visible = visible if chosen is None else tuple(visible[index] for index in chosen)
            if wanted or not self._recorded or list(visible) == self._recorded:
                return visible
            return tuple(sampler for sampler in visible if sampler in self._recorded) or tuple(self._recorded)

    def open(self, row: Row, sync: Sync) -> Page:
        """Mark a window's start, and return the first page that its results need."""
        step_windows = StepWindows.of_caller()
        row.is_profiled = step_windows is not None
        while not row.is_profiled and row.parent is not None and row.parent.is_profiled:
            row.parent = row.parent.parent
        for sampler in row.samplers:
            sampler.open_window(is_alone=len(row.samplers) == 1)
        try:
            self._mark(row, sync, is_end=False)
        except BaseException:
            for sampler in row.samplers:
                sampler.close_window(self.clock.now_ns())
            raise
        self.nesting.push(row)
        # A compiled region is profiled whole, so a window inside one cannot divide it.
        if step_windows is not None and Flag.COMPILED not in row.flags:
            step_windows.add(UNNAMED if row.name is None else row.name, row)
        return self._previous_page

    def close(self, row: Row, sync: Sync) -> None:
        """Mark a window's end. It closes even if its wait raises."""
        try:
            self._mark(row, sync, is_end=True)
        finally:
            with self.lock:
                if row.is_open:
                    self._note_end(row, ())

    def count(self, row: Row, amounts: Mapping[str, float]) -> None:
        """Add to the work that a window has counted. It may have closed.

        The calls that `profile` makes are not the program's work, and count only in the windows that they open.
        """
        if not row.is_profiled and StepWindows.of_caller() is not None:
            return
        with self.lock:
            before = row.counts or {}
            row.counts = {**before, **{unit: before.get(unit, 0) + amount for unit, amount in amounts.items()}}
            if row.pid != self.pid:
                if row.logs or row.is_stored:
                    _warn_of_lost_count()
            elif not row.is_open:
                for log in row.logs:
                    log.add_counts(row.number, amounts)

    def unfinished_row(self, number: int) -> Row | None:
        """Return the row with this number, unless it is complete."""
        with self.lock:
            return next((row for row in self.unfinished if row.number == number), None)

    def wait_until_complete(self, row: Row) -> None:
        """Wait until the GPUs have reached the marks of a window that has closed."""
        while not row.is_complete:
            self.collect_marks()
            if not row.is_complete:
                self.clock.sleep(_POLL_S)

    def collect_marks(self) -> None:
        """Move the marks that the GPUs have reached to their times there."""
        for queue in self.gpu_work.all_queues:
            has_more = bool(queue.marks)
            while has_more:
                with self.lock:
                    has_more = queue.report_oldest()

    def wait_for_gpus(self) -> None:
        """Wait for all the work that this process has queued, unless that would break a capture."""
        with self.lock:
            waits = self.gpu_work.waits()
        for wait in waits or ():
            wait()
        self.collect_marks()

    def feeding(self, target: Target, sink: Sink) -> AbstractContextManager[Sampler | None]:
        """Return a context in which a recording's `sink` gets a device's readings."""
        with self.lock:
            return self._feeding(self._sampler_of(target), sink)

    @contextmanager
    def storing_in(self, run: Path) -> Iterator[None]:
        """Inside this, the windows of this process and of its descendants are stored in a run."""
        run = run.absolute()
        with self.lock:
            self._recordings.begin(run)
        try:
            HostClock().sleep(NOTICE_S)
            yield
        finally:
            self.collect_marks()
            with self.lock:
                self._recordings.end(run)

    @contextmanager
    def _feeding(self, sampler: DeviceSampler, sink: Sink) -> Iterator[Sampler | None]:
        """Feed a recording from a sampler, whose device is meanwhile a default for windows."""
        with self.lock:
            self._recorded.append(sampler)
        try:
            with sampler.feeding(sink) as running:
                yield running
        finally:
            with self.lock:
                self._recorded.remove(sampler)

    def _named(self, wanted: tuple[str, ...]) -> tuple[DeviceSampler, ...]:
        """Return the samplers of the devices with these names. Finding devices is slow, so each answer is kept."""
        request = wanted, visibility()
        if request not in self._samplers_by_request:
            self._samplers_by_request[request] = tuple(map(self._sampler_of, find_targets(wanted)))
        return self._samplers_by_request[request]

    def _sampler_of(self, target: Target) -> DeviceSampler:
        """Return a device's one sampler. What a sensor tells of itself, such as its limit, may change between calls."""
        device = replace(target.device, sensor=None)
        if device not in self._samplers:
            self._samplers[device] = DeviceSampler(target, self.clock, self.lock, self._keep)
        return self._samplers[device]

    def _mark(self, row: Row, sync: Sync, *, is_end: bool) -> None:
        """Set a window's start or end, at the point that the GPUs' queues have come to."""
        note = self._note_end if is_end else self._note_start
        waits: Sequence[Callable[[], object]] | None = [sync] if callable(sync) else ()
        if sync is None or sync is True:
            devices = [sampler.target.device for sampler in row.samplers]
            with self.lock:
                queues = self.gpu_work.queues_to_mark(devices) if sync is None else None
                if queues is None:
                    waits = self.gpu_work.waits()
                elif self.gpu_work.is_capturing(queues):
                    waits = None
                else:
                    note(row, queues)
                    return
        if waits is None:
            _flag_host_mark(row)
        for wait in waits or ():
            wait()
        with self.lock:
            note(row, ())

    def _note_start(self, row: Row, queues: Sequence[CudaQueue]) -> None:
        """Enter a new row, which starts now, or once some queues have come this far."""
        for queue in queues:
            if len(queue.marks) > _MOST_MARKS_DUE:
                self.collect_marks()
        row.number = next(self._numbers)
        row.logs = () if row.is_profiled else self._recordings.current()
        self.unfinished.add(row)
        row.start_ns = self.clock.now_ns()
        self._queue_marks(row, queues, is_end=False)

    def _note_end(self, row: Row, queues: Sequence[CudaQueue]) -> None:
        """Close a row now, or once some queues have come this far, and store it."""
        row.end_ns = self.clock.now_ns()
        self._queue_marks(row, queues, is_end=True)
        row.is_open = False
        row.generator = None
        # It lies in the nearest window that outlasts it. The table judges a guessed parent by itself.
        if not row.parent_is_guess:
            row.parent = row.open_parent()
        for log in row.logs if row.counts else ():
            log.add_counts(row.number, row.counts or {})
        self._store(row)

    def _queue_marks(self, row: Row, queues: Sequence[CudaQueue], *, is_end: bool) -> None:
        """Put one of a row's marks in each of some queues."""
        for queue in queues:
            if queue.mark(partial(self._reached, row, is_end)):
                row.marks_due += 1
            else:
                _flag_host_mark(row)

    def _reached(self, row: Row, is_end: bool, time_ns: int | None) -> None:
        """Move one of a row's marks to the time at which a GPU reached it. On several GPUs, the last counts."""
        row.marks_due -= 1
        if time_ns is None:
            _flag_host_mark(row)
        elif is_end:
            row.end_ns = max(row.end_ns, time_ns)
        else:
            row.start_ns = max(row.start_ns, time_ns)
        if row.is_complete:
            self._store(row)

    def _store(self, row: Row) -> None:
        """Write a closed row to its runs as it stands, and append it to the table in memory if it is complete."""
        stored = row.as_stored()
        if row.logs:
            claim = self.gpu_work.claim()
            for log in row.logs:
                log.add_row(stored, claim)
            # A window that never closes still has its place in the paths of those inside it.
            parent = row.parent
            while parent is not None and parent.is_open and not parent.is_stored:
                for log in parent.logs:
                    log.add_row(parent.as_stored(), claim)
                parent.is_stored = True
                parent = parent.parent
            row.is_stored = True
        if row.is_complete:
            self.unfinished.discard(row)
            self._current_page().add_row(stored)
            for sampler in row.samplers:
                sampler.close_window(row.end_ns)
        elif row.logs and not self._waits_at_exit:
            self._waits_at_exit = True
            atexit.register(self._finish_stored_marks)
            # A child of `multiprocessing` may end without calling the functions of `atexit`.
            multiprocessing.util.Finalize(None, self._finish_stored_marks, exitpriority=0)

    def _finish_stored_marks(self) -> None:
        """Give the GPUs a moment to reach the marks that are still due, before the process ends."""
        until_ns = self.clock.now_ns() + _EXIT_WAIT_S * NS
        while any(queue.marks for queue in self.gpu_work.all_queues) and self.clock.now_ns() < until_ns:
            self.collect_marks()
            self.clock.sleep(_POLL_S)

    def _keep(self, card: str, readings: list[Reading]) -> None:
        """Keep a batch of a card's readings. The sampler's thread also does the bookkeeping that markers leave."""
        self.collect_marks()
        with self.lock:
            self._current_page().add_readings(card, readings)

    def _current_page(self) -> Page:
        """Return the last page, which is a new one if its time has come."""
        now_ns = self.clock.now_ns()
        if now_ns - self._page.start_ns > PAGE_NS:
            self._previous_page, self._page = self._page, self._page.turn(now_ns)
        return self._page


@cache
def _warn_of_lost_count() -> None:
    """Say, once, that a count does not reach its window's run."""
    message = "powerbench: a count is not stored, since another process measured its window. Count it there."
    logging.getLogger("powerbench").warning(message)


def _flag_host_mark(row: Row) -> None:
    """Flag a row one of whose marks could not follow the GPU's queue."""
    row.flags = in_order((*row.flags, Flag.MARKED_ON_HOST))


METER = Meter(HostClock())
"""Serves every window and recording, so that a process reads each GPU once."""
