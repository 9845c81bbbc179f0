"""A profile's figures, from its trials. Each is a weighted sum of what cells measured, and none is scaled to fit."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, TypeVar, cast

from powerbench.core.counts import UnitCost, chosen_unit, unit_columns
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import half_width, printable
from powerbench.core.run import Manifest
from powerbench.profiler.cell import ProfileCell, Shape
from powerbench.results.cells import by_cell
from powerbench.results.records import TrialResult
from powerbench.stats.intervals import Interval, known_mean, mean_energy_interval, mean_interval

WAITING, POWER_LIMIT, UNEXPLAINED = "(waiting)", "(power limit)", "(unexplained)"
MOST_UNEXPLAINED = 0.05
_POOLING = 0.5
"""An interval allows for a pooled operator's power being off from its pool's by this share."""
_Key = TypeVar("_Key", bound=Hashable)


class _Measured:
    """One cell's figure in each round: joules for an op, or for an idle state, watts."""

    def __init__(self, trials: Sequence[TrialResult]) -> None:
        self.cell, self.trials = cast(ProfileCell, trials[0].cell), trials
        is_idle = self.cell.role in ("idle", "pause")
        self.values: dict[int, float] = {}
        energies = []
        for result in trials:
            if result.energy.energy_j is not None:
                amount = result.energy.duration_s if is_idle else result.trial.ops
                self.values[result.trial.round] = result.energy.energy_j / amount
                energies.append(result.energy)
        self.mean = fmean(self.values.values()) if self.values else None
        self.half = half_width(mean_energy_interval(list(self.values.values()), energies)) or 0.0
        self.rounds_s = {x.trial.round: x.energy.duration_s / x.trial.ops for x in trials if x.trial.ops}
        self.op_s = fmean(self.rounds_s.values()) if self.rounds_s else 0.0
        self.sm_mhz = known_mean([each.energy.sm_mhz for each in trials])
        self.timed_s = sum(each.total_s for each in self.cell.shapes)
        self.work_s = self.op_s if self.cell.role == "replay" and not self.cell.paused else self.timed_s
        """The time of its calls in one step. With no pauses, its trials tell that better than the first timing."""


class Piece(NamedTuple):
    """The calls that one module made of one shape."""

    shape: Shape
    module: str
    calls: int
    cell: int | None
    """None if it was not replayed."""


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
    """Of the cells' figures in its energy."""
    pooling_j: float = 0.0
    """What pooling adds to its interval, or for waiting, what the scatter of the step's time adds."""


