"""Checks and stores trials while later ones run."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import islice, takewhile

from powerbench.campaign.footprint import MOST_UNCHECKED
from powerbench.campaign.monitor import Monitor
from powerbench.core.clock import NS, Clock
from powerbench.core.run import Outcome, Trial
from powerbench.store.writer import RunWriter

_STORED_EVERY_S = 1.0
"""Short trials are stored together, since each store waits for the disk and adds a batch of readings."""


class Checker:
    """Holds finished trials until their outputs are checked and their readings are in, and then stores them."""

    def __init__(self, writer: RunWriter, monitor: Monitor, clock: Clock, check_at_once: bool) -> None:
        self._writer = writer
        self._monitor = monitor
        self._clock = clock
        self._check_at_once = check_at_once
        self._threads = ThreadPoolExecutor(MOST_UNCHECKED, "powerbench-check")
        self._waiting: deque[tuple[Trial, Future[Outcome]]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._unchecked()) < MOST_UNCHECKED

    def add(self, trial: Trial, check: Callable[[], Outcome]) -> None:
        wait(self._unchecked()[:-MOST_UNCHECKED])
        self._waiting.append((trial, self._threads.submit(check)))
        if self._check_at_once:
            wait(self._unchecked())

    def store_due(self) -> None:
        """Stores the trials that need no waiting, if it is time to. Raises if the output of one was wrong."""
        if not self._waiting:
            return
        now_ns, ready = self._clock.now_ns(), 0
        for trial, checked in self._waiting:
            if not checked.done() or now_ns - trial.end_ns < self._monitor.tail_s * NS:
                break
            ready += 1
        if ready and now_ns - self._waiting[0][0].began_ns >= _STORED_EVERY_S * NS:
            self._store(ready)

    def store(self) -> None:
        """Waits for every trial, and stores it. Raises if the output of one was wrong."""
        self._store(len(self._waiting))

    def close(self) -> None:
        with self._threads:
            self.store()

    def _store(self, count: int) -> None:
        """Those before a wrong one are stored, and none after it."""
        sound = list(takewhile(lambda each: each[1].exception() is None, islice(self._waiting, count)))
        try:
            if sound:
                self._monitor.catch_up(sound[-1][0].end_ns)
                trials = [replace(trial, **vars(checked.result())) for trial, checked in sound]
                self._waiting = deque(islice(self._waiting, len(sound), None))
                self._writer.add_marks(trials)
            if len(sound) < count:
                self._waiting[0][1].result()
        except Exception:
            self._waiting.clear()
            raise

    def _unchecked(self) -> list[Future[Outcome]]:
        return [checked for _, checked in self._waiting if not checked.done()]
