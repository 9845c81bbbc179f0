"""Checks and stores trials while later ones run."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import islice, takewhile
from typing import NamedTuple

from powerbench.campaign.monitor import Monitor
from powerbench.core.clock import NS, Clock
from powerbench.core.run import Outcome, Trial
from powerbench.store.writer import RunWriter

_MOST_UNCHECKED = 2
"""So many outputs are checked at once, each of which holds its trial's inputs in the host's memory."""
_STORED_EVERY_S = 1.0
"""Short trials are stored together, since each store waits for the disk and adds a batch of readings."""


class _Waiting(NamedTuple):
    """A finished trial that is not stored yet, and the check of its output, which may still be running."""

    trial: Trial
    check: Future[Outcome]


class Checker:
    """Holds finished trials until their outputs are checked and their readings are in, and then stores them."""

    def __init__(self, writer: RunWriter, monitor: Monitor, clock: Clock, check_at_once: bool) -> None:
        self._writer = writer
        self._monitor = monitor
        self._clock = clock
        self._check_at_once = check_at_once
        self._threads = ThreadPoolExecutor(_MOST_UNCHECKED, "powerbench-check")
        self._waiting: deque[_Waiting] = deque()

    @property
    def has_room(self) -> bool:
        """Whether a thread is free to check another trial at once."""
        return len(self._running_checks()) < _MOST_UNCHECKED

    def add(self, trial: Trial, check: Callable[[], Outcome]) -> None:
        """Start a finished trial's check on another thread, and keep the trial to be stored. It waits if checks lag."""
        wait(self._running_checks()[:-_MOST_UNCHECKED])
        self._waiting.append(_Waiting(trial, self._threads.submit(check)))
        if self._check_at_once:
            wait(self._running_checks())

    def store_due(self) -> None:
        """Store the trials whose checks and readings are in, about once a second. Raise if an output was wrong."""
        if not self._waiting:
            return
        now_ns = self._clock.now_ns()
        ready = 0
        for trial, check in self._waiting:
            if not check.done() or now_ns - trial.end_ns < self._monitor.tail_s * NS:
                break
            ready += 1
        if ready and now_ns - self._waiting[0].trial.began_ns >= _STORED_EVERY_S * NS:
            self._store_oldest(ready)

    def store(self) -> None:
        """Wait for every trial's check and readings, and store it. Raise if the output of one was wrong."""
        self._store_oldest(len(self._waiting))

    def close(self) -> None:
        """Store the trials that are still waiting, and end the checking threads."""
        with self._threads:
            self.store()

    def _store_oldest(self, count: int) -> None:
        """Store the oldest `count` waiting trials. At one whose check failed, drop it and all later ones, and raise."""
        oldest = islice(self._waiting, count)
        valid = list(takewhile(lambda waiting: waiting.check.exception() is None, oldest))
        try:
            if valid:
                self._monitor.catch_up(valid[-1].trial.end_ns)
                trials = [replace(trial, **vars(check.result())) for trial, check in valid]
                self._waiting = deque(islice(self._waiting, len(valid), None))
                self._writer.add_marks(trials)
            if len(valid) < count:
                # This raises what the failed check raised.
                self._waiting[0].check.result()
        except Exception:
            self._waiting.clear()
            raise

    def _running_checks(self) -> list[Future[Outcome]]:
        """Return the checks that have not finished, oldest first."""
        return [check for _, check in self._waiting if not check.done()]
