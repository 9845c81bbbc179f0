"""Measures a step as it runs, and then the replays of its operators, into a stored run.

Every call of the step comes before the first replay. The plan gains its replays once their times are known.
"""

import math
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any, cast

import torch
from msgspec.structs import replace

from powerbench.campaign.lengths import USUAL_CAP_PERIOD_S, Lengths, default_lengths
from powerbench.campaign.order import PlannedTrial, trial_order
from powerbench.campaign.session import Session
from powerbench.campaign.trials import TrialTimer
from powerbench.campaign.turns import BatchedJob, Batches, Turn, Turns
from powerbench.core.clock import NS
from powerbench.core.counts import Counts
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.plan import Plan
from powerbench.core.run import FORMAT_VERSION, Manifest
from powerbench.profiler.capture import Capture, Group, total_s
from powerbench.profiler.cell import ProfileCell
from powerbench.profiler.players import Player, free_host_bytes
from powerbench.profiler.pools import Pool, in_parts, pooled
from powerbench.profiler.replay import Replay
from powerbench.profiler.stand_ins import stand_ins
from powerbench.profiler.state import Step
from powerbench.profiler.watching import watch
from powerbench.store.calibrations import model_for
from powerbench.usercode.devices import order_seed
from powerbench.usercode.errors import failure_of
from powerbench.usercode.jobs import HOST_BOUND

ROUNDS = 4
_STEP, _PAUSE = 0, 1
_SHORTEST = Lengths(0.1, 0.14)
"""Replays differ far more in power than the variants of `bench` do, so their trials are a little longer."""
_WITHOUT_SENSOR = Lengths(0.0, 0.02)
_STEP_BATCHES = Batches(warm_up=1, measured=2, trailing=1)
"""A turn of the step. Its trailing batch is one call, so that no measurement ends in idle time."""
_NEAR_LIMIT = 0.85
"""A replay that draws over this share of the power limit gets pauses. One short turn is only a rough measure."""
_FULL_CLOCK = 0.98
"""So does one whose clock fell below this share: its turn was in a trough of the power's oscillation at the limit."""
_ROOM = 0.4
"""The share of free memory that copies may take, on the device and on the host, and then again a part's replays."""


