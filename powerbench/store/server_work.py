"""Turns the scrapes of a server's counters into windows that count work, and says what they do not cover.

Each window lies between two scrapes in a row, and counts what the counters rose by. Where a scrape failed or a counter
fell there is no window, so that the energy of that time is left out together with its work.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.flags import Flag
from powerbench.core.formats import listing, printable, quantity
from powerbench.core.server_counters import KNOWN_SERVERS, RUNNING_GAUGES, MetricsSource, rounding_error
from powerbench.core.window_table import SERVING, Label, MeasuredWindows, ShareClaim, concatenated
from powerbench.store.measured import LogFolder
from powerbench.store.scrape_log import SCRAPES, Scrape, StoredScrapes, read_scrapes
from powerbench.store.stored_run import StoredRun

LATEST_ANSWER_S = 2.0
"""A scrape stands for the start or the end of a run if it was sent no earlier, and answered within this time."""
_LONGEST_INTERVAL_NS = 15 * NS
"""Scrapes that are further apart than their period and timeout allow may hide a restart of the server."""
_MOST_EDGE_ERROR = 0.05
"""Windows are flagged if more than this share of their work may lie on the wrong side of their outer ends."""
_MOST_FALLS = 0.01
"""A series that falls again and again, and in over this share of the intervals, is no counter of one server."""
_MODEL_LABELS = ("model_name", "model")


class _TimedScrape(NamedTuple):
    """A scrape, with the time for which it stands."""

    t_ns: int
    scrape: Scrape


class _Interval(NamedTuple):
    """The time between two scrapes in a row."""

    start: _TimedScrape
    end: _TimedScrape

    def rise(self, number: int) -> float:
        """Return what a series rose by. One that is absent stands at zero, as servers leave out what has not begun."""
        return self.end.scrape.values.get(number, 0.0) - self.start.scrape.values.get(number, 0.0)

    @property
    def is_answered(self) -> bool:
        """Whether both scrapes were answered, close enough in time to show any restart of the server between them."""
        has_failed = self.start.scrape.failure is not None or self.end.scrape.failure is not None
        return not has_failed and self.end.t_ns - self.start.t_ns <= _LONGEST_INTERVAL_NS

    @property
    def duration_ns(self) -> int:
        """The interval's length."""
        return self.end.t_ns - self.start.t_ns


@dataclass
class _CountedTime:
    """The intervals in which a server's work was counted, and why any other time was not."""

    intervals: list[_Interval] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)


def with_server_work(windows: MeasuredWindows, parts: Sequence[tuple[StoredRun, LogFolder]]) -> MeasuredWindows:
    """Return a recording's windows, after those that count its server's work if it was given --metrics."""
    if not any(part.manifest.metrics for part, _ in parts):
        return windows
    return concatenated([*(_server_windows(part, folder) for part, folder in parts), windows])


def _server_windows(part: StoredRun, folder: LogFolder) -> MeasuredWindows:
    """Return the windows that count a server's work in one part of a run, on the run's clock."""
    source = part.manifest.metrics
    if source is None:
        return MeasuredWindows(notes=("A part of the job had no --metrics.",), run_flags=(Flag.WORK_UNSEEN,))
    stored = read_scrapes(part.path)
    units = _series_by_unit(source, stored)
    numbers = sorted(set().union(*units.values()))
    counted = _counted_time(_with_omissions_failed(stored.scrapes, numbers), part.counted_spans, numbers)
    intervals = counted.intervals if units else []
    has_gaps = bool(counted.causes) or not intervals
    edge_error = _edge_error(intervals, stored, units) if intervals else 0.0
    flags = (Flag.ROUGH_COUNT,) if edge_error > _MOST_EDGE_ERROR else ()
    rows = np.arange(len(intervals))
    label = Label((SERVING,), tuple(folder.cards.values()), ShareClaim.ONLY_WATCHES, flags)
    return MeasuredWindows(
        labels=[label] if intervals else [],
        label=np.zeros_like(rows),
        parent=np.full_like(rows, -1),
        start_ns=np.array([interval.start.t_ns for interval in intervals], np.int64) + folder.shift_ns,
        end_ns=np.array([interval.end.t_ns for interval in intervals], np.int64) + folder.shift_ns,
        counts={
            unit: (rows, np.array([sum(map(interval.rise, numbers)) for interval in intervals]))
            for unit, numbers in units.items()
            if intervals
        },
        damage=(f"some scrapes are lost from {SCRAPES}.",) if stored.is_damaged else (),
        notes=tuple(map(printable, _notes(source, stored, units, counted, part.counted_spans))),
        run_flags=(Flag.WORK_UNSEEN, *flags) if has_gaps else flags,
        server_count_error=edge_error,
    )


