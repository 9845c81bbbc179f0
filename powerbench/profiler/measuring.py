"""Measures a step as it runs, and then the replays of its operators, into a stored run.

Every call of the step comes before the first replay. The plan gains its replays once their times are known.
"""

import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, cast

import torch
from msgspec.structs import replace

from powerbench.campaign.checker import Checker
from powerbench.campaign.footprint import SWITCH_S
from powerbench.campaign.monitor import Monitor
from powerbench.campaign.order import trial_order
from powerbench.campaign.plans import default_lengths_s
from powerbench.campaign.slots import PAUSE_S
from powerbench.campaign.trials import TrialTimer
from powerbench.core.clock import NS
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.plan import USUAL_SWING_S, Plan
from powerbench.core.run import FORMAT_VERSION, Manifest, Outcome
from powerbench.profiler.capture import Capture, Group
from powerbench.profiler.cell import ProfileCell
from powerbench.profiler.players import Job, Player
from powerbench.profiler.pools import Pool, in_parts, pooled
from powerbench.profiler.replay import Replay
from powerbench.profiler.state import Step
from powerbench.profiler.watching import watch
from powerbench.sim.spec import spec_from_environment
from powerbench.store.calibrations import model_for
from powerbench.store.writer import RunWriter
from powerbench.workloads.own.errors import failure_of

ROUNDS = 4
_STEP, _IDLE, _PAUSE = range(3)
_LEAST_SETTLE_S, _LEAST_COUNT_S = 0.1, 0.14
_TIMES_ONLY_S = 0.02
"""The count on a device with no sensor."""
_ROOM = 0.4
"""The share of the device's free memory that copies may take, and then again a part's replays."""


