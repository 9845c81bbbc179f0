"""Carries out one trial of Pi, whose op may last microseconds or hours.

A long estimate is split into launches that a display's watchdog allows, and that Ctrl-C can come between.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from powerbench.campaign.drive import time_phases
from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.trials import loaded_trial
from powerbench.core.clock import NS, Clock, Span
from powerbench.workloads.pi.cell import PointRange
from powerbench.workloads.pi.work import CHECKED_POINTS, Pi, PiJob

_LAUNCH_S, _TELL_S = 0.05, 5.0
_GROWTH, _MOST_POINTS = 8, 2**30
_PROOF_POINTS = 2**14


def pi_trial(pipeline: Pipeline, planned: PlannedTrial, pi: Pi, job: PiJob) -> None:
    """The device must be free: each trial first times the op on the host's clock."""
    whole, clock, timer = pi.cell.all_points, pipeline.rig.clock, pipeline.timer(planned)
    points = points_a_launch(job, whole.points)
    if whole.points > CHECKED_POINTS:
        # The estimate is too long for NumPy to count again, so the same job must get a short launch exactly right.
        job.set_range(short := PointRange(0, min(points, _PROOF_POINTS)))
        job.submit(1)()
        pi.short_launch = job.output(), short
    if points == whole.points:
        job.set_range(whole)
        pipeline.play(planned, pi, job, phased=True)
        return

    def load_for(seconds: float) -> list[Span]:
        job.set_range(PointRange(0, points))
        feed = pipeline.feed(job, (1, _LAUNCH_S))
        if seconds:
            feed.queue_seconds(seconds)
        feed.drain()
        return feed.spans

    pipeline.store()
    pi.check_short_launch()
    settling = load_for(timer.lengths.settle_s)
    counted: list[Span] = []
    ops, began_ns = 0, clock.now_ns()
    while not counted or (counted[-1].end_ns - counted[0].start_ns) / NS * (1 + 0.5 / ops) < timer.lengths.count_s:
        counted += estimate(
            job, whole, points, _progress(clock, pipeline.tell), None if pipeline.rig.is_small else clock
        )
        ops += 1
    host_s, output = (clock.now_ns() - began_ns) / NS / ops, job.output()
    load_for(timer.trailing_s)
    trial = loaded_trial(planned, (settling or counted)[0], counted, ops)
    pipeline.add(replace(trial, phases=time_phases(job, clock, host_s)), partial(pi.check, output), job)


def points_a_launch(job: PiJob, each: int) -> int:
    """The points that an item draws in about _LAUNCH_S, or `each` if that is fewer. Found by ever longer launches."""
    points, long_s = 2, _LAUNCH_S / _GROWTH
    while points < each:
        job.set_range(PointRange(0, points))
        # A long one is timed twice, in case the first was held up.
        if job.submit(1)().seconds > long_s and (seconds := job.submit(1)().seconds) > long_s:
            return min(_paced(points, seconds), each)
        if points == _MOST_POINTS:
            return points
        points = min(points * _GROWTH, _MOST_POINTS)
    return each


def estimate(
    job: PiJob,
    whole: PointRange,
    points: int,
    tell: Callable[[float], None] = lambda _: None,
    clock: Clock | None = None,
) -> list[Span]:
    """Runs one estimate, in launches that start at `points` and follow the device's pace. It tells the share done.

    With a `clock`, the host sleeps through all but the last launches, where a driver would spin.
    """
    queued: deque[tuple[PointRange, Callable[[], Span]]] = deque()
    spans: list[Span] = []
    first, all_queued = 0, False
    while queued or not all_queued:
        # With four queued, the device does not run dry when a driver call holds the host up.
        if not all_queued and len(queued) < 4:
            all_queued = whole.points - first <= points
            part = PointRange(first, whole.points - first, whole.extra) if all_queued else PointRange(first, points)
            job.set_range(part)
            queued.append((part, job.submit(1)))
            first += part.points
            continue
        part, wait = queued.popleft()
        if clock and spans and len(queued) > 2:
            clock.sleep((spans[-1].end_ns - clock.now_ns()) / NS + min(spans[-1].seconds, _LAUNCH_S))
        spans.append(wait())
        points = _paced(part.points, spans[-1].seconds)
        tell((part.first + part.points) / max(whole.points, 1))
    return spans


def _paced(points: int, seconds: float) -> int:
    """The points for the next launch. They are even, as those of all but the last must be."""
    wanted = points * min(_LAUNCH_S / max(seconds, 1e-9), _GROWTH)
    return min(max(2 * int(wanted / 2), 2), _MOST_POINTS)


def _progress(clock: Clock, tell: Callable[[str, float], None]) -> Callable[[float], None]:
    """Passes on the share done ever less often, so that an estimate of hours does not fill a log."""
    began_ns = told_ns = clock.now_ns()

    def tell_share(share: float) -> None:
        nonlocal told_ns
        if share < 1 and (now_ns := clock.now_ns()) - told_ns > max(_TELL_S * NS, (told_ns - began_ns) / 10):
            told_ns = now_ns
            tell(f"Pi, {int(100 * share)}%", (now_ns - began_ns) / NS * (1 / share - 1))

    return tell_share
