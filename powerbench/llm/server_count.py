"""Reads a server's own count of the tokens that it has generated, which shows whether it served anyone else."""

import asyncio
import math
from contextlib import suppress
from typing import NamedTuple

from powerbench.core.server_counters import KNOWN_SERVERS, RUNNING_GAUGES, parse_samples, rounding_error
from powerbench.llm.client import UnreachableError, get

_REST_S, _MOST_RESTS = 0.1, 20
"""A server is at rest once its count of tokens stands still for so long. It gets so many tries."""


class ServerCount(NamedTuple):
    """Holds one reading of a server's /metrics: how many tokens it has generated, and how exact that count is."""

    tokens: float
    rounding_error: float
    """The most by which the server's rounding may have changed `tokens`."""
    has_uncounted_requests: bool
    """Whether requests are in progress whose tokens the server will count only when they end."""


async def read_count(url: str) -> ServerCount | None:
    """Return the server's count of all the tokens that it has generated, or None if it publishes none."""
    names = [server.output_tokens for server in KNOWN_SERVERS.values()]
    with suppress(UnreachableError, ValueError):
        response = await get(f"{url.removesuffix('/v1')}/metrics")
        samples = parse_samples(response.text, [*names, *RUNNING_GAUGES])
        counts = [(series.name, value) for series, value in samples if series.name in names]
        if counts and math.isfinite(tokens := sum(value for _, value in counts)):
            return ServerCount(
                tokens=tokens,
                rounding_error=sum(rounding_error(name, value) for name, value in counts),
                has_uncounted_requests=any(value > 0 for series, value in samples if series.name in RUNNING_GAUGES),
            )
    return None


async def read_count_at_rest(url: str) -> ServerCount | None:
    """Return the server's count, once it has dropped the requests that the last trial cancelled."""
    count = await read_count(url)
    for _ in range(0 if count is None else _MOST_RESTS):
        await asyncio.sleep(_REST_S)
        earlier, count = count, await read_count(url)
        if count is None or (count == earlier and not count.has_uncounted_requests):
            break
    return count


def rise_between(before: ServerCount | None, after: ServerCount | None) -> dict[str, float | None]:
    """Return what a trial stores of the counts at its two ends. A count that fell was reset, and tells nothing."""
    if before is None or after is None or after.tokens < before.tokens:
        return {"server_tokens": None, "server_tokens_error": None}
    return {
        "server_tokens": after.tokens - before.tokens,
        "server_tokens_error": before.rounding_error + after.rounding_error,
    }
