"""Derives a profile's values from its trials. Each is a weighted sum of what cells measured, never scaled to fit."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from statistics import fmean
from typing import Any, NamedTuple, TypeVar, cast

from powerbench.core.costs import CostTable
from powerbench.core.counts import UnitCost, chosen_unit, unit_columns
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import half_width, printable
from powerbench.core.run import Manifest
from powerbench.profiler.cell import PHASES, ProfileCell, Shape
from powerbench.profiler.floors import total_floor_j
from powerbench.profiler.pooling_error import pooling_allowance_j
from powerbench.results.cells import by_cell
from powerbench.results.floors import floor_columns
from powerbench.results.records import TrialResult
from powerbench.stats.intervals import Interval, known_mean, mean_energy_interval, mean_interval

WAITING = "(waiting)"
POWER_LIMIT = "(power limit)"
UNEXPLAINED = "(unexplained)"
MOST_UNEXPLAINED = 0.05
"""A step is flagged if its parts miss its energy by more than this share."""
_Key = TypeVar("_Key", bound=Hashable)


class _MeasuredCell:
    """What one cell's trials measured. Its value is joules for an op, or for an idle state, watts."""

    def __init__(self, trials: Sequence[TrialResult]) -> None:
        self.cell = cast(ProfileCell, trials[0].cell)
        self.trials = trials
        is_idle = self.cell.role in ("idle", "pause")
        self.value_by_round: dict[int, float] = {}
        self.op_s_by_round: dict[int, float] = {}
        energies = []
        for result in trials:
            trial, energy = result.trial, result.energy
            if energy.energy_j is not None:
                divisor = energy.duration_s if is_idle else trial.ops
                self.value_by_round[trial.round] = energy.energy_j / divisor
                energies.append(energy)
            if trial.ops:
                self.op_s_by_round[trial.round] = energy.duration_s / trial.ops
        values = list(self.value_by_round.values())
        self.mean = fmean(values) if values else None
        self.half_width = half_width(mean_energy_interval(values, energies)) or 0.0
        self.op_s = fmean(self.op_s_by_round.values()) if self.op_s_by_round else 0.0
        self.sm_mhz = known_mean([result.energy.sm_mhz for result in trials])
        self.first_timing_s = sum(shape.total_s for shape in self.cell.shapes)
        """The time of its calls in one step, as they were timed before its trials."""
        self.restore_s = sum(shape.count * shape.restore_s for shape in self.cell.shapes)
        """The time that it takes to put those calls' inputs back."""
        self.work_s = self.first_timing_s
        """The time of its calls in one step. With no pauses, its trials tell that better than the first timing."""
        if self.first_timing_s and not self.cell.paused:
            scale = self.op_s / (self.first_timing_s + self.restore_s)
            self.work_s *= scale
            self.restore_s *= scale


class ModuleCalls(NamedTuple):
    """The calls that one module made of one operator and shape in one phase. It is a breakdown's smallest piece."""

    shape: Shape
    module: str
    calls: int
    cell: int | None
    """The index of the cell that replayed them, or None if they were not replayed."""
    phases: tuple[str, ...]
    """The phases that they lie in, the outermost first. Each is named by its whole path, as `decode / sample` is."""

    @property
    def phase(self) -> str:
        """The innermost phase that they lie in."""
        return self.phases[-1]


@dataclass
class Amount:
    """The energy and time of some of a step's calls."""

    calls: int | None = None
    time_s: float | None = None
    energy_j: float | None = None
    energy_ci_j: Interval | None = None
    pooled: float = 0.0
    """The share of its time that was measured together with other operators, and given its joules by time."""
    flags: tuple[Flag, ...] = ()
    weights: dict[int, float] = field(default_factory=dict)
    """The weight of each cell's value in its energy, by the cell's index."""
    allowance_j: float = 0.0
    """What pooling adds to its interval, or for waiting, what the scatter of the step's time adds."""
    floor_j: float | None = None
    """The least that the card was measured to need for its calls' bytes and flops, if all of them have a floor."""


