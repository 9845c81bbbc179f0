"""What a model says of a user's operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from numpy.typing import NDArray

from powerbench.core.setting import Regime
from powerbench.workloads.gemm.cell import GemmOp
from powerbench.workloads.gemm.model.activity import Streamed, activity
from powerbench.workloads.gemm.model.chip import Chip
from powerbench.workloads.gemm.model.scope import beyond, op_asked, unlike_inputs, unlike_op
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.number_formats import FORMATS

_Interval = tuple[float, float]
_AT_LIMIT = 0.015
"""Over whole swings, a capped card's mean power is this near to its limit."""


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A GEMM's cost, with 95% intervals. The field names are keys of `predict --json`.

    It has only the ratio where the model cannot tell the rest.
    """

    shape: tuple[int, int, int]
    regime: Regime
    sms: int | None
    """None is the whole chip."""
    ratio: float
    """Its energy over that of random inputs of the same shape, in the same regime."""
    ratio_ci: _Interval
    power_w: float | None = None
    power_ci_w: _Interval | None = None
    energy_per_op_j: float | None = None
    energy_per_op_ci_j: _Interval | None = None
    time_per_op_s: float | None = None
    time_per_op_ci_s: _Interval | None = None
    random_energy_per_op_j: float | None = None
    capped: bool | None = None
    """Whether the power limit slows it down."""
    measured_shape: bool = False
    """Whether the fit had this shape on this share of the chip, which narrows the intervals."""
    outside: tuple[str, ...] = ()
    """The ways in which it is unlike all that the model has seen. The intervals do not allow for them."""


def predict(
    model: Model, a: NDArray[Any], b: NDArray[Any], regime: str | None = None, sms: int | None = None
) -> Prediction:
    """What these operands would cost. `a` and `b` are words, M and N by K."""
    op = op_asked(model, (len(a), len(b), a.shape[1]), regime, sms)
    found = [activity(a, b, FORMATS[op.engine.dtype], side) for side in _streamed(model, op)]
    energies_j = [model.energy_j(each) for each in found]
    outside, far = unlike_inputs(model, found), beyond(model, op)
    if model.chip is None or op == model.op:
        whole = _as_fitted(model, op, energies_j[0])
    else:
        whole = _on_chip(model, model.chip, op, energies_j)
        outside += [] if far else unlike_op(model.chip, op, bool(whole.capped), whole.time_per_op_s or 0.0)
    return replace(_only_ratio(op, whole.ratio, whole.ratio_ci) if far else whole, outside=(*outside, *far))


def _streamed(model: Model, op: GemmOp) -> tuple[Streamed, ...]:
    """The operands that this op's kernel may stream."""
    if model.chip is None or op == model.op:
        return (model.streamed,)
    known = model.chip.measurement(op)
    if known is None or known.swapped is None:
        return model.streamed, model.held
    return (model.held if known.swapped else model.streamed,)


def _around(reach: float, *values: float) -> _Interval:
    return min(values) / (1 + reach), max(values) / max(1 - reach, 0.01)


def _only_ratio(op: GemmOp, ratio: float, ratio_ci: _Interval) -> Prediction:
    return Prediction(shape=op.shape, regime=op.regime, sms=op.sms, ratio=ratio, ratio_ci=ratio_ci)


def _as_fitted(model: Model, op: GemmOp, fitted_j: float) -> Prediction:
    energy_j, random_j = fitted_j - model.gap_j, model.random_j - model.gap_j
    time_s = model.time_per_op_s - model.gap_s
    found = _only_ratio(op, energy_j / random_j, _around(model.reach, energy_j / random_j))
    if op != model.op:
        return found
    reach = math.hypot(model.reach, model.cards)
    if op.regime == "uncapped":
        times_s = _around(model.reach, time_s, model.time_per_op_s)
        found = replace(found, time_per_op_s=time_s, time_per_op_ci_s=times_s, capped=False)
    return replace(
        found,
        power_w=energy_j / time_s,
        power_ci_w=_around(reach, energy_j / time_s),
        energy_per_op_j=energy_j,
        energy_per_op_ci_j=_around(reach, energy_j),
        random_energy_per_op_j=random_j,
        measured_shape=True,
    )


def _on_chip(model: Model, chip: Chip, op: GemmOp, energies_j: Sequence[float]) -> Prediction:
    """The doubts about the inputs and about the shape are independent.

    Intervals span either operand being streamed, and the gap being there or not: it was seen to go at one op alone.
    """
    levels, random_level = [chip.level(each) for each in energies_j], chip.level(model.random_j)
    level, known = fmean(levels), chip.measurement(op)
    found, random = chip.cost(op, level), chip.cost(op, random_level)
    cases = [(each, with_gap) for each in levels for with_gap in (False, True)]
    times_s, joules, wanted_w = zip(*(chip.cost(op, *case) for case in cases), strict=True)
    away = min(abs(level - each) for each in (known.levels if known else [random_level]))
    ratio_reach = math.hypot(model.reach, away * chip.reach.ratio)
    energy_reach, power_reach, time_reach = (
        math.hypot(model.cards, ratio_reach) if known else math.hypot(model.cards, model.reach, each)
        for each in (chip.reach.energy, chip.reach.power, chip.reach.time)
    )
    limit_w = chip.limit_w or math.inf
    low_w, high_w = _around(power_reach, *wanted_w)
    ratios = [chip.cost(op, each).energy_j / random.energy_j for each in levels]
    return replace(
        _only_ratio(op, found.energy_j / random.energy_j, _around(ratio_reach, *ratios)),
        power_w=found.energy_j / found.time_s,
        power_ci_w=(min(low_w, (1 - _AT_LIMIT) * limit_w), min(high_w, (1 + _AT_LIMIT) * limit_w)),
        energy_per_op_j=found.energy_j,
        energy_per_op_ci_j=_around(energy_reach, *joules),
        time_per_op_s=found.time_s,
        time_per_op_ci_s=_around(time_reach, *times_s),
        random_energy_per_op_j=random.energy_j,
        capped=found.wanted_w > limit_w,
        measured_shape=known is not None,
    )
