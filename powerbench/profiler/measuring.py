"""Measures a step as it runs, and then the replays of its operators, into a stored run.

Every call of the step comes before the first replay. The plan gains its replays once their times are known.
"""

import dataclasses
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, closing
from itertools import zip_longest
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
from powerbench.core.counts import Counts
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.plan import USUAL_SWING_S, Plan
from powerbench.core.run import FORMAT_VERSION, Manifest, Outcome
from powerbench.profiler.capture import Capture, Group, total_s
from powerbench.profiler.cell import ProfileCell
from powerbench.profiler.headroom import with_headroom
from powerbench.profiler.players import Job, Player, free_host_bytes
from powerbench.profiler.pools import Pool, in_parts, pooled
from powerbench.profiler.replay import Replay
from powerbench.profiler.stand_ins import stand_ins
from powerbench.profiler.state import Step
from powerbench.profiler.watching import watch
from powerbench.store.calibrations import model_for
from powerbench.store.writer import RunWriter
from powerbench.usercode.devices import order_seed
from powerbench.usercode.errors import failure_of
from powerbench.usercode.jobs import HOST_BOUND

ROUNDS = 4
_STEP, _PAUSE = 0, 1
_LEAST_SETTLE_S, _LEAST_COUNT_S = 0.1, 0.14
_TIMES_ONLY_S = 0.02
"""The count on a device with no sensor."""
_KEPT_S = 10.0
"""Of readings, which tell whether the step, or a replay, reaches the power limit."""
_ROOM = 0.4
"""The share of free memory that copies may take, on the device and on the host, and then again a part's replays."""


