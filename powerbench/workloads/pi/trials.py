"""Carries out one trial of Pi, whose op may last microseconds or hours.

A long estimate is split into launches that a display's watchdog allows, and that Ctrl-C can come between.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from powerbench.campaign.drive import time_phases
from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.trials import loaded_trial
from powerbench.core.clock import NS, Clock, Span
from powerbench.workloads.pi.cell import PointRange
from powerbench.workloads.pi.work import CHECKED_POINTS, Pi, PiJob

_LAUNCH_S = 0.05
"""An estimate that takes longer is split into launches of about this length."""
_LEAST_PROGRESS_GAP_S = 5.0
_MOST_GROWTH = 8
"""A launch has at most this many times the points of the one that it is sized from."""
_MOST_POINTS = 2**30
"""An item draws no more in one launch. The kernel takes the number as a 32-bit word."""
_SHORT_LAUNCH_POINTS = 2**14
_QUEUED_LAUNCHES = 4
"""With so many queued, the device does not run dry when a driver call holds the host up."""


def run_pi_trial(pipeline: Pipeline, planned: PlannedTrial, pi: Pi, job: PiJob) -> None:
    """Measure one trial of Pi: as ordinary ops if an estimate fits in one launch, and otherwise in split launches.

    The device must be free: each trial first times the op on the host's clock.
    """
    all_points = pi.cell.all_points
    clock = pipeline.rig.clock
    timer = pipeline.timer(planned)
    points = points_per_launch(job, all_points.points)
    if all_points.points > CHECKED_POINTS:
        # The estimate is too long for NumPy to count again, so the same job must get a short launch exactly right.
        short_range = PointRange(first=0, points=min(points, _SHORT_LAUNCH_POINTS))
        job.set_range(short_range)
        job.submit(1)()
        pi.short_launch = job.output(), short_range
    if points == all_points.points:
        job.set_range(all_points)
        pipeline.play(planned, pi, job, phased=True)
        return

    def load_for(seconds: float) -> list[Span]:
        """Keep the device busy for so long with launches that are not measured, and return when they ran."""
        job.set_range(PointRange(first=0, points=points))
        feed = pipeline.feed(job, (1, _LAUNCH_S))
        if seconds:
            feed.queue_seconds(seconds)
        feed.drain()
        return feed.spans

    pipeline.store()
    pi.check_short_launch()
    warm_up = load_for(timer.lengths.settle_s)
    sleeping_clock = None if pipeline.rig.is_small else clock
    measured: list[Span] = []
    estimates = 0
    began_ns = clock.now_ns()
    while not measured or _has_room_for_another(measured, estimates, timer.lengths.count_s):
        measured += run_estimate(job, all_points, points, _progress_reporter(clock, pipeline.tell), sleeping_clock)
        estimates += 1
    host_s = (clock.now_ns() - began_ns) / NS / estimates
    output = job.output()
    load_for(timer.trailing_s)
    trial = loaded_trial(planned, (warm_up or measured)[0], measured, estimates)
    pipeline.add(replace(trial, phases=time_phases(job, clock, host_s)), partial(pi.check, output), job)


def _has_room_for_another(launches: list[Span], estimates: int, wanted_s: float) -> bool:
    """Whether at least half of one more estimate fits in the measurement interval, after those that have run."""
    elapsed_s = (launches[-1].end_ns - launches[0].start_ns) / NS
    return elapsed_s * (1 + 0.5 / estimates) < wanted_s


def points_per_launch(job: PiJob, points_per_item: int) -> int:
    """Time ever longer launches, and return the points that an item draws in 50 ms, or all of its points if fewer."""
    long_enough_s = _LAUNCH_S / _MOST_GROWTH
    points = 2
    while points < points_per_item:
        job.set_range(PointRange(first=0, points=points))
        if job.submit(1)().seconds > long_enough_s:
            # A long one is timed twice, in case the first was held up.
            seconds = job.submit(1)().seconds
            if seconds > long_enough_s:
                return min(_next_launch_points(points, seconds), points_per_item)
        if points == _MOST_POINTS:
            return points
        points = min(points * _MOST_GROWTH, _MOST_POINTS)
    return points_per_item


def run_estimate(
    job: PiJob,
    all_points: PointRange,
    points: int,
    tell: Callable[[float], None] = lambda _: None,
    clock: Clock | None = None,
) -> list[Span]:
    """Run one whole estimate as a series of launches, and return when each of them ran.

    Launches start at `points` for each item, and then follow the device's pace. `tell` gets the share that is done.
    With a `clock`, the host sleeps through all but the last launches, where a driver would spin.
    """
    queued: deque[tuple[PointRange, Callable[[], Span]]] = deque()
    spans: list[Span] = []
    queued_points = 0
    all_queued = False
    while queued or not all_queued:
        if not all_queued and len(queued) < _QUEUED_LAUNCHES:
            points_left = all_points.points - queued_points
            all_queued = points_left <= points
            if all_queued:
                launch = PointRange(queued_points, points_left, all_points.extra)
            else:
                launch = PointRange(queued_points, points)
            job.set_range(launch)
            queued.append((launch, job.submit(1)))
            queued_points += launch.points
            continue
        launch, wait = queued.popleft()
        if clock and spans and len(queued) > 2:
            clock.sleep((spans[-1].end_ns - clock.now_ns()) / NS + min(spans[-1].seconds, _LAUNCH_S))
        spans.append(wait())
        points = _next_launch_points(launch.points, spans[-1].seconds)
        tell((launch.first + launch.points) / max(all_points.points, 1))
    return spans


def _next_launch_points(points: int, seconds: float) -> int:
    """Return the points for an item's next launch, given that `points` took `seconds`, so that it lasts about 50 ms.

    They are even, as those of all but the last launch must be.
    """
    wanted = points * min(_LAUNCH_S / max(seconds, 1e-9), _MOST_GROWTH)
    return min(max(2 * int(wanted / 2), 2), _MOST_POINTS)


def _progress_reporter(clock: Clock, tell: Callable[[str, str], None]) -> Callable[[float], None]:
    """Return a function that reports an estimate's progress ever less often, so that one of hours fills no log."""
    began_ns = clock.now_ns()
    told_ns = began_ns

    def tell_share(share: float) -> None:
        """Report the share that is done and the seconds that are left, unless the last report was too recent."""
        nonlocal told_ns
        if share >= 1:
            return
        now_ns = clock.now_ns()
        if now_ns - told_ns > max(_LEAST_PROGRESS_GAP_S * NS, (told_ns - began_ns) / 10):
            told_ns = now_ns
            left_s = (now_ns - began_ns) / NS * (1 / share - 1)
            tell(f"Pi, {int(100 * share)}%", f"{timedelta(seconds=round(left_s))} left of this estimate")

    return tell_share