class Breakdown:
    """The step against its parts. It needs a trial of every cell."""

    def __init__(self, trials: Sequence[TrialResult], per: str | None = None) -> None:
        self._cells = {at: _Measured(own) for at, own in by_cell(trials).items()}
        self._roles = {each.cell.role: at for at, each in self._cells.items() if not each.cell.part}
        self._pauses = {each.cell.part: at for at, each in self._cells.items() if each.cell.role == "pause"}
        step = self._cells[self._roles["step"]]
        self.step_calls, self.step_mhz = step.cell.step_calls, step.sm_mhz
        self.counts = dict(step.cell.counts)
        self.unit = chosen_unit(self.counts, per)
        """The unit of work that the text and the figure go by, if the step counts any."""
        self.pieces = [
            Piece(shape, printable(module), calls, at if each.cell.role == "replay" else None)
            for at, each in self._cells.items()
            for shape in each.cell.shapes
            for module, calls in shape.calls
        ]
        self.not_replayed = step.cell.shapes
        self.step = self._amount(Amount(None, step.op_s), {self._roles["step"]: 1.0})
        self.operators = self.total(self.pieces)
        clocks = [(x.sm_mhz, x.work_s) for x in self._cells.values() if x.cell.role == "replay" and x.sm_mhz]
        self.replay_mhz = fmean(*zip(*clocks, strict=True)) if clocks else None
        self.rest = self._power_limit()
        """The rows that belong to no operator."""
        self.waiting = self.rest[WAITING] = self._waiting()
        left, left_s = Counter(self.step.weights), step.op_s
        for part in (self.operators, *self.rest.values()):
            left.subtract(part.weights)
            left_s -= part.time_s or 0.0
        self.unexplained = self._amount(Amount(None, left_s), left)
        self.unexplained.flags = (Flag.UNEXPLAINED,) if self.is_unexplained else ()

    @property
    def is_unexplained(self) -> bool:
        """Judged by energy, or with no sensor, by time."""
        return abs(self.share(self.unexplained) or 0.0) > MOST_UNEXPLAINED

    def share(self, amount: Amount) -> float | None:
        """Of the step's energy, or with no sensor, of its time."""
        figure = "time_s" if self.step.energy_j is None else "energy_j"
        part, whole = getattr(amount, figure), getattr(self.step, figure)
        return None if part is None or not whole else float(part / whole)

    def by(self, keys: Callable[[Piece], Iterable[_Key]]) -> dict[_Key, Amount]:
        """The total of each key's pieces, the costliest first."""
        found: dict[_Key, list[Piece]] = defaultdict(list)
        for piece in self.pieces:
            for key in keys(piece):
                found[key].append(piece)
        totals = {key: self.total(pieces) for key, pieces in found.items()}
        return dict(sorted(totals.items(), key=lambda each: -(self.share(each[1]) or 0.0)))

    def total(self, pieces: Sequence[Piece]) -> Amount:
        """Of those that were replayed. If others are among them, it is flagged."""
        seconds: dict[int, float] = defaultdict(float)
        for piece in pieces:
            if piece.cell is not None and (replay := self._cells[piece.cell]).timed_s:
                seconds[piece.cell] += piece.calls * (piece.shape.time_s or 0.0) * replay.work_s / replay.timed_s
        flags = (Flag.NOT_REPLAYED,) if any(piece.cell is None for piece in pieces) else ()
        amount = Amount(sum(piece.calls for piece in pieces), sum(seconds.values()) or None, flags=flags)
        weights: dict[int, float] = defaultdict(float)
        for at, own_s in seconds.items():
            replay = self._cells[at]
            part = own_s / replay.work_s if own_s else 0.0
            for cell, weight in self._without_pauses(at):
                weights[cell] += part * weight
            if len({(x.operator, x.shape) for x in replay.cell.shapes}) > 1 and part < 1 - 1e-9:
                amount.pooled += own_s / (amount.time_s or math.inf)
                pool_j = self._sum(dict(self._without_pauses(at))) or 0.0
                amount.pooling_j = math.hypot(amount.pooling_j, _POOLING * min(part, 1 - part) * pool_j)
        return self._amount(amount, weights) if seconds else amount

    def rounds(self, amount: Amount) -> dict[str, list[float]]:
        """Its energy, time and power in each round. A replay's time moves its calls' times in proportion."""
        cells = [self._cells[at] for at in amount.weights]
        timed = max((x for x in cells if x.op_s), key=lambda x: x.work_s, default=None)
        if timed is None or not amount.time_s:
            return {}
        time_s = {at: amount.time_s * seconds / timed.op_s for at, seconds in timed.rounds_s.items()}
        shared = [at for at in time_s if all(at in each.values for each in cells)]
        joules = [sum(w * x.values[at] for w, x in zip(amount.weights.values(), cells, strict=True)) for at in shared]
        joules = joules if all(each > 0 for each in joules) else []
        watts = [each / time_s[at] for each, at in zip(joules, shared, strict=False)]
        return {"energy": joules, "time": list(time_s.values()), "power": watts}

    def costs(self, amount: Amount) -> dict[str, UnitCost]:
        """Return what an amount adds to the cost of each unit of the step's work."""
        return {
            unit: UnitCost.of(unit, count, amount.energy_j, amount.energy_ci_j, amount.time_s)
            for unit, count in self.counts.items()
        }

    def trials_of(self, amount: Amount) -> list[TrialResult]:
        return [trial for at in amount.weights for trial in self._cells[at].trials]

    def row(self, amount: Amount) -> dict[str, Any]:
        """The columns that every table has."""
        energy_j, time_s = amount.energy_j, amount.time_s
        is_difference = amount is self.unexplained or amount is self.rest.get(POWER_LIMIT)
        return {
            "calls": amount.calls,
            "time_s": time_s,
            "energy_j": energy_j,
            "energy_ci_j": amount.energy_ci_j,
            "power_w": energy_j / time_s if energy_j is not None and time_s and not is_difference else None,
            "share": None if self.step.energy_j is None else self.share(amount),
            "pooled": min(amount.pooled, 1.0),
            "flags": amount.flags,
            **unit_columns(self.costs(amount).values()),
        }

    def _without_pauses(self, at: int) -> Iterator[tuple[int, float]]:
        """The weights that give a replay's energy for its calls' own time.

        A warmer card leaks more. So idle power is taken out as it was beside the replay, and for the calls' own time
        put back as it was beside the step.
        """
        yield at, 1.0
        if (replay := self._cells[at]).cell.part in self._pauses:
            yield from ((self._pauses[replay.cell.part], -replay.op_s), (self._pauses[0], replay.work_s))

    def _power_limit(self) -> dict[str, Amount]:
        """What the replays take together, at the limit's lower clock, less what they take apart at full clock."""
        for at, each in self._cells.items():
            if each.cell.role == "together":
                in_graphs = {cell for cell, other in self._cells.items() if not other.cell.paced_by_host}
                apart = self.total([piece for piece in self.pieces if piece.cell in in_graphs])
                weights = {at: 1.0} | {cell: -weight for cell, weight in apart.weights.items()}
                return {POWER_LIMIT: self._amount(Amount(None, each.op_s - (apart.time_s or 0.0)), weights)}
        return {}

    def _waiting(self) -> Amount:
        """The time that the operators leave, at idle power. It is unknown if some have no time."""
        if self.not_replayed:
            return Amount(flags=(Flag.NOT_REPLAYED,))
        # A step at a lower clock than the replays takes longer without waiting.
        busy_s = self.operators.time_s or 0.0
        if POWER_LIMIT in self.rest:
            busy_s += self.rest[POWER_LIMIT].time_s or 0.0
        elif self.replay_mhz and self.step_mhz:
            busy_s *= max(self.replay_mhz / self.step_mhz, 1.0)
        step, idle = self._cells[self._roles["step"]], self._roles["idle"]
        seconds = max(step.op_s - busy_s, 0.0)
        scatter_j = (half_width(mean_interval(list(step.rounds_s.values()))) or 0.0) * (self._cells[idle].mean or 0.0)
        return self._amount(Amount(None, seconds, pooling_j=scatter_j), {idle: seconds})

    def _sum(self, weights: dict[int, float]) -> float | None:
        means = [self._cells[at].mean for at in weights]
        return None if None in means else sum(w * (x or 0.0) for w, x in zip(weights.values(), means, strict=True))

    def _amount(self, amount: Amount, weights: Any) -> Amount:
        amount.weights, amount.energy_j = dict(weights), self._sum(weights)
        if amount.energy_j is not None:
            half = math.hypot(amount.pooling_j, *(weight * self._cells[at].half for at, weight in weights.items()))
            amount.energy_ci_j = amount.energy_j - half, amount.energy_j + half
        own = (trial for at in weights if self._cells[at].cell.role != "pause" for trial in self._cells[at].trials)
        amount.flags = in_order([*amount.flags, *(flag for each in own for flag in each.energy.flags)])
        return amount


def breakdown_of(manifest: Manifest, trials: Sequence[TrialResult], per: str | None = None) -> Breakdown | None:
    """Return a profile's figures, or None if it was stopped before each of its plan's cells had a trial."""
    is_whole = manifest.plan is not None and len(by_cell(trials)) == len(manifest.plan.cells)
    return Breakdown(trials, per) if is_whole else None


def with_parents(module: str) -> list[str]:
    """A module's name, after those of the modules that hold it."""
    path = module.split(".")
    return [".".join(path[: depth + 1]) for depth in range(len(path))]