class Breakdown:
    """A step's time and energy, split into operators, waiting and what is left. It needs a trial of every cell."""

    def __init__(
        self,
        trials: Sequence[TrialResult],
        per: str | None = None,
        limit_w: float | None = None,
        cost_table: CostTable | None = None,
    ) -> None:
        self._limit_w = limit_w
        self.cost_table = cost_table
        self._cells = {index: _MeasuredCell(of_cell) for index, of_cell in by_cell(trials).items()}
        cells = {index: measured.cell for index, measured in self._cells.items()}
        self._index_by_role = {cell.role: index for index, cell in cells.items() if not cell.part}
        self._pause_index_by_part = {cell.part: index for index, cell in cells.items() if cell.role == "pause"}
        self._restore_index_by_replay = {
            cell.replay_cell: index for index, cell in cells.items() if cell.role == "restore"
        }
        step_index = self._index_by_role["step"]
        step = self._cells[step_index]
        self.step_calls = step.cell.step_calls
        self.restores_state = step.cell.restores_state
        self.step_mhz = step.sm_mhz
        self.counts = dict(step.cell.counts)
        self.unit = chosen_unit(self.counts, per)
        """The unit of work that the text and the plot go by, if the step counts any."""
        self.pieces = _pieces_of(cells)
        self.phases = sorted({piece.phases[0] for piece in self.pieces}, key=phase_order)
        """The outermost phases."""
        self.has_windows = any(piece.phases != (piece.shape.phase,) for piece in self.pieces)
        self.not_replayed = step.cell.shapes
        self.step = self._with_energy(Amount(time_s=step.op_s), {step_index: 1.0})
        self.operators = self.total(self.pieces)
        self.replay_mhz = self._mean_replay_mhz()
        self.other_rows = self._power_limit_row()
        """The rows that belong to no operator, by name."""
        self.waiting = self._waiting()
        self.other_rows[WAITING] = self.waiting
        self.unexplained = self._remainder()
        self.unexplained.flags = (Flag.UNEXPLAINED,) if self.is_unexplained else ()

    @property
    def is_unexplained(self) -> bool:
        """Whether the parts miss the step's energy, or with no sensor its time, by too much to be trusted."""
        return abs(self.share(self.unexplained) or 0.0) > MOST_UNEXPLAINED

    def share(self, amount: Amount) -> float | None:
        """Return an amount's share of the step's energy, or with no sensor, of its time."""
        if self.step.energy_j is None:
            part, whole = amount.time_s, self.step.time_s
        else:
            part, whole = amount.energy_j, self.step.energy_j
        return None if part is None or not whole else float(part / whole)

    def totals_by(self, keys_of: Callable[[ModuleCalls], Iterable[_Key]]) -> dict[_Key, Amount]:
        """Sum the step's calls under each of the keys that `keys_of` gives them. The costliest key comes first."""
        pieces_by_key: dict[_Key, list[ModuleCalls]] = defaultdict(list)
        for piece in self.pieces:
            for key in keys_of(piece):
                pieces_by_key[key].append(piece)
        totals = {key: self.total(pieces) for key, pieces in pieces_by_key.items()}
        return dict(sorted(totals.items(), key=lambda item: -(self.share(item[1]) or 0.0)))

    def total(self, pieces: Sequence[ModuleCalls]) -> Amount:
        """Sum the time and energy of some of the step's calls. Those not replayed add none, and flag the sum."""
        time_s_by_cell: dict[int, float] = defaultdict(float)
        calls_by_cell: dict[int, list[tuple[Shape, int]]] = defaultdict(list)
        for piece in pieces:
            if piece.cell is None:
                continue
            replay = self._cells[piece.cell]
            if replay.first_timing_s:
                calls_by_cell[piece.cell].append((piece.shape, piece.calls))
                first_timing_s = piece.calls * (piece.shape.time_s or 0.0)
                time_s_by_cell[piece.cell] += first_timing_s * replay.work_s / replay.first_timing_s
        amount = Amount(
            calls=sum(piece.calls for piece in pieces),
            time_s=sum(time_s_by_cell.values()) or None,
            flags=(Flag.NOT_REPLAYED,) if any(piece.cell is None for piece in pieces) else (),
            floor_j=total_floor_j(((piece.shape, piece.calls) for piece in pieces), self.cost_table),
        )
        weights: dict[int, float] = defaultdict(float)
        for index, time_s in time_s_by_cell.items():
            replay = self._cells[index]
            share_of_replay = time_s / replay.work_s if time_s else 0.0
            replay_weights = self._weights_of_calls(index)
            for weighted_index, weight in replay_weights.items():
                weights[weighted_index] += share_of_replay * weight
            is_pool = len({(shape.operator, shape.shape) for shape in replay.cell.shapes}) > 1
            if is_pool and share_of_replay < 1 - 1e-9:
                amount.pooled += time_s / (amount.time_s or math.inf)
                pool_j = self._weighted_sum_j(replay_weights) or 0.0
                allowance_j = pooling_allowance_j(
                    calls_by_cell[index],
                    replay.cell.shapes,
                    pool_j,
                    idle_j=(self._cells[self._index_by_role["idle"]].mean or 0.0) * replay.work_s,
                    limit_j=(self._limit_w or math.inf) * replay.work_s,
                )
                amount.allowance_j = math.hypot(amount.allowance_j, allowance_j)
        return self._with_energy(amount, weights) if time_s_by_cell else amount

    def values_by_round(self, amount: Amount) -> dict[str, list[float]]:
        """Return an amount's `energy`, `time` and `power` in each round. Its time follows that of its longest cell."""
        cells = [self._cells[index] for index in amount.weights]
        longest = max((cell for cell in cells if cell.op_s), key=lambda cell: cell.work_s, default=None)
        if longest is None or not amount.time_s:
            return {}
        times_s = {round_: amount.time_s * op_s / longest.op_s for round_, op_s in longest.op_s_by_round.items()}
        weighted_cells = list(zip(amount.weights.values(), cells, strict=True))
        energies_j = {
            round_: sum(weight * cell.value_by_round[round_] for weight, cell in weighted_cells)
            for round_ in times_s
            if all(round_ in cell.value_by_round for cell in cells)
        }
        if not all(energy_j > 0 for energy_j in energies_j.values()):
            energies_j = {}
        powers_w = [energy_j / times_s[round_] for round_, energy_j in energies_j.items()]
        return {"energy": list(energies_j.values()), "time": list(times_s.values()), "power": powers_w}

    def costs(self, amount: Amount) -> dict[str, UnitCost]:
        """Return what an amount adds to the cost of each unit of the step's work."""
        return {
            unit: UnitCost.of(unit, count, amount.energy_j, amount.energy_ci_j, amount.time_s)
            for unit, count in self.counts.items()
        }

    def trials_of(self, amount: Amount) -> list[TrialResult]:
        """Return the trials of all the cells that an amount's energy is derived from."""
        return [trial for index in amount.weights for trial in self._cells[index].trials]

    def row(self, amount: Amount) -> dict[str, Any]:
        """Return an amount as the columns that all of a profile's tables have, such as time, energy and share."""
        energy_j, time_s = amount.energy_j, amount.time_s
        is_difference = amount is self.unexplained or amount is self.other_rows.get(POWER_LIMIT)
        return {
            "calls": amount.calls,
            "time_s": time_s,
            "energy_j": energy_j,
            "energy_ci_j": amount.energy_ci_j,
            "power_w": energy_j / time_s if energy_j is not None and time_s and not is_difference else None,
            "share": None if self.step.energy_j is None else self.share(amount),
            "pooled": min(amount.pooled, 1.0),
            "flags": amount.flags,
            **floor_columns(energy_j, amount.floor_j),
            **unit_columns(self.costs(amount).values()),
        }

    def _mean_replay_mhz(self) -> float | None:
        """Return the replays' mean clock, weighted by their time in the step, or None if no clock was read."""
        clocks_mhz, times_s = [], []
        for measured in self._cells.values():
            if measured.cell.role == "replay" and measured.sm_mhz:
                clocks_mhz.append(measured.sm_mhz)
                times_s.append(measured.work_s)
        return fmean(clocks_mhz, weights=times_s) if clocks_mhz else None

    def _weights_of_calls(self, index: int) -> dict[int, float]:
        """Return the weights of the cells, by index, whose sum is the energy of a replay's calls alone."""
        replay = self._cells[index]
        weights = dict(self._weights_without_pauses(index, replay.work_s + replay.restore_s))
        for weighted_index, weight in self._weights_of_restores(index):
            weights[weighted_index] = weights.get(weighted_index, 0.0) - weight
        return weights

    def _weights_of_restores(self, index: int) -> list[tuple[int, float]]:
        """Return the cells, by index and weight, whose sum is what a replay spends on putting its inputs back."""
        if index not in self._restore_index_by_replay:
            return []
        return self._weights_without_pauses(self._restore_index_by_replay[index], self._cells[index].restore_s)

    def _weights_without_pauses(self, index: int, busy_s: float) -> list[tuple[int, float]]:
        """Return the cells, by index and weight, whose sum is a cell's energy without that of its pauses.

        A warmer card leaks more. So idle power is taken out as it was beside the cell, and for `busy_s`, the time of
        its calls, put back as it was beside the step.
        """
        measured = self._cells[index]
        weights = [(index, 1.0)]
        if measured.cell.part in self._pause_index_by_part:
            weights.append((self._pause_index_by_part[measured.cell.part], -measured.op_s))
            weights.append((self._pause_index_by_part[0], busy_s))
        return weights

    def _power_limit_row(self) -> dict[str, Amount]:
        """Return the row of what the power limit's lower clock saves, by its name, or no row for a step below it.

        It is what the replays take together, at that clock, less what they take apart at full clock.
        """
        together = next((index for index, measured in self._cells.items() if measured.cell.role == "together"), None)
        if together is None:
            return {}
        in_graphs = {index for index, measured in self._cells.items() if not measured.cell.paced_by_host}
        apart = self.total([piece for piece in self.pieces if piece.cell in in_graphs])
        weights = {together: 1.0} | {index: -weight for index, weight in apart.weights.items()}
        # Stand-ins put back other inputs than the step's calls do, so the cost of that is scaled by its time.
        shapes = [shape for index in in_graphs for shape in self._cells[index].cell.shapes]
        scale = self._cells[together].cell.restore_s / (sum(shape.count * shape.restore_s for shape in shapes) or 1.0)
        extra_s = self._cells[together].op_s - (apart.time_s or 0.0)
        for index in in_graphs:
            extra_s -= scale * self._cells[index].restore_s
            for weighted_index, weight in self._weights_of_restores(index):
                weights[weighted_index] = weights.get(weighted_index, 0.0) - scale * weight
        return {POWER_LIMIT: self._with_energy(Amount(time_s=extra_s), weights)}

    def _waiting(self) -> Amount:
        """Return the step's time that its operators leave, priced at idle power. It is unknown if some have no time."""
        if self.not_replayed:
            return Amount(flags=(Flag.NOT_REPLAYED,))
        # A step at a lower clock than the replays takes longer without waiting.
        busy_s = self.operators.time_s or 0.0
        if POWER_LIMIT in self.other_rows:
            busy_s += self.other_rows[POWER_LIMIT].time_s or 0.0
        elif self.replay_mhz and self.step_mhz:
            busy_s *= max(self.replay_mhz / self.step_mhz, 1.0)
        step = self._cells[self._index_by_role["step"]]
        idle_index = self._index_by_role["idle"]
        waiting_s = max(step.op_s - busy_s, 0.0)
        scatter_s = half_width(mean_interval(list(step.op_s_by_round.values()))) or 0.0
        idle_w = self._cells[idle_index].mean or 0.0
        return self._with_energy(Amount(time_s=waiting_s, allowance_j=scatter_s * idle_w), {idle_index: waiting_s})

    def _remainder(self) -> Amount:
        """Return the step's time and energy less those of its operators and of the other rows."""
        weights = Counter(self.step.weights)
        left_s = self.step.time_s or 0.0
        for part in (self.operators, *self.other_rows.values()):
            weights.subtract(part.weights)
            left_s -= part.time_s or 0.0
        return self._with_energy(Amount(time_s=left_s), weights)

    def _weighted_sum_j(self, weights: Mapping[int, float]) -> float | None:
        """Return the sum of the cells' mean values times their weights, or None if any cell has no value."""
        means = [self._cells[index].mean for index in weights]
        if None in means:
            return None
        return sum(weight * (mean or 0.0) for weight, mean in zip(weights.values(), means, strict=True))

    def _with_energy(self, amount: Amount, weights: Mapping[int, float]) -> Amount:
        """Fill in an amount's energy, interval and flags, as a weighted sum of cells, and return that amount."""
        amount.weights = dict(weights)
        amount.energy_j = self._weighted_sum_j(weights)
        if amount.energy_j is not None:
            half_widths_j = [weight * self._cells[index].half_width for index, weight in weights.items()]
            half_width_j = math.hypot(amount.allowance_j, *half_widths_j)
            amount.energy_ci_j = amount.energy_j - half_width_j, amount.energy_j + half_width_j
        cells = [self._cells[index] for index in weights]
        trials = [trial for measured in cells if measured.cell.role != "pause" for trial in measured.trials]
        amount.flags = in_order([*amount.flags, *(flag for trial in trials for flag in trial.energy.flags)])
        return amount


