"""Runs the step and its replays as timed jobs: on the host, or on a CUDA device."""

import gc
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from powerbench.campaign.rig import SensedDevice
from powerbench.campaign.turns import BatchedJob
from powerbench.profiler.capture import Group
from powerbench.profiler.replay import Replay, steps_of
from powerbench.profiler.state import Step
from powerbench.usercode.graphs import captured
from powerbench.usercode.jobs import OpJob
from powerbench.usercode.sites import Site

_TIMED_S, _MOST_TIMED = 1e-3, 64
"""A group is timed in bursts that are too short for the power controller to lower the clock."""
_PAUSE_CYCLES = 2_000_000


class Player:
    """The host, which runs replays as plain calls, with no pauses."""

    pauses, cache_bytes = False, math.inf

    def __init__(self, rig: SensedDevice, site: Site, device: Any) -> None:
        self.rig, self.site, self.device = rig, site, device

    def free_bytes(self) -> float:
        return free_host_bytes()

    def release(self) -> None:
        """Gives back the memory of replays that are no longer held."""

    def step_job(self, step: Step, calls: int | None, call_s: float, batch_s: float) -> BatchedJob:
        """A batch is `calls` calls, or else as many as fill `batch_s`."""
        job, calls = self._job(step), calls or math.ceil(batch_s / call_s)
        job.batch = calls, calls * call_s
        return job

    def time_s(self, replay: Replay) -> float:
        """Of one call."""
        job = self._job(partial(_call_all, replay.calls))
        return _timed_s(job, _repeats(job, len(replay.calls))) / len(replay.calls)

    def replay_job(self, replays: Sequence[Replay], paused: bool) -> BatchedJob:
        """An op is all of their calls in one step."""
        job = self._job(*(partial(_call_all, [call for _, call in step]) for step in steps_of(replays)))
        job.size_batch()
        return job

    def pause_job(self) -> BatchedJob | None:
        """Pauses alone, for a player that makes them."""
        return None

    def _job(self, *turns: Callable[[], object]) -> OpJob:
        job = OpJob(turns, self.site)
        job.stream = next(iter(self.site.streams), None)
        return job


class CudaPlayer(Player):
    """Replays in CUDA graphs, so that the GPU never waits for Python.

    In a paused replay, each call is followed by a pause of its own length. Without it, the hungriest operators would
    reach the power limit and run at a lower clock than they do in the step.
    """

    pauses = True

    def __init__(self, rig: SensedDevice, site: Site, device: Any) -> None:
        super().__init__(rig, site, device)
        self._on_device = [torch.empty(1, device=device)]
        self._cycles_per_s = 0.0
        self.cache_bytes = site.context.cache_bytes if site.context else math.inf

    def free_bytes(self) -> float:
        return float(torch.cuda.mem_get_info(self.device)[0])

    def release(self) -> None:
        self.site.wait(None)
        gc.collect()
        torch.cuda.empty_cache()

    def time_s(self, replay: Replay) -> float:
        job = self._job(partial(_call_all, replay.calls))
        repeats = _repeats(job, len(replay.calls))
        if not replay.group.is_eager:
            try:
                graph, _ = captured(job.calls, repeats, self._on_device, self.device.index)
            except torch.OutOfMemoryError:
                raise
            except Exception:
                # It waits for its own result, as `item` and `nonzero` do. If the device is lost, this raises.
                job.wait()
                replay.group.is_eager = True
            else:
                return _timed_s(self._job(graph), 2) / repeats / len(replay.calls)
        return _timed_s(job, repeats) / len(replay.calls)

    def replay_job(self, replays: Sequence[Replay], paused: bool) -> BatchedJob:
        if replays[0].group.is_eager:
            return super().replay_job(replays, False)

        def after(group: Group) -> list[Callable[[], object]]:
            return [self._pause(group.time_s or 0.0)] if paused else []

        steps = ([each for group, call in step for each in (call, *after(group))] for step in steps_of(replays))
        job = self._job(*(partial(_call_all, calls) for calls in steps))
        job.batch = 1, job.submit(1)().seconds
        job.capture(self._on_device)
        return job

    def pause_job(self) -> BatchedJob:
        job = self._job(self._pause(_TIMED_S))
        job.size_batch()
        return job

    def _pause(self, seconds: float) -> Callable[[], object]:
        """One thread spins. Its length need not be exact: results take it from the replay's own time."""
        if not self._cycles_per_s:
            self._cycles_per_s = _PAUSE_CYCLES / _timed_s(self._job(partial(torch.cuda._sleep, _PAUSE_CYCLES)), 1)
        return partial(torch.cuda._sleep, round(seconds * self._cycles_per_s))


def free_host_bytes() -> float:
    """Without limit, where the system does not tell."""
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text(encoding="ascii")):
            return 1024.0 * int(found[1])
    return math.inf


def _call_all(calls: Sequence[Callable[[], object]]) -> None:
    for call in calls:
        call()


def _repeats(job: OpJob, calls: int) -> int:
    """How many of its ops make a burst. The first op loads kernels, and is not counted."""
    job.submit(1)()
    return max(min(int(_TIMED_S / max(job.submit(1)().seconds, 1e-9)), _MOST_TIMED // calls), 1)


def _timed_s(job: OpJob, ops: int) -> float:
    """Of one op. The first burst keeps the device busy while the others are queued, and noise only adds."""
    waits = [job.submit(ops) for _ in range(4)]
    return max(min([wait().seconds for wait in waits][1:]) / ops, 1e-9)
