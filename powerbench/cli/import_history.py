"""Parses the options with which `powerbench import` reads a monitoring history."""

import re
import time
from datetime import datetime, tzinfo

from powerbench.core.errors import PowerbenchError
from powerbench.importers import ServerRange

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MOST_DAYS = 400


def server_range(url: str, start: str | None, end: str | None, zone: tzinfo | None) -> ServerRange:
    """Return the time from --start to --end on a server. It ends now at the latest."""
    if start is None:
        raise PowerbenchError("a server's history needs a start, such as --start now-7d")
    now_s = round(time.time(), 3)
    start_s = _parse_time_s(start, now_s, zone)
    end_s = min(_parse_time_s(end or "now", now_s, zone), now_s)
    if start_s >= end_s:
        raise PowerbenchError(f"the start, {start}, is not before both the end and now")
    if end_s - start_s > _MOST_DAYS * _SECONDS_PER_UNIT["d"]:
        raise PowerbenchError(f"the time from {start} is over {_MOST_DAYS} days, which is the limit")
    return ServerRange(url, start_s, end_s)


def parse_labels(text: str | None) -> tuple[str, ...]:
    """Return the names in a value of --by."""
    names = () if text is None else tuple(name.strip() for name in text.split(","))
    if not all(names):
        raise PowerbenchError(f"--by takes names of labels with commas between them, not {text!r}")
    return names


def parse_selection(text: str) -> tuple[str, str]:
    """Return the label and the value in a value of --select."""
    selection = re.fullmatch(r"([A-Za-z_]\w*)=([^~\"].*)", text, re.ASCII)
    if selection is None or not text.isprintable():
        raise PowerbenchError(f"--select takes a label and a plain value, such as Hostname=node1*, not {text!r}")
    return selection[1], selection[2]


def _parse_time_s(text: str, now_s: float, zone: tzinfo | None) -> float:
    """Return the seconds since 1970 of a time that is relative to now, a count of seconds, or in ISO 8601."""
    relative = re.fullmatch(r"now(?:-(\d{1,9})([smhdw]))?", text)
    if relative:
        return now_s - (int(relative[1]) * _SECONDS_PER_UNIT[relative[2]] if relative[1] else 0)
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return float(text)
    try:
        # Python would read a count of milliseconds as a date with no hyphens.
        moment = datetime.fromisoformat(text if re.match(r"[12]\d{3}-", text) else "")
    except ValueError:
        raise PowerbenchError(
            f"{text!r} is not a time such as now-7d, 2026-03-02T00:00Z or seconds since 1970"
        ) from None
    if moment.tzinfo is None and zone is None:
        raise PowerbenchError(f"{text} does not tell its time zone. Give --timezone, such as UTC or Europe/Paris.")
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
