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
from powerbench.profiler.capture import CallGroup, Capture, total_s
from powerbench.profiler.cell import ProfileCell
from powerbench.profiler.demand import demand_of
from powerbench.profiler.players import Player
from powerbench.profiler.pools import Pool, pool_groups, split_into_parts
from powerbench.profiler.replay import GroupReplay, Replay
from powerbench.profiler.stand_ins import stand_ins
from powerbench.profiler.user_step import UserStep
from powerbench.profiler.watching import watch
from powerbench.store.calibrations import model_for
from powerbench.store.cost_tables import costs_for
from powerbench.usercode.devices import order_seed
from powerbench.usercode.errors import failure_of
from powerbench.usercode.host_memory import free_host_bytes
from powerbench.usercode.jobs import HOST_BOUND

ROUNDS = 4
_STEP_CELL = 0
_PAUSE_CELL = 1
"""The indices in the plan of the step and, where the player makes pauses, of the pauses beside it."""
_SHORTEST_LENGTHS = Lengths(settle_s=0.1, count_s=0.14)
"""Replays differ far more in power than the variants of `bench` do, so their trials are a little longer."""
_LENGTHS_WITHOUT_SENSOR = Lengths(settle_s=0.0, count_s=0.02)
_STEP_BATCHES = Batches(warm_up=1, measured=2, trailing=1)
"""A turn of the step. Its trailing batch is one call, so that no measurement ends in idle time."""
_NEAR_LIMIT = 0.85
"""A replay that draws over this share of the power limit gets pauses. One short turn is only a rough measure."""
_FULL_CLOCK = 0.98
"""So does one whose clock fell below this share: its turn was in a trough of the power's oscillation at the limit."""
_MEMORY_SHARE = 0.4
"""The share of free memory that copies may take, on the device and on the host, and then again a part's replays."""
_LEAST_SHARE_OF_CALL = 0.05
"""A call's time is a difference if its inputs are put back. Noise may not take it below this share of their sum."""
_Part = dict[int, Pool | None]
"""The pools that are on the device at once, by their cells' indices. A cell of pauses or of restores has None."""


