"""Runs `llm` against the stand-in server in simulated time, so that no result depends on the machine's speed."""

import asyncio
import json
import selectors
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from powerbench.campaign.rig import SensedDevice, sim_rig
from powerbench.core.secret import API_KEY
from powerbench.llm import client, devices, preparing
from powerbench.llm.cell import LlmOptions
from powerbench.results.loading import load_run
from powerbench.results.records import RunResult
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import SimSpec
from tests.standins.llm_server import Server, pieces


class SimulatedLoop(asyncio.SelectorEventLoop):
    """An event loop on a simulated clock, which jumps to the next timer in place of waiting for it."""

    def __init__(self, clock):
        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "the loop would wait for ever"
                clock.sleep(timeout and timeout + 1e-9)
                return []

        super().__init__(Selector())
        self.time = lambda: clock.now_ns() / 1e9


class Connection:
    """Takes the place of aiohttp's session, and hands each request straight to a stand-in server."""

    def __init__(self, server):
        self._server = server

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    close = __aexit__

    def get(self, url, **_):
        return nullcontext(self._response(url, b""))

    @asynccontextmanager
    async def post(self, url, **options):
        response = self._response(url, json.dumps(options["json"]).encode())
        async with aclosing(response.content.iter_any()):
            yield response

    def _response(self, url, body):
        status, content = self._server.respond(urlsplit(url).path, API_KEY.headers().get("Authorization"), body)
        blocks = pieces(content)

        async def text(**_):
            return b"".join([block async for block in blocks]).decode()

        return SimpleNamespace(status=status, text=text, content=SimpleNamespace(iter_any=lambda: blocks))


@dataclass
class Simulated:
    result: RunResult
    server: Server
    gpus: list[SimGpu]
    path: Path
    times_left: list[tuple[str, float]]
    """What the progress said before each trial, and the seconds that were truly left."""

    @property
    def levels(self):
        return [cell.columns() for cell in self.result.cells.values() if cell.experiment == "level"]


@pytest.fixture
def simulate(monkeypatch):
    """Returns a function that measures a stand-in server, which spreads its work over the first `busy` of `gpus`."""
    numbers = count()

    def measure(concurrency=(4,), rate=(), *, server=None, gpus=1, busy=1, named=False, prompts=None, **options):
        clock = SimClock()
        specs = [SimSpec(uuid=f"SIM-{index}", heating_w_per_c=0.0, limit_w=2000.0) for index in range(gpus)]
        cards = [SimGpu(spec, clock, memory_s=1e6) for spec in specs]
        for card in cards:
            card.hold_contexts(1)
        targets = [SensedDevice(rig.device, "HTTP", clock, rig.sensor) for rig in map(sim_rig, cards)]

        def spend(seconds, joules):
            for card in cards[:busy]:
                card.work(seconds, joules / seconds / busy)

        standin = Server(spend, **server or {})

        monkeypatch.setattr(client, "new_connection", lambda: Connection(standin))
        monkeypatch.setattr(asyncio.events, "new_event_loop", lambda: SimulatedLoop(clock))
        monkeypatch.setattr(devices, "HostClock", lambda: clock)
        chosen = devices.open_devices if options.pop("chooses_devices", False) else lambda *_: targets
        monkeypatch.setattr(preparing, "open_devices", chosen)
        duration_s = options.pop("duration_s", 1.0)
        options = LlmOptions(**{"url": "http://127.0.0.1/v1", "output_tokens": 32, "rounds": 3} | options)
        path = Path(f"run-{next(numbers)}")
        prepared = preparing.prepare(options, concurrency, rate, duration_s, prompts, ["sim"] if named else [], path)
        told = []
        prepared.carry_out(prepared.directory(), lambda *progress: told.append((clock.now_ns(), progress[-1])))
        times_left = [(text, (clock.now_ns() - told_ns) / 1e9) for told_ns, text in told]
        return Simulated(load_run(path).result, standin, cards, path, times_left)

    return measure