def _series_by_unit(source: MetricsSource, stored: StoredScrapes) -> dict[str, set[int]]:
    """Return the numbers of the series that count each unit. A unit that the server has no series for is left out."""
    units: dict[str, set[int]] = {}
    for counter in source.counters:
        if numbers := {number for number, series in stored.series.items() if counter.selector.selects(series)}:
            units.setdefault(counter.unit, set()).update(numbers)
    return units


def _with_omissions_failed(scrapes: Sequence[Scrape], numbers: Sequence[int]) -> list[Scrape]:
    """Return the scrapes, with those that left out one of these series for a while turned into failed ones.

    Such a series comes back no lower than it was, from a server that answered throughout. If it were taken to have
    begun at zero, as after a restart, all its past would count again.
    """
    checked = list(scrapes)
    last_seen: dict[int, int] = {}
    for index, scrape in enumerate(scrapes):
        if scrape.failure is not None:
            last_seen.clear()
        for number in scrape.values.keys() & numbers:
            earlier = last_seen.get(number, index)
            if 0 < scrapes[earlier].values[number] <= scrape.values[number]:
                for lacking in range(earlier + 1, index):
                    sent_ns, answered_ns = scrapes[lacking].sent_ns, scrapes[lacking].answered_ns
                    checked[lacking] = Scrape(sent_ns, answered_ns, failure="its answer left out a counter")
            last_seen[number] = index
    return checked


def _counted_time(scrapes: Sequence[Scrape], spans_ns: Sequence[tuple[int, int]], numbers: list[int]) -> _CountedTime:
    """Divide some spans of time into the intervals in which the series with these numbers can be counted."""
    counted = _CountedTime()
    fall_count = 0
    for start_ns, end_ns in spans_ns:
        timed = _scrapes_in(scrapes, start_ns, end_ns)
        counted.causes += [scrape.failure for _, scrape in timed if scrape.failure is not None]
        if not timed or timed[0].t_ns > start_ns:
            counted.causes.append("no answer came in time for its start")
        if timed and timed[-1].t_ns < end_ns:
            counted.causes.append("no answer came in time for its end")
        for interval in map(_Interval._make, pairwise(timed)):
            if not interval.is_answered:
                if interval.duration_ns > _LONGEST_INTERVAL_NS:
                    counted.causes.append("the scrapes paused")
            elif any(interval.rise(number) < 0 for number in numbers):
                fall_count += 1
                counted.causes.append("a counter fell, as it does when its server restarts")
            else:
                counted.intervals.append(interval)
    if fall_count > max(1, _MOST_FALLS * (fall_count + len(counted.intervals))):
        cause = f"a counter fell {fall_count:,} times, as a gauge does, or one address for several servers"
        return _CountedTime(causes=[cause])
    return counted


def _scrapes_in(scrapes: Sequence[Scrape], start_ns: int, end_ns: int) -> list[_TimedScrape]:
    """Return the scrapes of a span. Each stands for the time of its answer, but for those that stand for the ends."""
    first, last = (bisect_left(scrapes, t_ns, key=lambda scrape: scrape.sent_ns) for t_ns in (start_ns, end_ns))
    latest_ns = LATEST_ANSWER_S * NS
    timed = [_TimedScrape(scrape.answered_ns, scrape) for scrape in scrapes[first:last]]
    if timed and timed[0].t_ns - start_ns <= latest_ns:
        timed[0] = timed[0]._replace(t_ns=start_ns)
    timed = [scrape for scrape in timed if scrape.t_ns < end_ns]
    if last < len(scrapes) and scrapes[last].answered_ns - end_ns <= latest_ns:
        timed.append(_TimedScrape(end_ns, scrapes[last]))
    return timed