def _pieces_of(cells: Mapping[int, ProfileCell]) -> list[ModuleCalls]:
    """Return the calls of some cells, each in its phase: its window, or else forward, backward or the optimizer.

    A window around all of the step tells nothing apart, and is left out.
    """
    placed = [
        (ModuleCalls(shape, printable(module), calls, index if cell.role == "replay" else None, (shape.phase,)), path)
        for index, cell in cells.items()
        for shape in cell.shapes
        for (module, calls), path in zip(shape.calls, shape.windows or [()] * len(shape.calls), strict=True)
    ]
    names_by_depth = zip(*{path for _, path in placed}, strict=False)
    around_all = len(list(takewhile(lambda names: len(set(names)) == 1, names_by_depth)))
    pieces = []
    for piece, path in placed:
        phases = tuple(accumulate(map(printable, path[around_all:]), lambda outer, name: f"{outer} / {name}"))
        pieces.append(piece._replace(phases=phases) if phases else piece)
    return pieces


def breakdown_of(manifest: Manifest, trials: Sequence[TrialResult], per: str | None = None) -> Breakdown | None:
    """Split a profiled step into its parts, or return None if the run was stopped before each cell had a trial."""
    has_every_cell = manifest.plan is not None and len(by_cell(trials)) == len(manifest.plan.cells)
    return Breakdown(trials, per, manifest.devices[0].power_limit_w, manifest.costs) if has_every_cell else None


def phase_order(phase: str) -> tuple[int, str]:
    """Return the key that orders a step's windows by name, and after them forward, backward and the optimizer."""
    return PHASES.index(phase) if phase in PHASES else -1, phase


def with_parents(module: str) -> list[str]:
    """Return the names of the modules that hold a module, and then its own: `a.b.c` gives `a`, `a.b` and `a.b.c`."""
    path = module.split(".")
    return [".".join(path[: depth + 1]) for depth in range(len(path))]
