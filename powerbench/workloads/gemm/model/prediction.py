"""Predicts the cost of a GEMM on a user's operands, from a fitted model."""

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
from powerbench.workloads.gemm.model.scope import input_caveats, op_asked, op_caveats, reasons_for_ratio_only
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.number_formats import FORMATS

_Interval = tuple[float, float]
_NEAR_LIMIT_SHARE = 0.015
"""Over whole oscillations, a capped card's mean power is within this share of its limit."""


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A GEMM's predicted cost, with 95% intervals. The field names are keys of `predict --json`.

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
    """Predict the energy, power and time of a GEMM of these operands. `a` and `b` are words of bits, M and N by K."""
    op = op_asked(model, (len(a), len(b), a.shape[1]), regime, sms)
    activities = [activity(a, b, FORMATS[op.engine.dtype], side) for side in _possibly_streamed(model, op)]
    energies_j = [model.energy_j(shares) for shares in activities]
    caveats = input_caveats(model, activities)
    ratio_only_reasons = reasons_for_ratio_only(model, op)
    if model.chip is None or op == model.op:
        prediction = _predict_from_terms(model, op, energies_j[0])
    else:
        prediction = _predict_from_chip(model, model.chip, op, energies_j)
        if not ratio_only_reasons:
            caveats += op_caveats(model.chip, op, bool(prediction.capped))
    if ratio_only_reasons:
        prediction = _ratio_only(op, prediction.ratio, prediction.ratio_ci)
    return replace(prediction, outside=(*caveats, *ratio_only_reasons))


def _possibly_streamed(model: Model, op: GemmOp) -> tuple[Streamed, ...]:
    """Return the operand that this op's kernel streams, or both if the fit did not find out which."""
    if model.chip is None or op == model.op:
        return (model.streamed,)
    measured = model.chip.measurement(op)
    if measured is None or measured.swapped is None:
        return (model.streamed, model.held) if model.chip.tiling.may_swap_operands else (model.streamed,)
    return (model.held if measured.swapped else model.streamed,)


def _interval(relative_error: float, *predicted: float) -> _Interval:
    """Return the range of true values from which any of these predictions is off by at most `relative_error`."""
    return min(predicted) / (1 + relative_error), max(predicted) / max(1 - relative_error, 0.01)


def _ratio_only(op: GemmOp, ratio: float, ratio_ci: _Interval) -> Prediction:
    """Return a prediction that has only the ratio to random inputs, with no watts, joules or time."""
    return Prediction(shape=op.shape, regime=op.regime, sms=op.sms, ratio=ratio, ratio_ci=ratio_ci)


def _predict_from_terms(model: Model, op: GemmOp, energy_j: float) -> Prediction:
    """Predict from the model's activity terms alone, which give the inputs `energy_j`.

    Any op but the one that they were fitted to gets only a ratio.
    """
    time_s = model.time_per_op_s
    ratio = energy_j / model.random_j
    prediction = _ratio_only(op, ratio, _interval(model.reach, ratio))
    if op != model.op:
        return prediction
    if op.regime == "uncapped":
        time_ci_s = _interval(model.reach, time_s)
        prediction = replace(prediction, time_per_op_s=time_s, time_per_op_ci_s=time_ci_s, capped=False)
    error_on_any_card = math.hypot(model.reach, model.cards)
    return replace(
        prediction,
        power_w=energy_j / time_s,
        power_ci_w=_interval(error_on_any_card, energy_j / time_s),
        energy_per_op_j=energy_j,
        energy_per_op_ci_j=_interval(error_on_any_card, energy_j),
        random_energy_per_op_j=model.random_j,
        measured_shape=True,
    )


def _predict_from_chip(model: Model, chip: Chip, op: GemmOp, energies_j: Sequence[float]) -> Prediction:
    """Predict another shape or share of the chip than the model's own, from the chip's prices.

    `energies_j` is what the inputs cost in the model's own op, for each operand that may be streamed. The errors for
    the inputs and for the shape are independent. Intervals span either operand being streamed.
    """
    levels = [chip.level(energy_j) for energy_j in energies_j]
    mean_level = fmean(levels)
    random_level = chip.level(model.random_j)
    cost = chip.cost(op, mean_level)
    random_cost = chip.cost(op, random_level)
    cases = [chip.cost(op, level) for level in levels]
    ratios = [case.energy_j / random_cost.energy_j for case in cases]

    # Inputs count for more on a larger part of the chip, whose idle power is a smaller share, and so does their error.
    costlier_level = chip.level((1 + model.reach) * fmean(energies_j))
    inputs_error = max(model.reach, chip.cost(op, costlier_level).energy_j / cost.energy_j - 1)

    measured = chip.measurement(op)
    level_distance = min(abs(mean_level - level) for level in (measured.levels if measured else [random_level]))
    ratio_error = math.hypot(inputs_error, level_distance * chip.reach.ratio)
    energy_error, power_error, time_error = (
        math.hypot(model.cards, ratio_error) if measured else math.hypot(model.cards, inputs_error, shape_error)
        for shape_error in (chip.reach.energy, chip.reach.power, chip.reach.time)
    )
    limit_w = chip.limit_w or math.inf
    low_w, high_w = _interval(power_error, *(case.uncapped_w for case in cases))
    return replace(
        _ratio_only(op, cost.energy_j / random_cost.energy_j, _interval(ratio_error, *ratios)),
        power_w=cost.energy_j / cost.time_s,
        power_ci_w=(min(low_w, (1 - _NEAR_LIMIT_SHARE) * limit_w), min(high_w, (1 + _NEAR_LIMIT_SHARE) * limit_w)),
        energy_per_op_j=cost.energy_j,
        energy_per_op_ci_j=_interval(energy_error, *(case.energy_j for case in cases)),
        time_per_op_s=cost.time_s,
        time_per_op_ci_s=_interval(time_error, *(case.time_s for case in cases)),
        random_energy_per_op_j=random_cost.energy_j,
        capped=cost.uncapped_w > limit_w,
        measured_shape=measured is not None,
    )