class Measuring:
    """One profile's trials."""

    def __init__(
        self, name: str, counts: Counts, player: Player, path: Path, exits: ExitStack, tell: Callable[[str], None]
    ) -> None:
        self._player, self._tell, self._clock = player, tell, player.rig.clock
        rig, model = player.rig, model_for(player.rig.device)
        settle_s, count_s = 0.0, _TIMES_ONLY_S
        if rig.sensor:
            settle_s, count_s = map(max, default_lengths_s(rig, model, short=True), (_LEAST_SETTLE_S, _LEAST_COUNT_S))
        pause = [ProfileCell(role="pause", name="pauses alone")] if player.pauses else []
        cells = (
            ProfileCell(role="step", name="the step", counts=counts),
            *pause,
            ProfileCell(role="idle", name="idle"),
        )
        seed = order_seed(rig.device)
        self._plan = Plan(name=name, seed=seed, rounds=ROUNDS, settle_s=settle_s, count_s=count_s, cells=cells)
        # Until the replays are known, one cell stands for them, so that a run that stops first is incomplete.
        stored = replace(self._plan, cells=(*cells, ProfileCell(role="replay", name="every operator")))
        manifest = Manifest(FORMAT_VERSION, "plan", (rig.device,), (model,), (), stored, rig.backend)
        self._writer = exits.enter_context(closing(RunWriter(path, manifest, rig.clock)))
        self._monitor = Monitor(rig, model, self._writer, _KEPT_S)
        self._monitor.start(exits)
        self._checker = exits.enter_context(closing(Checker(self._writer, self._monitor, rig.clock, True)))
        self._busy_until_ns, self._step_s, self._is_capped = 0, 0.0, False

    def step(self, step: Step, calls: int | None, call_s: float) -> None:
        """In each round: a batch to settle, two to count, and one more call, so that no count ends in idle time."""
        self._tell("Measuring the step")
        count_s = max(USUAL_SWING_S, self._plan.count_s) if self._player.rig.sensor else self._plan.count_s
        job, pause = self._player.step_job(step, calls, call_s, count_s / 2), self._player.pause_job()
        for timer in sorted(self._timers(range(len(self._plan.cells))), key=lambda each: each.step.key):
            if timer.step.cell == _STEP:
                waits = [job.submit(ops) for ops in (*[job.batch[0]] * 3, 1)]
                spans = [wait() for wait in waits]
                self._checker.add(trial := timer.counted(spans[0], spans[1:3], 2 * job.batch[0]), Outcome)
                self._step_s = (trial.end_ns - trial.start_ns) / NS / trial.ops
            elif pause is not None and timer.step.cell == _PAUSE:
                self._turn(timer, pause)
            else:
                self._checker.add(timer.rest(self._checker.store_due), Outcome)
                self._clock.sleep(timer.overrun_s)
        if self._player.pauses and self._player.rig.sensor:
            start_ns = max(trial.start_ns, trial.end_ns - round(_KEPT_S / 4 * NS))
            self._is_capped = Flag.POWER_CAPPED in self._monitor.estimator().energy(start_ns, trial.end_ns).flags

    def operators(self, step: Step, model: object, earlier: Capture) -> None:
        """Calls the step once more, for copies of its operators' arguments, and replays those."""
        player, device = self._player, self._player.device
        self._tell("Copying the operators' inputs")
        capture = Capture(earlier, _ROOM * player.free_bytes(), _ROOM * free_host_bytes(), player.cache_bytes)
        watch(step, model, capture)
        flags = () if capture.calls_on(device) == earlier.calls_on(device) else (Flag.STEP_VARIES,)
        groups = capture.groups_on(device)
        with step.generators_kept(device), torch.no_grad(), torch.autocast(device.type, enabled=False):
            self._tell(f"Timing {sum(each.count for each in groups):,} operators, of {len(groups):,} shapes")
            player.release()
            for group in groups:
                self._time(group)
            player.release()
            timed, room_bytes = [each for each in groups if each.not_replayed is None], _ROOM * player.free_bytes()
            parts = in_parts(pooled(timed), room_bytes)
            planned = [self._planned(number, pools) for number, pools in enumerate(parts, 1)]
            left_out = tuple(each.stored() for each in groups if each.not_replayed is not None)
            waits = not left_out and total_s(groups) < HOST_BOUND * self._step_s
            together = stand_ins([each for each in timed if not each.is_eager], room_bytes) if self._is_capped else []
            if together:
                cell = ProfileCell(role="together", name="every replay, with no pauses", part=len(parts))
                self._plan = replace(self._plan, cells=(*self._plan.cells, cell))
            self._revise(_STEP, shapes=left_out, step_calls=step.calls, flags=flags, paced_by_host=waits)
            try:
                for number, part in enumerate(planned, 1):
                    self._tell(f"Replaying part {number} of {len(parts)}" if len(parts) > 1 else "Replaying")
                    self._replay(part)
                    player.release()
                if together:
                    self._together(together)
                    player.release()
            except torch.OutOfMemoryError as error:
                raise PowerbenchError("the device has no room to replay the operators. Use a smaller batch.") from error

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

    def _planned(self, part: int, pools: Sequence[Pool]) -> dict[int, Pool | None]:
        """Adds a part's cells to the plan, and gives their pools by index. None stands for its pauses alone."""
        cells = [
            ProfileCell(
                role="replay",
                name=pool.name,
                shapes=tuple(each.stored() for each in pool.groups),
                paused=self._player.pauses and not pool.is_eager,
                part=part,
                paced_by_host=pool.is_eager,
            )
            for pool in pools
        ]
        if self._player.pauses:
            cells.append(ProfileCell(role="pause", name=f"pauses alone, in part {part}", part=part))
        first, self._plan = len(self._plan.cells), replace(self._plan, cells=(*self._plan.cells, *cells))
        return dict(zip_longest(range(first, first + len(cells)), pools))

    def _replay(self, part: dict[int, Pool | None]) -> None:
        """The pools take turns in shuffled rounds."""
        player, cells = self._player, cast(Sequence[ProfileCell], self._plan.cells)
        replays = {at: list(map(Replay, pool.groups)) if pool else [] for at, pool in part.items()}
        doubtful = [at for at, pool in part.items() if pool and cells[at].paused and not pool.is_hungry]
        jobs = self._needing_no_pauses({at: replays[at] for at in doubtful})
        for at, each in replays.items():
            if at not in jobs:
                jobs[at] = player.replay_job(each, cells[at].paused) if each else cast(Job, player.pause_job())
        for timer in self._timers(jobs):
            self._turn(timer, jobs[timer.step.cell])
        for at, each in replays.items():
            if any(replay.has_drifted() for replay in each):
                self._revise(at, flags=(Flag.REPLAY_DRIFTS,))

    def _needing_no_pauses(self, replays: dict[int, list[Replay]]) -> dict[int, Job]:
        """The jobs of those that stay under the power limit without pauses. Their cells then say so."""
        if not (limit_w := self._player.rig.device.power_limit_w):
            return {}
        jobs = {at: self._player.replay_job(each, paused=False) for at, each in replays.items()}
        safe = with_headroom(jobs, self._plan.count_s, self._monitor, limit_w)
        self._revise(*safe, paused=False)
        return {at: jobs[at] for at in safe}

    def _together(self, groups: Sequence[Group]) -> None:
        """Each count is a whole swing of the power controller, and so is the time that it first gets to settle."""
        job = self._player.replay_job(list(map(Replay, groups)), paused=False)
        count_s = max(USUAL_SWING_S, self._plan.count_s)
        for at, timer in enumerate(self._timers([len(self._plan.cells) - 1])):
            self._turn(dataclasses.replace(timer, settle_s=timer.settle_s if at else count_s, count_s=count_s), job)

    def _turn(self, timer: TrialTimer, job: Job) -> None:
        """It settles for longer unless it comes right after another."""
        (ops, batch_s), settle_s = job.batch, timer.settle_s
        if self._player.rig.sensor and self._clock.now_ns() - self._busy_until_ns > PAUSE_S * NS:
            settle_s = max(settle_s, SWITCH_S)
        before, counted, after = (
            max(round(seconds / batch_s), 1) if seconds else 0 for seconds in (settle_s, timer.count_s, timer.overrun_s)
        )
        waits = [job.submit(ops) for _ in range(before + counted + after)]
        self._checker.store_due()
        spans = [wait() for wait in waits]
        self._busy_until_ns = spans[-1].end_ns
        self._checker.add(timer.counted(spans[0], spans[before : before + counted], ops * counted), Outcome)

    def _timers(self, cells: Container[int]) -> list[TrialTimer]:
        plan, overrun_s = self._plan, self._monitor.period_s
        steps = (each for each in trial_order(plan) if each.cell in cells)
        return [TrialTimer(x, self._clock, plan.settle_s, plan.count_s, overrun_s, lambda *_: True) for x in steps]

    def _revise(self, *changed: int, **changes: Any) -> None:
        cells = (replace(cell, **changes) if at in changed else cell for at, cell in enumerate(self._plan.cells))
        self._plan = replace(self._plan, cells=tuple(cells))
        self._writer.revise(plan=self._plan)