def _edge_error(intervals: Sequence[_Interval], stored: StoredScrapes, units: dict[str, set[int]]) -> float:
    """Return the share of the counted work that may lie on the wrong side of the ends of the counted time.

    A scrape was read at some time before its answer came. And some servers count a request only when it ends, so those
    in progress at a start count whole, and those at an end not at all. A counter may also be rounded.
    """
    edges = [intervals[0].start, intervals[-1].end]
    for earlier, later in pairwise(intervals):
        if earlier.end is not later.start:
            edges += [earlier.end, later.start]
    blurred_ns = sum(scrape.answered_ns - min(scrape.sent_ns, t_ns) for t_ns, scrape in edges)
    gauges = [number for number, series in stored.series.items() if series.name in RUNNING_GAUGES]
    running = sum(scrape.values.get(number, 0.0) for _, scrape in edges for number in gauges)
    ended = _requests_ended(intervals, stored, units)
    rounding = max(_rounding_error(edges, intervals, stored, numbers) for numbers in units.values())
    return blurred_ns / sum(interval.duration_ns for interval in intervals) + running / max(ended, 1) + rounding


def _rounding_error(
    edges: Sequence[_TimedScrape], intervals: Sequence[_Interval], stored: StoredScrapes, numbers: set[int]
) -> float:
    """Return the share by which the server's rounding of these series at the edges may have changed their rise."""
    error = sum(
        rounding_error(stored.series[number].name, scrape.values.get(number, 0.0))
        for number in numbers
        for _, scrape in edges
    )
    return error and error / max(sum(interval.rise(number) for interval in intervals for number in numbers), 1)


def _requests_ended(intervals: Sequence[_Interval], stored: StoredScrapes, units: dict[str, set[int]]) -> float:
    """Return the least number of requests that ended. Without a counter of them, each rise of the first unit is one."""
    names = {server.requests for server in KNOWN_SERVERS.values()}
    if counters := [number for number, series in stored.series.items() if series.name in names]:
        return sum(interval.rise(number) for interval in intervals for number in counters)
    first_unit = next(iter(units.values()))
    return sum(any(map(interval.rise, first_unit)) for interval in intervals)


def _notes(
    source: MetricsSource,
    stored: StoredScrapes,
    units: dict[str, set[int]],
    counted: _CountedTime,
    spans_ns: Sequence[tuple[int, int]],
) -> Iterator[str]:
    """Yield a sentence for each way in which the counts fall short of one model's work in the whole run."""
    causes = listing(dict.fromkeys(counted.causes), most=3, between="; ", longest=200)
    if not counted.intervals:
        yield f"No work was counted at {source.url}: {causes}."
        return
    if not units and not source.named:
        yield f"No work was counted: {source.url} had no counter of {listing(KNOWN_SERVERS)}. Name one with --counter."
    for counter in source.named:
        if not any(map(counter.selector.selects, stored.series.values())):
            labels = " with those labels" if counter.selector.labels else ""
            yield f"{source.url} had no {counter.selector.name}{labels}, which was to count {counter.unit}."
    if units and counted.causes:
        uncounted_ns = sum(end - start for start, end in spans_ns) - sum(part.duration_ns for part in counted.intervals)
        yield (
            f"For {quantity(uncounted_ns / NS, 's')} of the run the server's work was not counted: {causes}. "
            f"“{SERVING}” leaves out the energy of that time too, so go by its figures."
        )
    working = [number for numbers in units.values() for number in numbers]
    labels_of_working = [
        stored.series[number].labels for number in working if any(part.rise(number) for part in counted.intervals)
    ]
    models = sorted({labels[key] for labels in labels_of_working for key in _MODEL_LABELS if key in labels})
    if len(models) > 1:
        yield f"The counts add up the work of several models, whose energy cannot be told apart: {listing(models)}."
