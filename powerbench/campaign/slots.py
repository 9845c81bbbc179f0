"""Plays trials under load back to back. Each is a slot: it settles, is counted, and runs on for a moment.

The host works one slot ahead. As a slot begins, the one before it is read and the one after it is loaded. Those copies
slow an H100 by 0.3%, so the count begins only after them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from powerbench.campaign.drive import QUEUED_S, Feed
from powerbench.campaign.lengths import has_paused
from powerbench.campaign.trials import TrialTimer, loaded_trial
from powerbench.core.clock import NS, Clock
from powerbench.core.run import Trial


@dataclass(frozen=True)
class Oscillation:
    """How power rises and falls at the cap, where a count must be whole periods."""

    period_s: float
    whole_s: float
    """The count, in whole periods."""
    is_far_below: Callable[[int, int], bool]
    """Whether power kept well under the cap in a window."""


@dataclass
class Slot:
    """One trial under load."""

    timer: TrialTimer
    feed: Feed
    counted_ops: int | None
    oscillation: Oscillation | None
    when_queued: Callable[[], Callable[[Trial], None]]
    """Called once the last batch is queued. What it returns is given the trial, once that has run."""

    def begin(self) -> None:
        """Queue as much as the device needs while the host loads the next."""
        timer = self.timer
        planned_s = timer.lengths.settle_s + (0.0 if self.counted_ops else timer.lengths.count_s + timer.trailing_s)
        if planned_s:
            self.feed.queue_seconds(min(planned_s, QUEUED_S))

    def queue_rest(self, earliest: int) -> Callable[[], None]:
        """Queue it to its end, with a count from batch `earliest` or later. The function returned waits for that."""
        timer, feed = self.timer, self.feed
        feed.learn_pace()
        first = max(feed.number_at(timer.lengths.settle_s), earliest, 1 if timer.lengths.settle_s else 0)
        if self.counted_ops:
            feed.queue_batches(first - feed.submitted)
            first = feed.submitted
            feed.queue_ops(self.counted_ops)
            batches = feed.submitted - first
        else:
            count_s = self._count_s()
            feed.queue_seconds(count_s, first)
            batches = max(feed.number_at(count_s, first) - first, 1)
        if timer.trailing_s:
            feed.queue_seconds(timer.trailing_s, first + batches)
        # It is judged while the last batches run, so that the device need not pause for a longer wait.
        while not self.counted_ops and not self._has_settled(first, batches):
            feed.queue_batches(later := max(batches // 2, 1))
            first += later
        take = self.when_queued()

        def finish() -> None:
            feed.drain()
            counted = feed.spans[first : first + batches]
            take(loaded_trial(timer.step, feed.spans[0], counted, self.counted_ops or feed.ops * len(counted)))

        return finish

    def _count_s(self) -> float:
        """A load that stays far below the cap for half a period does not oscillate, and needs no whole periods."""
        oscillation, feed = self.oscillation, self.feed
        if oscillation is None:
            return self.timer.lengths.count_s
        if self.timer.lengths.count_s < oscillation.period_s / 2:
            while not feed.spans or feed.spans[-1].end_ns - feed.spans[0].start_ns < oscillation.period_s / 2 * NS:
                feed.queue_batches(1)
            # The sensor's first readings are still of the slot before.
            end_ns, seen_s = feed.spans[-1].end_ns, oscillation.period_s / 2 - 2 * self.timer.trailing_s
            if oscillation.is_far_below(end_ns - round(seen_s * NS), end_ns):
                return self.timer.lengths.count_s
        return oscillation.whole_s

    def _has_settled(self, first: int, batches: int) -> bool:
        """Whether power was steady over the batches finished so far. A short slot is all queued before any has run."""
        spans = self.feed.spans
        judged = min(first, len(spans) - min(batches, self.feed.number_at(QUEUED_S)))
        if judged < self.feed.number_at(self.timer.lengths.settle_s) // 3 or judged >= len(spans):
            return True
        return self.timer.may_measure(spans[0].start_ns, spans[judged].start_ns, spans[-1].end_ns)


class SlotQueue:
    """Keeps the device busy from one slot to the next. `rested_s` is the settling that it needs after running dry."""

    def __init__(self, clock: Clock, rested_s: float) -> None:
        self._clock = clock
        self._rested_s = rested_s
        self._playing: Slot | None = None
        self._earliest = 0
        self._busy_until_ns: int | None = None

    @property
    def has_paused(self) -> bool:
        """Whether the device has been idle for so long that its power will creep."""
        until_ns = self._playing.feed.busy_until_ns if self._playing else self._busy_until_ns
        return has_paused(until_ns, self._clock.now_ns())

    def fill_until(self, is_done: Callable[[], bool]) -> None:
        """Let the slot run on while the host has nothing to follow it with."""
        while self._playing and not is_done():
            self._playing.feed.queue_batches(1)

    def after_copies(self) -> None:
        """Say that the host has just ended its copies, which the slot must not count."""
        if (slot := self._playing) is None:
            return
        if not (feed := slot.feed).submitted:
            return
        if self._clock.now_ns() > feed.busy_until_ns:
            feed.drain()
            feed.queue_seconds(max(self._rested_s, slot.timer.lengths.settle_s), feed.submitted)
            self._earliest = feed.submitted
        else:
            self._earliest = max(self._earliest, feed.number_at((self._clock.now_ns() - feed.began_ns) / NS))

    def play(self, slot: Slot, meanwhile: Callable[[], None]) -> None:
        """Begin a slot right behind the last, and return as it starts. `meanwhile` is called with both queued."""
        last, finish = self._playing, self._queue_rest()
        queued_ns = self._clock.now_ns()
        slot.feed.began_ns = max(queued_ns, last.feed.busy_until_ns if last else 0)
        slot.begin()
        self._playing, self._earliest = slot, 0
        meanwhile()
        finish()
        if last:
            slot.feed.began_ns = max(last.feed.busy_until_ns, queued_ns)
            self.after_copies()

    def drain(self) -> None:
        """Play the slot to its end. The device is then idle."""
        last, finish = self._playing, self._queue_rest()
        self._playing = None
        finish()
        if last:
            self._busy_until_ns = last.feed.busy_until_ns

    def _queue_rest(self) -> Callable[[], None]:
        return self._playing.queue_rest(self._earliest) if self._playing else lambda: None
