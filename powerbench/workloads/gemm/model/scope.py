"""Which GEMM a model is asked about, and the ways in which that is unlike what it was fitted to."""

from dataclasses import replace
from typing import get_args

import numpy as np

from powerbench.backends.protocol import sm_counts
from powerbench.core.cell import Regime
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.spelling import suggestion
from powerbench.workloads.gemm.cell import GemmOp, Shape
from powerbench.workloads.gemm.model.activity import TERMS
from powerbench.workloads.gemm.model.chip import EXTENTS, extents
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.number_formats import FORMATS

_SLACK = 0.05
_LEAST_SIDE = 256
_LINE_BYTES = 128
_STRETCH = 1.5
"""A size may be beyond those of the fit by this factor."""


def op_asked(model: Model, shape: Shape, regime: str | None, sms: int | None) -> GemmOp:
    """The GEMM of this shape on the share of the chip that was asked for, or else on the model's own."""
    if regime is not None and regime not in get_args(Regime):
        raise PowerbenchError(f"{_quoted(regime)} is not a regime. {suggestion(str(regime), get_args(Regime))}")
    if sms is not None and (not isinstance(sms, int | np.integer) or sms < 1):
        raise PowerbenchError(f"`sms` is a whole number from 1 up, not {_quoted(sms)}")
    if sms is not None and regime == "full":
        raise PowerbenchError("the full regime uses the whole chip, and `sms` a part of it. Give one of them.")
    own, chip = replace(model.op, shape=shape), model.chip
    if sms == own.sms if sms else regime in (None, own.regime):
        return own
    if chip is None:
        raise PowerbenchError(
            f"this model knows only {printable(model.op.label)}. For another share of the chip, "
            f"fit one with a run of `powerbench run shapes --dtype {own.engine.dtype}` too."
        )
    if sms is None or sms == chip.multiprocessors:
        return replace(own, regime="full", sms=None)
    if sms > chip.multiprocessors:
        raise PowerbenchError(f"{printable(model.device)} has {chip.multiprocessors} multiprocessors, and not {sms}")
    return replace(own, regime="uncapped", sms=int(sms))


def unlike_inputs(model: Model, found: dict[str, float]) -> list[str]:
    return [
        f"{TERMS[name]}: {found[name]:.2f}, and the fit saw {term.least:.2f} to {term.most:.2f}"
        for name, term in model.terms.items()
        if max(term.least - found[name], found[name] - term.most) > _SLACK * max(term.most - term.least, 0.01)
    ]


def unlike_op(model: Model, op: GemmOp) -> list[str]:
    chip, side = model.chip, min(op.shape)
    if chip is None or op == model.op:
        thin = f"a side of {side} leaves the multipliers waiting for memory, so the true ratio is nearer to 1"
        return [thin] if side < min(_LEAST_SIDE, *model.op.shape) else []
    found = extents(op.shape, op.sms or chip.multiprocessors)
    said = [
        f"{EXTENTS[name]}: {found[name]:,}, and the fit saw {least:,} to {most:,}"
        for name, (least, most) in chip.seen.items()
        if not least / _STRETCH <= found[name] <= most * _STRETCH
    ]
    (_, n, k), size_bytes = op.shape, FORMATS[op.engine.dtype].size_bytes
    if (n % 8 or k * size_bytes % _LINE_BYTES) and not chip.measurement(op):
        aligned = f"N is no multiple of 8, or K of {_LINE_BYTES // size_bytes}"
        said.append(f"{aligned}, so rows straddle the cache's lines and the true cost is higher")
    if op.sms and op.sms not in (parts := sm_counts(chip.multiprocessors)):
        said.append(f"{op.sms} multiprocessors: the driver divides this chip in steps of {parts[0]}")
    return said


def _quoted(value: object) -> str:
    return printable(shortened(repr(value)))
