"""Runs the step and its replays as timed jobs: on the host, or on a CUDA device."""

import gc
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from powerbench.campaign.rig import SensedDevice
from powerbench.campaign.turns import BatchedJob
from powerbench.profiler.replay import Replay, steps_of
from powerbench.profiler.torch_internals import spin
from powerbench.profiler.user_step import UserStep
from powerbench.usercode.graphs import captured
from powerbench.usercode.host_memory import free_host_bytes
from powerbench.usercode.jobs import OpJob
from powerbench.usercode.sites import Site

_BURST_S = 1e-3
"""A group is timed in bursts that are too short for the power controller to lower the clock."""
_MOST_CALLS_IN_BURST = 64
_BURSTS = 4
_CALIBRATION_CYCLES = 2_000_000
"""A spin of so many cycles is timed once, to turn a pause's seconds into cycles."""


class Player:
    """Runs a step and its replays on the host, as plain calls with no pauses. Other devices' players extend it."""

    pauses = False
    """Whether it can put a pause after each replayed call."""
    cache_bytes = math.inf

    def __init__(self, rig: SensedDevice, site: Site, device: Any) -> None:
        self.rig = rig
        self.site = site
        self.device = device

    def free_bytes(self) -> float:
        """Return how much memory is free on the device that the replays run on."""
        return free_host_bytes()

    def release(self) -> None:
        """Give back the device's memory of replays that are no longer held."""

    def step_job(self, step: UserStep, calls: int | None, call_s: float, batch_s: float) -> BatchedJob:
        """Return a job that calls the user's step. A batch is `calls` calls, or else as many as fill `batch_s`."""
        job = self._job(step)
        calls = step.calls_in_batch = calls or math.ceil(batch_s / call_s)
        job.batch = calls, calls * call_s
        return job

    def time_call_s(self, replay: Replay) -> float:
        """Run a group's replay briefly, and return the seconds that one of its calls takes."""
        job = self._job(partial(_call_all, replay.calls))
        return _time_op_s(job, _ops_in_burst(job, len(replay.calls))) / len(replay.calls)

    def replay_job(self, replays: Sequence[Replay], paused: bool) -> BatchedJob:
        """Return a job whose op is all of these replays' calls in one step. If `paused`, a pause follows each call."""
        steps = [[call for _, call in step] for step in steps_of(replays)]
        job = self._job(*(partial(_call_all, calls) for calls in steps))
        job.size_batch()
        return job

    def pause_job(self) -> BatchedJob | None:
        """Return a job of nothing but pauses, to measure their power, or None if this player makes no pauses."""
        return None

    def _job(self, *ops: Callable[[], object]) -> OpJob:
        """Return a job that calls these ops in turn, timed on the device's first stream if it has one."""
        job = OpJob(ops, self.site)
        job.stream = next(iter(self.site.streams), None)
        return job


class CudaPlayer(Player):
    """Replays in CUDA graphs, so that the GPU never waits for Python.

    In a paused replay, each call is followed by a pause of its own length. Without it, the high-power operators would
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

    def time_call_s(self, replay: Replay) -> float:
        """Return the seconds of one of a group's calls in a CUDA graph. If no graph can hold it, mark it as eager."""
        job = self._job(partial(_call_all, replay.calls))
        repeats = _ops_in_burst(job, len(replay.calls))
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
                return _time_op_s(self._job(graph), ops=2) / repeats / len(replay.calls)
        return _time_op_s(job, repeats) / len(replay.calls)

    def replay_job(self, replays: Sequence[Replay], paused: bool) -> BatchedJob:
        """Return a job that makes these replays' calls of one step in a CUDA graph, or as plain calls if eager."""
        if replays[0].group.is_eager:
            return super().replay_job(replays, paused=False)
        steps = []
        for step in steps_of(replays):
            calls: list[Callable[[], object]] = []
            for group, call in step:
                calls.append(call)
                if paused:
                    calls.append(self._pause((group.time_s or 0.0) + group.restore_s))
            steps.append(calls)
        job = self._job(*(partial(_call_all, calls) for calls in steps))
        job.batch = 1, job.submit(1)().seconds
        job.capture(self._on_device)
        return job

    def pause_job(self) -> BatchedJob:
        job = self._job(self._pause(_BURST_S))
        job.size_batch()
        return job

    def _pause(self, seconds: float) -> Callable[[], object]:
        """Return a function that keeps one GPU thread spinning for about so many seconds.

        Its length need not be exact: results take it from the replay's own time.
        """
        if not self._cycles_per_s:
            calibration = self._job(partial(spin, _CALIBRATION_CYCLES))
            self._cycles_per_s = _CALIBRATION_CYCLES / _time_op_s(calibration, ops=1)
        return partial(spin, round(seconds * self._cycles_per_s))


def _call_all(calls: Sequence[Callable[[], object]]) -> None:
    """Call each function, in order."""
    for call in calls:
        call()


def _ops_in_burst(job: OpJob, calls_in_op: int) -> int:
    """Time one of a job's ops, and return how many make a burst. An untimed op before it loads the kernels."""
    job.submit(1)()
    op_s = max(job.submit(1)().seconds, 1e-9)
    return max(min(int(_BURST_S / op_s), _MOST_CALLS_IN_BURST // calls_in_op), 1)


def _time_op_s(job: OpJob, ops: int) -> float:
    """Run a few bursts of so many ops, and return the seconds of one op in the fastest, since noise only adds.

    The first burst is left out: it keeps the device busy while the others are queued.
    """
    waits = [job.submit(ops) for _ in range(_BURSTS)]
    bursts_s = [wait().seconds for wait in waits]
    return max(min(bursts_s[1:]) / ops, 1e-9)