class Measuring:
    """One profile's trials."""

    def __init__(self, name: str, player: Player, path: Path, exits: ExitStack, tell: Callable[[str], None]) -> None:
        self._player, self._tell, self._clock = player, tell, player.rig.clock
        rig, model = player.rig, model_for(player.rig.device)
        settle_s, count_s = 0.0, _TIMES_ONLY_S
        if rig.sensor:
            settle_s, count_s = map(max, default_lengths_s(rig, model, short=True), (_LEAST_SETTLE_S, _LEAST_COUNT_S))
        cells = (ProfileCell(role="step", name="the step"), ProfileCell(role="idle", name="idle"))
        pause = (ProfileCell(role="pause", name="pauses alone"),) if player.pauses else ()
        seed = spec_from_environment().seed if rig.device.simulated else secrets.randbits(32)
        self._plan = Plan(name=name, seed=seed, rounds=ROUNDS, settle_s=settle_s, count_s=count_s, cells=cells + pause)
        manifest = Manifest(FORMAT_VERSION, "plan", (rig.device,), (model,), (), self._plan, rig.backend)
        self._writer = exits.enter_context(closing(RunWriter(path, manifest, rig.clock)))
        self._monitor = Monitor(rig, model, self._writer, 0.0)
        self._monitor.start(exits)
        self._checker = exits.enter_context(closing(Checker(self._writer, self._monitor, rig.clock, True)))
        self._busy_until_ns = 0

    def step(self, step: Step, calls: int | None, call_s: float) -> None:
        """A batch to settle, one for each round, and one more call, so that no count ends in idle time."""
        self._tell("Measuring the step")
        batch_s = max(USUAL_SWING_S, self._plan.count_s) if self._player.rig.sensor else self._plan.count_s
        job = self._player.step_job(step, calls, call_s, batch_s)
        waits = [job.submit(job.batch[0]) for _ in range(1 + ROUNDS)] + [job.submit(1)]
        spans = [wait() for wait in waits]
        for timer, span in zip(self._timers([_STEP]), spans[1:], strict=False):
            self._checker.add(timer.counted(spans[0], [span], job.batch[0]), Outcome)

    def operators(self, step: Step, model: object, earlier: Capture) -> None:
        """Calls the step once more, for copies of its operators' arguments, and replays those."""
        player, device = self._player, self._player.device
        self._tell("Copying the operators' inputs")
        watch(step, model, capture := Capture(earlier, _ROOM * player.free_bytes()))
        flags = () if capture.calls_on(device) == earlier.calls_on(device) else (Flag.STEP_VARIES,)
        groups = capture.groups_on(device)
        with step.generators_kept(device), torch.no_grad(), torch.autocast(device.type, enabled=False):
            self._tell(f"Timing {sum(each.count for each in groups):,} operators, of {len(groups):,} shapes")
            player.release()
            for group in groups:
                self._time(group)
            pools, first = pooled([each for each in groups if each.not_replayed is None]), len(self._plan.cells)
            self._plan = replace(self._plan, cells=(*self._plan.cells, *map(self._cell, pools)))
            left_out = tuple(each.stored() for each in groups if each.not_replayed is not None)
            self._revise(_STEP, shapes=left_out, step_calls=step.calls, flags=flags)
            player.release()
            parts = in_parts(pools, _ROOM * player.free_bytes()) or [[]]
            for number, part in enumerate(parts):
                self._tell(f"Replaying part {number + 1} of {len(parts)}" if len(parts) > 1 else "Replaying")
                self._replay({first + at: pools[at] for at in part}, with_idle=number == 0)
                player.release()

    def _time(self, group: Group) -> None:
        """A group that cannot be replayed is noted, and the others go on."""
        if group.not_replayed is not None:
            return
        try:
            group.time_s = self._player.time_s(Replay(group))
        except DeviceError:
            raise
        except Exception as error:
            # If the replay has broken the device's context, this raises.
            self._player.site.wait(None)
            group.not_replayed = f"its replay failed: {failure_of('', error).reason}"
            group.copies.clear()

    def _cell(self, pool: Pool) -> ProfileCell:
        return ProfileCell(
            role="replay",
            name=pool.name,
            shapes=tuple(each.stored() for each in pool.groups),
            paused=self._player.pauses and not pool.is_eager,
            paced_by_host=pool.is_eager,
        )

    def _replay(self, pools: dict[int, Pool], with_idle: bool) -> None:
        """The pools take turns in shuffled rounds."""
        try:
            replays = {at: list(map(Replay, pool.groups)) for at, pool in pools.items()}
            jobs: dict[int, Job | None] = {at: self._player.replay_job(each) for at, each in replays.items()}
        except torch.OutOfMemoryError as error:
            raise PowerbenchError("the device has no room to replay the operators. Use a smaller batch.") from error
        if with_idle:
            jobs |= {_IDLE: None} | ({_PAUSE: self._player.pause_job()} if self._player.pauses else {})
        for timer in self._timers(list(jobs)):
            if (job := jobs[timer.step.cell]) is None:
                self._checker.add(timer.rest(self._checker.store_due), Outcome)
                self._clock.sleep(timer.overrun_s)
            else:
                self._turn(timer, job)
            self._busy_until_ns = self._clock.now_ns()
        for at, each in replays.items():
            if any(replay.has_drifted() for replay in each):
                self._revise(at, flags=(Flag.REPLAY_DRIFTS,))

    def _turn(self, timer: TrialTimer, job: Job) -> None:
        (ops, batch_s), settle_s = job.batch, timer.settle_s
        if self._player.rig.sensor and self._clock.now_ns() - self._busy_until_ns > PAUSE_S * NS:
            settle_s = max(settle_s, SWITCH_S)
        before, counted, after = (
            max(round(seconds / batch_s), 1) if seconds else 0 for seconds in (settle_s, timer.count_s, timer.overrun_s)
        )
        waits = [job.submit(ops) for _ in range(before + counted + after)]
        self._checker.store_due()
        spans = [wait() for wait in waits]
        self._checker.add(timer.counted(spans[0], spans[before : before + counted], ops * counted), Outcome)

    def _timers(self, cells: Sequence[int]) -> list[TrialTimer]:
        plan, overrun_s = self._plan, self._monitor.period_s
        steps = (each for each in trial_order(plan) if each.cell in cells)
        return [TrialTimer(x, self._clock, plan.settle_s, plan.count_s, overrun_s, lambda *_: True) for x in steps]

    def _revise(self, at: int, **changes: Any) -> None:
        cells = list(cast(Sequence[ProfileCell], self._plan.cells))
        cells[at] = replace(cells[at], **changes)
        self._plan = replace(self._plan, cells=tuple(cells))
        self._writer.revise(plan=self._plan)
