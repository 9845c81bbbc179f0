"""Places marks on the clock of a run's logs."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import product

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.errors import LogError
from powerbench.core.run import Window
from powerbench.core.trace import Floats
from powerbench.importers.marks.reading import MarksFile
from powerbench.importers.readings.parts import LogPart
from powerbench.importers.times.stamps import DAY_S, EARLIEST_DATE_S, WRAP_S

_BEFORE_ANY_LOG_NS = [[-2 * NS], [-NS]]
"""The start and the end of a mark that no log covers."""
_FARTHEST_EDGE_S = 1e9
"""An edge is kept this near to its log, so that its nanoseconds fit in 64 bits."""
_USE_SECONDS = "Give marks in seconds from its first row."


def place_marks(marks: MarksFile, parts: Sequence[LogPart], zone: tzinfo | None) -> list[Window]:
    """Return the marks as windows, each in the part that covers the most of it. Refuse marks that all miss the logs."""
    covered_s = np.zeros(len(marks.names))
    edges_ns = np.tile(_BEFORE_ANY_LOG_NS, len(marks.names))
    for part in parts[:1] if marks.clock_kind == "elapsed" else parts:
        candidates = _edges_since_first_row(marks, part, zone)
        overlaps_s = [np.diff(edges_s.clip(0, part.length_s), axis=0)[0] for edges_s in candidates]
        best = int(np.argmax([overlap_s.sum() for overlap_s in overlaps_s]))
        is_better = overlaps_s[best] > covered_s
        covered_s[is_better] = overlaps_s[best][is_better]
        edges_us = np.round(candidates[best][:, is_better].clip(-_FARTHEST_EDGE_S, _FARTHEST_EDGE_S) * 1e6)
        edges_ns[:, is_better] = part.stored.start_ns + 1000 * edges_us
    if not covered_s.any():
        since = f" from {parts[0].stored.started}" if parts[0].stored.started else ""
        raise LogError(
            f"{marks.path}: no mark lies within the log, which lasts {parts[0].length_s:g} s{since}. "
            "Marks are times on the log's clock, or seconds from its first row."
        )
    return [
        Window(name, start_ns, max(end_ns, start_ns + 1))
        for name, start_ns, end_ns in zip(marks.names, *edges_ns.tolist(), strict=True)
    ]


def describe_overhangs(windows: Sequence[Window], parts: Sequence[LogPart]) -> Iterator[str]:
    """Yield words for each mark that starts before its log or ends after it, with times from the log's first row."""
    starts_ns = [part.stored.start_ns for part in parts]
    for window in windows:
        if window.end_ns < 0:
            yield f"{window.name}, which lies in no log"
            continue
        part = parts[max(bisect_right(starts_ns, window.end_ns) - 1, 0)]
        start_s, end_s = ((t_ns - part.stored.start_ns) / NS for t_ns in (window.start_ns, window.end_ns))
        if end_s > part.length_s:
            yield f"{window.name}, which ends at {end_s:,.10g} s, though the log ends at {part.length_s:,.10g} s"
        elif start_s < 0:
            yield f"{window.name}, which starts {-start_s:,.10g} s before the log does"


def _edges_since_first_row(marks: MarksFile, part: LogPart, zone: tzinfo | None) -> list[Floats]:
    """Return the marks' starts and ends in seconds from a part's first row, for each way to read the dates of both."""
    where = f"{marks.path}, line {marks.first_line}"
    kinds = {part.clock_kind, marks.clock_kind}
    if part.stored.timing == "rows":
        raise LogError(f"{part.stored.file} does not tell the time of its rows, so marks need --interval")
    if marks.clock_kind == "elapsed":
        return [marks.edges_s[0] - (part.origins_s[0] if part.clock_kind == "elapsed" and part.origins_s else 0.0)]
    if not part.origins_s or (len(kinds) > 1 and kinds & {"hour", "elapsed"}):
        raise LogError(f"{where}: {part.stored.file} has no steady clock of this kind. {_USE_SECONDS}")
    needs_zone = len(kinds) > 1 and "utc" in kinds
    if needs_zone and zone is None:
        raise LogError(
            f"{where}: only one of the marks and the log tells its time zone. Give the other's with --timezone, "
            "such as UTC, +01:00 or Europe/Paris."
        )
    candidates = []
    for origin_s, edges_s in product(part.origins_s, marks.edges_s):
        if needs_zone and part.clock_kind == "utc":
            origin_s += _utc_offset_s(origin_s, zone)
        elif needs_zone:
            edges_s = edges_s + _utc_offset_s(float(edges_s[0, 0]), zone)
        since_s = edges_s - origin_s
        wrap_s = WRAP_S.get(marks.clock_kind) or WRAP_S.get(part.clock_kind or "utc")
        only_one_has_a_year = (origin_s > EARLIEST_DATE_S) != (edges_s[0, 0] > EARLIEST_DATE_S)
        if wrap_s or only_one_has_a_year:
            # Each mark is put on the day, or in the hour, that brings it nearest to the log's middle.
            wrap_s = wrap_s or DAY_S
            if part.length_s >= wrap_s:
                raise LogError(f"{where}: that time comes twice in the log. {_USE_SECONDS}")
            since_s = since_s - wrap_s * np.round((since_s[0] - part.length_s / 2) / wrap_s)
        candidates.append(since_s)
    return candidates


def _utc_offset_s(utc_s: float, zone: tzinfo | None) -> float:
    """Return how far a zone's clocks are ahead of UTC at a given time."""
    offset = datetime.fromtimestamp(max(utc_s, 0.0), UTC).astimezone(zone).utcoffset()
    return offset.total_seconds() if offset else 0.0
