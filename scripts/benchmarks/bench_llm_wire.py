"""Relays clients to a chat server, and times each answer on the wire, as a reference for their latencies.

It uses none of powerbench, and bench_llm_agreement.py imports it. Each request must have a connection of its own.
"""

import asyncio
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_OUTPUT = re.compile(rb'"(content|reasoning|reasoning_content)": ?"[^"]')
_USAGE = re.compile(rb'"completion_tokens": ?(\d+)')


@dataclass
class WireAnswer:
    """One request as the relay saw it, in Unix time."""

    connected_ns: int = field(default_factory=time.time_ns)
    first_token_ns: int = 0
    ended_ns: int = 0
    tokens: int = 0

    def note(self, block: bytes) -> None:
        """Take in a block of the server's stream, which holds whole events."""
        if not self.first_token_ns and _OUTPUT.search(block):
            self.first_token_ns = time.time_ns()
        if usage := _USAGE.search(block):
            self.ended_ns, self.tokens = time.time_ns(), int(usage[1])

    @property
    def ttft_s(self) -> float:
        return (self.first_token_ns - self.connected_ns) / 1e9

    @property
    def tpot_s(self) -> float:
        return (self.ended_ns - self.first_token_ns) / 1e9 / (self.tokens - 1)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, note: Callable[[bytes], None]) -> None:
    """Pass on one direction of a connection, and close the other side when it ends."""
    with suppress(ConnectionError):
        while block := await source.read(1 << 16):
            note(block)
            sink.write(block)
    sink.close()


@contextmanager
def relay(url: str) -> Iterator[tuple[str, list[WireAnswer]]]:
    """Yield an address on loopback that leads to the server at `url`, and the growing list of its requests."""
    target = urlsplit(url)
    answers: list[WireAnswer] = []
    is_stopped = threading.Event()

    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        answers.append(answer := WireAnswer())
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        from_server, to_server = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(_copy(from_client, to_server, lambda _: None), _copy(from_server, to_client, answer.note))

    async def serve(listener: socket.socket) -> None:
        async with await asyncio.start_server(connect, sock=listener):
            await asyncio.to_thread(is_stopped.wait)

    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=asyncio.run, args=(serve(listener),))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", answers
    finally:
        is_stopped.set()
        thread.join()
