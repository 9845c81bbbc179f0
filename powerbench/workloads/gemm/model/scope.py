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

_SLACK = 0.1
"""Of a term's range. Over a short K, even random inputs leave it by 0.07."""
_MOST_GAP = 0.15
"""Of an op's time."""
_LEAST_SIDE = 256
_WORD_BYTES, _LINE_BYTES = 16, 128
"""cuBLAS's quick kernels need rows that are whole words. The cache keeps lines."""
_STRETCH = 1.5
"""A size may be beyond those of the fit by this factor, and is not remarked on."""
_FARTHEST = 5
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
    own, chip = replace(model.op, shape=shape), model.chip
    if regime is None and sms is None:
        regime = "full" if chip and any(op.sms == chip.multiprocessors for op in chip.measured) else own.regime
    if sms == own.sms if sms else regime == own.regime:
        return own
    if chip is None:
        raise PowerbenchError(
            f"this model knows only {printable(model.op.label)}. For another share of the chip, "
            f"give `model fit` a run of `powerbench run shapes --dtype {own.engine.dtype}` too."
        )
    if sms is None or sms == chip.multiprocessors:
        return replace(own, regime="full", sms=None)
    if sms not in (parts := sm_counts(chip.multiprocessors)):
        raise PowerbenchError(
            f"{printable(model.device)} has {chip.multiprocessors} multiprocessors, which its driver divides in steps "
            f"of {min(parts, default=chip.multiprocessors)}, so it has no part of {shortened(str(sms))}"
        )
    return replace(own, regime="uncapped", sms=sms)


def unlike_inputs(model: Model, found: Sequence[dict[str, float]]) -> list[str]:
    """`found` has the activity with each operand that may be streamed."""
    said = {
        name: f"{TERMS[name]}: {each[name]:.2f}, and the fit saw {term.least:.2f} to {term.most:.2f}"
        for each in reversed(found)
        for name, term in model.terms.items()
        if max(term.least - each[name], each[name] - term.most) > _SLACK * max(term.most - term.least, 0.01)
    }
    return list(said.values())


def beyond(model: Model, op: GemmOp) -> list[str]:
    """The reasons to give no watts or joules for this op."""
    side = min(op.shape)
    thin = f"a side of {side} leaves the multipliers waiting for memory, so the true ratio is nearer to 1"
    if model.chip is None or op == model.op:
        return [thin] if side < min(_LEAST_SIDE, *model.op.shape) else []
    said = _sizes(model.chip, op, _FARTHEST)
    if _straddles(model.chip, op, _WORD_BYTES):
        said.append(f"N or K is no multiple of {_elements(op, _WORD_BYTES)}, so cuBLAS may take a far slower kernel")
    return said


def unlike_op(chip: Chip, op: GemmOp, capped: bool, time_s: float) -> list[str]:
    """The reasons to doubt this op's watts and joules."""
    said = _sizes(chip, op, _STRETCH)
    if _straddles(chip, op, _LINE_BYTES):
        aligned = f"K is no multiple of {_elements(op, _LINE_BYTES)}"
        said.append(f"{aligned}, so rows straddle the cache's lines and the true cost may be a fifth higher")
    if capped and op.sms:
        said.append("a part of the chip at the power limit, which the fit saw only on the whole chip")
    if op.sms and chip.gap_s > _MOST_GAP * time_s:
        said.append("so short a GEMM on a part of the chip, which the fit saw only with a longer wait for each launch")
    return said


def _sizes(chip: Chip, op: GemmOp, factor: float) -> list[str]:
    """Those that are too small, or larger than the fit's by this factor."""
    found = extents(op.shape, op.sms or chip.multiprocessors)
    return [
        f"{EXTENTS[name]}: {found[name]:,}, and the fit saw {least:,} to {most:,}"
        for name, (least, most) in chip.seen.items()
        if not least / _STRETCH <= found[name] <= most * factor
    ]


def _elements(op: GemmOp, size_bytes: int) -> int:
    return size_bytes // FORMATS[op.engine.dtype].size_bytes


def _straddles(chip: Chip, op: GemmOp, size_bytes: int) -> bool:
    _, n, k = op.shape
    return bool(k % _elements(op, size_bytes) or n % _elements(op, _WORD_BYTES)) and not chip.measurement(op)
