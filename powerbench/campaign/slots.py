"""Plays trials under load back to back. Each is a slot: it settles, is measured, and runs on for a moment.

The host works one slot ahead. As a slot begins, the one before it is read and the one after it is loaded. Those copies
slow an H100 by 0.3%, so the measurement begins only after them.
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
    """The oscillation of power at the cap, because of which a trial there is measured over whole periods."""

    period_s: float
    whole_periods_s: float
    """The measurement interval, rounded to whole periods."""
    is_far_below_cap: Callable[[int, int], bool]
    """Tells whether power kept well under the cap in a window."""


@dataclass
class Slot:
    """One trial under load, which queues its own warm-up, measured and trailing batches."""

    timer: TrialTimer
    feed: Feed
    counted_ops: int | None
    """The number of ops to measure, in place of a time."""
    oscillation: Oscillation | None
    when_queued: Callable[[], Callable[[Trial], None]]
    """This is called once the last batch is queued. What it returns is given the trial, once that has run."""

    def begin(self) -> None:
        """Queue the first batches: enough to keep the device busy while the host loads the next trial."""
        lengths = self.timer.lengths
        planned_s = lengths.settle_s
        if not self.counted_ops:
            planned_s += lengths.count_s + self.timer.trailing_s
        if planned_s:
            self.feed.queue_seconds(min(planned_s, QUEUED_S))

    def queue_remainder(self, earliest: int) -> Callable[[], None]:
        """Queue all the trial's other batches, and return a function that waits for them and hands the trial on.

        The measurement begins at the batch `earliest`, or later.
        """
        timer, feed = self.timer, self.feed
        feed.learn_pace()
        least_warm_up = 1 if timer.lengths.settle_s else 0
        first = max(feed.batch_at(timer.lengths.settle_s), earliest, least_warm_up)
        if self.counted_ops:
            feed.queue_batches(first - feed.submitted)
            first = feed.submitted
            feed.queue_ops(self.counted_ops)
            batches = feed.submitted - first
        else:
            count_s = self._choose_count_s()
            feed.queue_seconds(count_s, first)
            batches = max(feed.batch_at(count_s, first) - first, 1)
        if timer.trailing_s:
            feed.queue_seconds(timer.trailing_s, first + batches)
        # It is judged while the last batches run, so that the device need not pause for a longer wait.
        while not self.counted_ops and not self._has_settled(first, batches):
            extra_batches = max(batches // 2, 1)
            feed.queue_batches(extra_batches)
            first += extra_batches
        hand_on = self.when_queued()

        def finish() -> None:
            """Wait for the trial's last batch, and hand on the marks of its measured batches."""
            feed.drain()
            measured = feed.spans[first : first + batches]
            ops = self.counted_ops or feed.ops * len(measured)
            hand_on(loaded_trial(timer.planned, feed.spans[0], measured, ops))

        return finish

    def _choose_count_s(self) -> float:
        """Return the measurement interval: whole periods if power may oscillate at the cap, else the planned length.

        A short trial first runs for half a period. If it stays far below the cap meanwhile, it does not oscillate.
        """
        oscillation, feed = self.oscillation, self.feed
        planned_s = self.timer.lengths.count_s
        if oscillation is None:
            return planned_s
        half_period_s = oscillation.period_s / 2
        if planned_s < half_period_s:
            while not feed.spans or feed.spans[-1].end_ns - feed.spans[0].start_ns < half_period_s * NS:
                feed.queue_batches(1)
            # The sensor's first readings are still of the slot before.
            seen_s = half_period_s - 2 * self.timer.trailing_s
            end_ns = feed.spans[-1].end_ns
            if oscillation.is_far_below_cap(end_ns - round(seen_s * NS), end_ns):
                return planned_s
        return oscillation.whole_periods_s

    def _has_settled(self, first: int, batches: int) -> bool:
        """Return whether power was steady over the batches finished so far, or too few have finished to tell.

        The measurement is to be so many `batches`, from number `first`. A short slot is all queued before any has run.
        """
        spans = self.feed.spans
        least_judged = min(batches, self.feed.batch_at(QUEUED_S))
        first_judged = min(first, len(spans) - least_judged)
        warm_up_batches = self.feed.batch_at(self.timer.lengths.settle_s)
        if first_judged < warm_up_batches // 3 or first_judged >= len(spans):
            return True
        return self.timer.may_measure(spans[0].start_ns, spans[first_judged].start_ns, spans[-1].end_ns)


class SlotQueue:
    """Keeps the device busy from one slot to the next. If it runs dry, a slot settles for `settle_after_pause_s`."""

    def __init__(self, clock: Clock, settle_after_pause_s: float) -> None:
        self._clock = clock
        self._settle_after_pause_s = settle_after_pause_s
        self._playing: Slot | None = None
        self._earliest = 0
        """The first batch of the playing slot that may be measured."""
        self._busy_until_ns: int | None = None

    @property
    def has_paused(self) -> bool:
        """Whether the device has been idle for so long that its next load must settle for longer."""
        until_ns = self._playing.feed.busy_until_ns if self._playing else self._busy_until_ns
        return has_paused(until_ns, self._clock.now_ns())

    def fill_until(self, is_done: Callable[[], bool]) -> None:
        """Keep queueing batches of the playing slot until `is_done()`, so that the device does not idle meanwhile."""
        while self._playing and not is_done():
            self._playing.feed.queue_batches(1)

    def exclude_copies(self) -> None:
        """Make the playing slot's measurement begin after now, since the host has just been copying to the device.

        If the device ran dry during the copies, the slot settles again first.
        """
        slot = self._playing
        if slot is None or not slot.feed.submitted:
            return
        feed = slot.feed
        if self._clock.now_ns() > feed.busy_until_ns:
            feed.drain()
            settle_s = max(self._settle_after_pause_s, slot.timer.lengths.settle_s)
            feed.queue_seconds(settle_s, first=feed.submitted)
            self._earliest = feed.submitted
        else:
            elapsed_s = (self._clock.now_ns() - feed.began_ns) / NS
            self._earliest = max(self._earliest, feed.batch_at(elapsed_s))

    def play(self, slot: Slot, meanwhile: Callable[[], None]) -> None:
        """Begin a slot right behind the last, and return as it starts. `meanwhile` is called with both queued."""
        last = self._playing
        finish_last = self._queue_remainder()
        queued_ns = self._clock.now_ns()
        slot.feed.began_ns = max(queued_ns, last.feed.busy_until_ns if last else 0)
        slot.begin()
        self._playing = slot
        self._earliest = 0
        meanwhile()
        finish_last()
        if last:
            slot.feed.began_ns = max(last.feed.busy_until_ns, queued_ns)
            self.exclude_copies()

    def drain(self) -> None:
        """Play the current slot to its end. The device is then idle."""
        last = self._playing
        finish_last = self._queue_remainder()
        self._playing = None
        finish_last()
        if last:
            self._busy_until_ns = last.feed.busy_until_ns

    def _queue_remainder(self) -> Callable[[], None]:
        """Queue the playing slot to its end, if there is one, and return a function that waits for it to finish."""
        return self._playing.queue_remainder(self._earliest) if self._playing else lambda: None