class Measuring:
    """One profile's trials."""

    def __init__(
        self, name: str, counts: Counts, player: Player, path: Path, exits: ExitStack, tell: Callable[[str], None]
    ) -> None:
        self._player, self._tell = player, tell
        rig, model = player.rig, model_for(player.rig.device)
        self._lengths = _WITHOUT_SENSOR
        if rig.sensor:
            self._lengths = default_lengths(rig.device, model, short=True).at_least(_SHORTEST)
        settle_s, count_s = self._lengths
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
        self._session = exits.enter_context(Session(rig, manifest, path))
        self._turns = Turns(self._session)
        self._step_s, self._is_capped = 0.0, False
        self._cap_period_s = USUAL_CAP_PERIOD_S

    def step(self, step: Step, calls: int | None, call_s: float) -> None:
        """Measure the step as it really runs, and the idle states beside it. `call_s` is about one call's time."""
        self._tell("Measuring the step")
        job, pause = self._step_job(step, calls, call_s), self._player.pause_job()
        may_find_period = calls is None
        for trial in sorted(self._trials(range(len(self._plan.cells))), key=lambda trial: trial.key):
            if trial.cell == _STEP:
                turn = self._step_turn(job)
                if self._is_capped and may_find_period:
                    # The number of calls is ours to choose, so the turn is taken again over whole periods.
                    may_find_period = False
                    self._cap_period_s = self._turns.cap_period_s(job) or USUAL_CAP_PERIOD_S
                    job = self._step_job(step, calls, self._step_s)
                    turn = self._step_turn(job)
                self._session.add(turn.trial(trial))
            elif pause is not None and trial.cell == _PAUSE:
                self._session.add(self._turns.take(pause, self._lengths).trial(trial))
            else:
                self._rest(trial)

    def _step_job(self, step: Step, calls: int | None, call_s: float) -> BatchedJob:
        """Return the step as a job whose measured batches last a whole period of the power cap, which it may reach."""
        lengths = self._lengths.at_cap(self._cap_period_s) if self._player.rig.sensor else self._lengths
        return self._player.step_job(step, calls, call_s, lengths.count_s / _STEP_BATCHES.measured)

    def _step_turn(self, job: BatchedJob) -> Turn:
        """Give the step a turn, and take note of its time and of whether it reached the power limit."""
        turn = self._turns.run(job, _STEP_BATCHES, trailing_ops=1)
        self._step_s = (turn.measured[-1].end_ns - turn.measured[0].start_ns) / NS / turn.ops
        if self._player.pauses and self._player.rig.sensor:
            self._is_capped = turn.reached_cap(self._session.monitor.estimator())
        return turn

    def _rest(self, trial: PlannedTrial) -> None:
        """Measure the idle device, and leave it idle for as long as the sensor would blur what follows into that."""
        session = self._session
        self._turns.finish()
        timer = TrialTimer(trial, session.clock, self._lengths, session.monitor.period_s)
        session.add(timer.rest(session.checker.store_due))
        session.clock.sleep(timer.trailing_s)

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
                jobs[at] = player.replay_job(each, cells[at].paused) if each else cast(BatchedJob, player.pause_job())
        for trial in self._trials(jobs):
            self._session.add(self._turns.take(jobs[trial.cell], self._lengths).trial(trial))
        self._turns.finish()
        for at, each in replays.items():
            if any(replay.has_drifted() for replay in each):
                self._revise(at, flags=(Flag.REPLAY_DRIFTS,))

    def _needing_no_pauses(self, replays: dict[int, list[Replay]]) -> dict[int, BatchedJob]:
        """Return the jobs of the replays that stay well under the power limit with no pauses, and mark their cells.

        Pauses halve a replay's signal, cool the chip, and make bursts that alias against the sensor's samples.
        """
        limit_w, monitor = self._player.rig.device.power_limit_w, self._session.monitor
        if not limit_w or not replays:
            return {}
        jobs = {index: self._player.replay_job(of_cell, paused=False) for index, of_cell in replays.items()}
        lengths = Lengths(self._lengths.count_s / 2, self._lengths.count_s / 2)
        pause = cast(BatchedJob, self._player.pause_job())
        at_full_clock, *turns = (
            self._turns.run(job, self._turns.batches(job, lengths)) for job in (pause, *jobs.values())
        )
        self._turns.finish()
        monitor.catch_up(turns[-1].measured[-1].end_ns)
        estimator = monitor.estimator()
        least_mhz = _FULL_CLOCK * (at_full_clock.energy(estimator).sm_mhz or 0.0)
        energies = {index: turn.energy(estimator) for index, turn in zip(jobs, turns, strict=True)}
        safe = [
            index
            for index, energy in energies.items()
            if (energy.power_w or math.inf) < _NEAR_LIMIT * limit_w and (energy.sm_mhz or math.inf) >= least_mhz
        ]
        self._revise(*safe, paused=False)
        return {index: jobs[index] for index in safe}

    def _together(self, groups: Sequence[Group]) -> None:
        """Measure all the replays in a row at the power limit, over whole periods. The first turn settles for one."""
        job = self._player.replay_job(list(map(Replay, groups)), paused=False)
        count_s = self._lengths.at_cap(self._cap_period_s).count_s
        for trial in self._trials([len(self._plan.cells) - 1]):
            lengths = Lengths(self._lengths.settle_s if trial.round else count_s, count_s)
            self._session.add(self._turns.take(job, lengths).trial(trial))
        self._turns.finish()

    def _trials(self, cells: Container[int]) -> list[PlannedTrial]:
        """Return the trials of some cells, in their shuffled rounds."""
        return [trial for trial in trial_order(self._plan) if trial.cell in cells]

    def _revise(self, *changed: int, **changes: Any) -> None:
        cells = (replace(cell, **changes) if at in changed else cell for at, cell in enumerate(self._plan.cells))
        self._plan = replace(self._plan, cells=tuple(cells))
        self._session.revise(self._plan)
