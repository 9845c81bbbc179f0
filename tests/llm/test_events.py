"""Server-sent events, as the HTML standard describes their lines."""

import asyncio

import pytest

from powerbench.llm.events import server_events

STREAM = ': ping\n\ndata: {"a": "é"}\n\nevent: error\ndata:one\ndata: two\nid: 3\n\ndata: cut'


def events_of(content, size):
    async def blocks():
        for start in range(0, len(content), size):
            yield content[start : start + size]

    async def read():
        return [event async for event in server_events(blocks()) if event.data]

    return asyncio.run(read())


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_events_are_the_same_however_their_bytes_arrive(ending, size):
    assert events_of(STREAM.replace("\n", ending).encode(), size) == [("", '{"a": "é"}'), ("error", "one\ntwo")]


def test_an_event_that_never_ends_is_refused():
    with pytest.raises(ValueError, match="4 MiB"):
        events_of(b"data: " + b"x" * (5 << 20), 1 << 20)
