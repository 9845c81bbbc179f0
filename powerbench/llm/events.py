"""Divides a stream of bytes into server-sent events.

aiohttp has no reader for them, and httpx, which has, installs a plugin that stops every session of pytest 6.
"""

from collections.abc import AsyncIterable, AsyncIterator
from typing import NamedTuple

_LONGEST_EVENT = 4 << 20


class ServerEvent(NamedTuple):
    """One event, whose name is empty unless the server gave it one."""

    name: str
    data: str


async def server_events(blocks: AsyncIterable[bytes]) -> AsyncIterator[ServerEvent]:
    """Yield each event as the blank line after it arrives. Raise ValueError for one that is too long."""
    unfinished = b""
    name, data, size = "", list[str](), 0
    async for block in blocks:
        *lines, unfinished = (unfinished + block).split(b"\n")
        for line in lines:
            field, _, value = line.decode(errors="replace").removesuffix("\r").partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
                size += len(line)
            elif field == "event":
                name = value.strip()
            elif not line.strip():
                yield ServerEvent(name, "\n".join(data))
                name, data, size = "", [], 0
        if size + len(unfinished) > _LONGEST_EVENT:
            raise ValueError("an event is over 4 MiB long")
