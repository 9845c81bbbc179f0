"""Which GEMM a model is asked about, and the ways in which that is unlike what it was fitted to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from powerbench.backends.protocol import sm_counts
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.setting import Regime
from powerbench.core.spelling import suggestion
from powerbench.workloads.gemm.cell import GemmOp, Shape
from powerbench.workloads.gemm.model.activity import TERMS
from powerbench.workloads.gemm.model.chip import EXTENTS, Chip, extents
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.number_formats import FORMATS

_ACTIVITY_SLACK = 0.1
"""An activity may leave the fit's range by this share of it. Over a short K, even random inputs leave it by 0.07."""
_LEAST_ACTIVITY_RANGE = 0.01
"""An activity that hardly varied in the fit still gets the slack of a range this wide."""
_LEAST_SIDE = 256
"""A shorter side leaves the multipliers waiting for memory."""
_WORD_BYTES = 16
"""cuBLAS's quick kernels need rows that are a multiple of this."""
_CACHE_LINE_BYTES = 128
_UNREMARKED_FACTOR = 1.5
"""A size may be beyond those of the fit by this factor, and is not remarked on."""
_FARTHEST_FACTOR = 5
"""Up to this factor a size may be larger than any in the fit, and still gets watts and joules."""


def op_asked(model: Model, shape: Shape, regime: str | None, sms: int | None) -> GemmOp:
    """Return the GEMM of this shape on the share of the chip that was asked for.

    The default is the whole chip, which is the cost in use. A model that knows only its own share answers for that.
    """
    if regime is not None and regime not in get_args(Regime):
        quoted = printable(shortened(repr(regime)))
        raise PowerbenchError(f"{quoted} is not a regime. {suggestion(regime, get_args(Regime))}")
    if sms is not None and sms < 1:
        raise PowerbenchError(f"--sms counts multiprocessors from 1 up, and is {shortened(str(sms))}")
    if sms is not None and regime == "full":
        raise PowerbenchError("--regime full is the whole chip, and --sms a part of it. Give one of them.")
    fitted_op = replace(model.op, shape=shape)
    chip = model.chip
    if regime is None and sms is None:
        knows_whole_chip = chip and any(op.sms == chip.multiprocessors for op in chip.measured)
        regime = "full" if knows_whole_chip else fitted_op.regime
    is_fitted_share = (sms == fitted_op.sms) if sms else (regime == fitted_op.regime)
    if is_fitted_share:
        return fitted_op
    if chip is None:
        raise PowerbenchError(
            f"this model knows only {printable(model.op.label)}. For another share of the chip, "
            f"give `model fit` a run of `powerbench run shapes --dtype {fitted_op.engine.dtype}` too."
        )
    if sms is None or sms == chip.multiprocessors:
        return replace(fitted_op, regime="full", sms=None)
    parts = sm_counts(chip.multiprocessors)
    if sms not in parts:
        raise PowerbenchError(
            f"{printable(model.device)} has {chip.multiprocessors} multiprocessors, which its driver divides in steps "
            f"of {min(parts, default=chip.multiprocessors)}, so it has no part of {shortened(str(sms))}"
        )
    return replace(fitted_op, regime="uncapped", sms=sms)


def input_caveats(model: Model, activities: Sequence[dict[str, float]]) -> list[str]:
    """Return a remark for each activity of the inputs that lies outside the range that the fit saw.

    `activities` has them for each operand that may be streamed. Where several are outside, the first is quoted.
    """
    remarks = {}
    for activity in reversed(activities):
        for name, term in model.terms.items():
            excess = max(term.least - activity[name], activity[name] - term.most)
            if excess > _ACTIVITY_SLACK * max(term.most - term.least, _LEAST_ACTIVITY_RANGE):
                seen = f"{term.least:.2f} to {term.most:.2f}"
                remarks[name] = f"{TERMS[name]}: {activity[name]:.2f}, and the fit saw {seen}"
    return list(remarks.values())


def reasons_for_ratio_only(model: Model, op: GemmOp) -> list[str]:
    """Return the reasons why this op is too unlike the fit's to get watts or joules. It is empty if there are none."""
    if model.chip is None or op == model.op:
        side = min(op.shape)
        if side >= min(_LEAST_SIDE, *model.op.shape):
            return []
        return [f"a side of {side} leaves the multipliers waiting for memory, so the true ratio is nearer to 1"]
    reasons = _sizes_out_of_range(model.chip, op, _FARTHEST_FACTOR)
    if _is_misaligned(model.chip, op, _WORD_BYTES):
        multiple = _elements_in(op, _WORD_BYTES)
        reasons.append(f"N or K is no multiple of {multiple}, so cuBLAS may take a far slower kernel")
    return reasons


def op_caveats(chip: Chip, op: GemmOp, capped: bool) -> list[str]:
    """Return the reasons to doubt the watts and joules that are predicted for this op."""
    reasons = _sizes_out_of_range(chip, op, _UNREMARKED_FACTOR)
    if _is_misaligned(chip, op, _CACHE_LINE_BYTES):
        cause = f"K is no multiple of {_elements_in(op, _CACHE_LINE_BYTES)}"
        reasons.append(f"{cause}, so rows straddle the cache's lines and the true cost may be a fifth higher")
    if capped and op.sms:
        reasons.append("a part of the chip at the power limit, which the fit saw only on the whole chip")
    return reasons


def _sizes_out_of_range(chip: Chip, op: GemmOp, factor: float) -> list[str]:
    """Return a remark for each of an op's sizes that is well below the fit's least, or over `factor` times its most."""
    sizes = extents(op.shape, op.sms or chip.multiprocessors)
    return [
        f"{EXTENTS[name]}: {sizes[name]:,}, and the fit saw {least:,} to {most:,}"
        for name, (least, most) in chip.seen.items()
        if not least / _UNREMARKED_FACTOR <= sizes[name] <= most * factor
    ]


def _elements_in(op: GemmOp, size_bytes: int) -> int:
    """Return how many of an op's input elements fit in so many bytes."""
    return size_bytes // FORMATS[op.engine.dtype].size_bytes


def _is_misaligned(chip: Chip, op: GemmOp, k_alignment_bytes: int) -> bool:
    """Whether the fit lacks this op, and its K is no multiple of so many bytes or its N no multiple of 16 bytes."""
    _, n, k = op.shape
    has_remainder = bool(k % _elements_in(op, k_alignment_bytes) or n % _elements_in(op, _WORD_BYTES))
    return has_remainder and not chip.measurement(op)
