"""Parses and checks what the user typed for `llm`."""

import re
from collections.abc import Sequence
from typing import cast, get_args
from urllib.parse import urlsplit

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.secret import API_KEY
from powerbench.core.urls import check_server_url
from powerbench.llm.cell import Api, Latency

MOST_STREAMS = 1024
"""No more requests than this are ever open at once."""
MOST_TOKENS = 1_000_000
_MOST_LEVELS = 32
_LOWEST_RATE, _HIGHEST_RATE = 0.01, 1000.0


def base_url(text: str) -> str:
    """Return the address under which a server has `models` and `completions`. A bare host gets `/v1`."""
    check_server_url(text, API_KEY, example="http://localhost:8000")
    url = urlsplit(text)
    if url.path.rstrip("/").endswith("completions"):
        raise PowerbenchError("give the server's base URL, such as http://localhost:8000/v1, and choose with --api")
    return url._replace(path=url.path.rstrip("/") or "/v1").geturl()


def api_named(text: str) -> Api:
    """Return the API that --api names."""
    if text not in get_args(Api):
        raise PowerbenchError(f"--api takes chat or completions, and not {_quoted(text)}")
    return cast(Api, text)


def concurrencies(text: str) -> list[int]:
    """Return the levels of --concurrency in rising order."""
    levels = _levels("--concurrency", text, 1, MOST_STREAMS)
    if not all(level.is_integer() for level in levels):
        raise PowerbenchError("--concurrency takes whole numbers, such as 1,8,64")
    return [int(level) for level in levels]


def rates(text: str) -> list[float]:
    """Return the levels of --rate in rising order."""
    return _levels("--rate", text, _LOWEST_RATE, _HIGHEST_RATE)


def slo_limits(entries: Sequence[str]) -> tuple[tuple[Latency, float], ...]:
    """Return the latencies that --slo names, each with its limit in seconds."""
    limits: dict[Latency, float] = {}
    for entry in (part.strip() for text in entries for part in text.split(",")):
        match = re.fullmatch(r"(\w+)=(\d{0,9}\.?\d{1,9}) ?(ms|s)", entry)
        if match is None or match[1] not in get_args(Latency) or not float(match[2]):
            raise PowerbenchError(
                f"--slo {_quoted(entry)} is not a limit such as ttft_p99=500ms. "
                f"It takes {', '.join(get_args(Latency))}, in ms or s."
            )
        if match[1] in limits:
            raise PowerbenchError(f"--slo has two limits for {match[1]}")
        limits[cast(Latency, match[1])] = float(match[2]) / (1000 if match[3] == "ms" else 1)
    return tuple(limits.items())


def require_within(option: str, value: float | None, least: float, most: float) -> None:
    """Raise PowerbenchError if an option was given, and lies outside its range or is not a number."""
    if value is not None and not least <= value <= most:
        raise PowerbenchError(f"{option} must be from {least:,.10g} to {most:,.10g}")


def _levels(option: str, text: str, least: float, most: float) -> list[float]:
    """Return the distinct numbers of a list with commas, in rising order."""
    try:
        levels = {float(part) for part in text.split(",")}
    except ValueError:
        raise PowerbenchError(f"{option} takes numbers with commas between them, and not {_quoted(text)}") from None
    for level in levels:
        require_within(option, level, least, most)
    if len(levels) > _MOST_LEVELS:
        raise PowerbenchError(f"{option} takes at most {_MOST_LEVELS} levels")
    return sorted(levels)


def _quoted(text: str) -> str:
    """Return a user's text as a message may show it."""
    return printable(shortened(repr(text)))