class ProfileTrials:
    """Plans, runs and stores the trials of one profile: first those of the step, and then those of its replays."""

    def __init__(
        self, name: str, counts: Counts, player: Player, path: Path, exits: ExitStack, tell: Callable[[str], None]
    ) -> None:
        self._player = player
        self._tell = tell
        rig = player.rig
        model = model_for(rig.device)
        self._lengths = _LENGTHS_WITHOUT_SENSOR
        if rig.sensor:
            self._lengths = default_lengths(rig.device, model, short=True).at_least(_SHORTEST_LENGTHS)
        settle_s, count_s = self._lengths
        pause = [ProfileCell(role="pause", name="pauses alone")] if player.pauses else []
        cells = (
            ProfileCell(role="step", name="the step", counts=counts, restores_state=True),
            *pause,
            ProfileCell(role="idle", name="idle"),
        )
        seed = order_seed(rig.device)
        self._plan = Plan(name=name, seed=seed, rounds=ROUNDS, settle_s=settle_s, count_s=count_s, cells=cells)
        # Until the replays are known, one cell stands for them, so that a run that stops first is incomplete.
        stored_plan = replace(self._plan, cells=(*cells, ProfileCell(role="replay", name="every operator")))
        costs = costs_for(rig.device)
        manifest = Manifest(FORMAT_VERSION, "plan", (rig.device,), (model,), (), stored_plan, rig.backend, costs=costs)
        self._session = exits.enter_context(Session(rig, manifest, path))
        self._turns = Turns(self._session)
        self._step_s = 0.0
        self._is_capped = False
        self._cap_period_s = USUAL_CAP_PERIOD_S

    def measure_step(self, step: UserStep, calls: int | None, call_s: float) -> None:
        """Measure the step as it really runs, and the idle states beside it. `call_s` is about one call's time."""
        self._tell("Measuring the step")
        job = self._step_job(step, calls, call_s)
        pause = self._player.pause_job()
        may_find_period = calls is None
        for trial in sorted(self._planned_trials(range(len(self._plan.cells))), key=lambda trial: trial.key):
            if trial.cell == _STEP_CELL:
                turn = self._take_step_turn(job)
                if self._is_capped and may_find_period:
                    # The number of calls is ours to choose, so the turn is taken again over whole periods.
                    may_find_period = False
                    self._cap_period_s = self._turns.cap_period_s(job) or USUAL_CAP_PERIOD_S
                    job = self._step_job(step, calls, self._step_s)
                    turn = self._take_step_turn(job)
                self._session.add(turn.trial(trial))
            elif pause is not None and trial.cell == _PAUSE_CELL:
                self._session.add(self._turns.take(pause, self._lengths).trial(trial))
            else:
                self._measure_idle(trial)

    def _step_job(self, step: UserStep, calls: int | None, call_s: float) -> BatchedJob:
        """Return the step as a job whose measured batches last a whole period of the power cap, which it may reach."""
        lengths = self._lengths.at_cap(self._cap_period_s) if self._player.rig.sensor else self._lengths
        return self._player.step_job(step, calls, call_s, lengths.count_s / _STEP_BATCHES.measured)

    def _take_step_turn(self, job: BatchedJob) -> Turn:
        """Give the step a turn, and take note of its time and of whether it reached the power limit."""
        turn = self._turns.run(job, _STEP_BATCHES, trailing_ops=1)
        self._step_s = (turn.measured[-1].end_ns - turn.measured[0].start_ns) / NS / turn.ops
        if self._player.pauses and self._player.rig.sensor:
            self._is_capped = turn.reached_cap(self._session.monitor.estimator())
        return turn

    def _measure_idle(self, trial: PlannedTrial) -> None:
        """Measure the idle device, and leave it idle for as long as the sensor would blur what follows into that."""
        session = self._session
        self._turns.finish()
        timer = TrialTimer(trial, session.clock, self._lengths, session.monitor.period_s)
        session.add(timer.rest(session.checker.store_due))
        session.clock.sleep(timer.trailing_s)

    def measure_operators(self, step: UserStep, model: object, earlier: Capture) -> None:
        """Call the step once more, for copies of its operators' arguments, and then time and measure their replays."""
        player = self._player
        device = player.device
        self._tell("Copying the operators' inputs")
        capture = Capture(
            earlier,
            room_bytes=_MEMORY_SHARE * player.free_bytes(),
            host_bytes=_MEMORY_SHARE * free_host_bytes(),
            cache_bytes=player.cache_bytes,
            open_windows=step.windows.path,
        )
        watch(step, model, capture)
        flags = () if capture.calls_on(device) == earlier.calls_on(device) else (Flag.STEP_VARIES,)
        groups = capture.groups_on(device)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            self._tell(f"Timing {sum(group.count for group in groups):,} operators, of {len(groups):,} shapes")
            player.release()
            for group in groups:
                self._time_group(group)
            player.release()

            timed = [group for group in groups if group.not_replayed is None]
            room_bytes = _MEMORY_SHARE * player.free_bytes()
            pools_of_parts = split_into_parts(pool_groups(timed), room_bytes)
            parts = [self._plan_part(number, pools) for number, pools in enumerate(pools_of_parts, 1)]
            in_graphs = [group for group in timed if not group.is_eager]
            together = stand_ins(in_graphs, room_bytes) if self._is_capped else []
            if together:
                restore_s = sum(group.count * group.restore_s for group in together)
                name = "every replay, with no pauses"
                self._add_cells([ProfileCell(role="together", name=name, part=len(parts), restore_s=restore_s)])
            left_out = tuple(group.to_shape() for group in groups if group.not_replayed is not None)
            waits_for_host = not left_out and total_s(groups) < HOST_BOUND * self._step_s
            self._revise_cells(
                _STEP_CELL, shapes=left_out, step_calls=step.calls, flags=flags, paced_by_host=waits_for_host
            )
            self._measure_replays(parts, together)

    def _measure_replays(self, parts: Sequence[_Part], together: Sequence[CallGroup]) -> None:
        """Measure each part's replays, and then any that run `together`, freeing the device's memory after each."""
        try:
            for number, part in enumerate(parts, 1):
                self._tell(f"Replaying part {number} of {len(parts)}" if len(parts) > 1 else "Replaying")
                self._measure_part(part)
                self._player.release()
            if together:
                self._measure_together(together)
                self._player.release()
        except torch.OutOfMemoryError as error:
            raise PowerbenchError("the device has no room to replay the operators. Use a smaller batch.") from error

    def _time_group(self, group: CallGroup) -> None:
        """Set the time of one of a group's calls, by replaying it. If that fails, note why it is not replayed."""
        if group.not_replayed is not None:
            return
        try:
            replay = GroupReplay(group)
            group.uniform_share = replay.uniform_share()
            group.time_s = both_s = self._player.time_call_s(replay)
            if replay.restores is not None:
                replay.restores.group.is_eager = group.is_eager
                group.time_s = max(both_s - self._player.time_call_s(replay.restores), _LEAST_SHARE_OF_CALL * both_s)
                group.restore_s = both_s - group.time_s
            group.demand = demand_of(replay)
        except DeviceError:
            raise
        except Exception as error:
            # If the replay has broken the device's context, this raises.
            self._player.site.wait(None)
            group.not_replayed = f"its replay failed: {failure_of('', error).reason}"
            group.copies.clear()

    def _plan_part(self, part: int, pools: Sequence[Pool]) -> _Part:
        """Add cells to the plan for a part's pools, their restores and its pauses. Return the pools by cell."""
        cells = [
            ProfileCell(
                role="replay",
                name=pool.name,
                shapes=tuple(group.to_shape() for group in pool.groups),
                paused=self._player.pauses and not pool.is_eager,
                part=part,
                paced_by_host=pool.is_eager,
            )
            for pool in pools
        ]
        cells += [
            replace(cell, role="restore", name=f"restores alone, for {cell.name}", shapes=(), replay_cell=index)
            for index, cell in enumerate(cells, start=len(self._plan.cells))
            if any(shape.restore_s for shape in cell.shapes)
        ]
        if self._player.pauses:
            cells.append(ProfileCell(role="pause", name=f"pauses alone, in part {part}", part=part))
        return dict(zip_longest(self._add_cells(cells), pools))

    def _add_cells(self, cells: Sequence[ProfileCell]) -> range:
        """Append cells to the plan, without storing it yet, and return their indices."""
        first = len(self._plan.cells)
        self._plan = replace(self._plan, cells=(*self._plan.cells, *cells))
        return range(first, len(self._plan.cells))

    def _measure_part(self, part: _Part) -> None:
        """Load one part's replays, measure them in shuffled rounds, and flag those whose values drifted."""
        player = self._player
        cells = cast(Sequence[ProfileCell], self._plan.cells)
        of_pools = {index: list(map(GroupReplay, pool.groups)) for index, pool in part.items() if pool}
        replays: dict[int, Sequence[Replay]] = {index: of_pools.get(index, []) for index in part}
        for index in part:
            if (replay_cell := cells[index].replay_cell) is not None:
                replays[index] = [replay.restores for replay in of_pools[replay_cell] if replay.restores]
        to_probe = [index for index, pool in part.items() if cells[index].paused and not (pool and pool.is_high_power)]
        jobs = self._probe_without_pauses({index: replays[index] for index in to_probe})
        for index, of_cell in replays.items():
            if index in jobs:
                continue
            if of_cell:
                jobs[index] = player.replay_job(of_cell, cells[index].paused)
            else:
                jobs[index] = cast(BatchedJob, player.pause_job())
        for trial in self._planned_trials(jobs):
            self._session.add(self._turns.take(jobs[trial.cell], self._lengths).trial(trial))
        self._turns.finish()
        for index, of_pool in of_pools.items():
            if any(replay.has_drifted() for replay in of_pool):
                self._revise_cells(index, flags=(Flag.REPLAY_DRIFTS,))

    def _probe_without_pauses(self, replays: dict[int, Sequence[Replay]]) -> dict[int, BatchedJob]:
        """Try replays with no pauses. Mark those well under the power limit as unpaused, and return their jobs.

        Pauses halve a replay's signal, cool the chip, and make bursts that alias against the sensor's samples.
        """
        limit_w = self._player.rig.device.power_limit_w
        monitor = self._session.monitor
        if not limit_w or not replays:
            return {}
        jobs = {index: self._player.replay_job(of_cell, paused=False) for index, of_cell in replays.items()}
        lengths = Lengths(self._lengths.count_s / 2, self._lengths.count_s / 2)
        pause = cast(BatchedJob, self._player.pause_job())
        at_full_clock = self._turns.run(pause, self._turns.batches(pause, lengths))
        turns = [self._turns.run(job, self._turns.batches(job, lengths)) for job in jobs.values()]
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
        self._revise_cells(*safe, paused=False)
        return {index: jobs[index] for index in safe}

    def _measure_together(self, groups: Sequence[CallGroup]) -> None:
        """Measure all the replays in a row at the power limit, over whole periods. The first turn settles for one."""
        job = self._player.replay_job(list(map(GroupReplay, groups)), paused=False)
        count_s = self._lengths.at_cap(self._cap_period_s).count_s
        for trial in self._planned_trials([len(self._plan.cells) - 1]):
            lengths = Lengths(self._lengths.settle_s if trial.round else count_s, count_s)
            self._session.add(self._turns.take(job, lengths).trial(trial))
        self._turns.finish()

    def _planned_trials(self, cells: Container[int]) -> list[PlannedTrial]:
        """Return the trials of some cells, in their shuffled rounds."""
        return [trial for trial in trial_order(self._plan) if trial.cell in cells]

    def _revise_cells(self, *indices: int, **changes: Any) -> None:
        """Change some fields of the plan's cells at these indices, and store the whole plan."""
        cells = (replace(cell, **changes) if index in indices else cell for index, cell in enumerate(self._plan.cells))
        self._plan = replace(self._plan, cells=tuple(cells))
        self._session.revise(self._plan)
