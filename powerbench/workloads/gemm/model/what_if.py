"""Changes to a GEMM's operands, ranked by the energy saved. `a` is M by K, and `b`, the weights, N by K."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.store.files import replace_file, writing
from powerbench.workloads.gemm.engines import Engine
from powerbench.workloads.gemm.model.prediction import Prediction, predict
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.number_formats import FORMATS, NumberFormat
from powerbench.workloads.gemm.steps import clear_low_bits

Matrix = NDArray[Any]
Order = NDArray[np.intp]
_SAMPLE_SIDE = 256
"""Orders and output errors are worked out from a sample of about so many rows or columns."""
PLAN = "plan.toml"
"""The name of the plan that is written beside the changed matrices."""
_PLAN_HEADER = "rounds = 6\nshort_trials = true\n"


@dataclass(frozen=True)
class ChangedOperands:
    """The two matrices after a change."""

    a: Matrix
    b: Matrix
    order: Order | None = None
    """For a reordering: the place that each row, column or k came from."""


def _finite_or_zero(values: Matrix) -> NDArray[np.float32]:
    """Return the values as float32, with infinities and NaNs set to zero."""
    return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)


def _sample_of(length: int) -> slice:
    """Return a slice that takes an evenly spaced sample from an axis of this length."""
    return slice(None, None, max(length // _SAMPLE_SIDE, 1))


def _similarity_order(rows: Matrix) -> Order:
    """Return an order of the rows that puts similar ones next to each other.

    It sorts them along the direction in which their signed logarithms, and so their high bits, differ most.
    """
    values = _finite_or_zero(rows[:, _sample_of(rows.shape[1])])
    values = np.arcsinh(values / (np.median(np.abs(values)) or 1.0)).astype(np.float64)
    values -= values.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(values.T @ values)
    direction = eigenvectors[:, -1]
    return np.argsort(values @ direction * np.sign(direction.sum() or 1.0), kind="stable")


def _reorder_rows(a: Matrix, b: Matrix, _: NumberFormat) -> ChangedOperands:
    """Reorder A's rows so that similar ones are neighbours, which permutes the output's rows."""
    order = _similarity_order(a)
    return ChangedOperands(a[order], b, order)


def _reorder_columns(a: Matrix, b: Matrix, _: NumberFormat) -> ChangedOperands:
    """Reorder the rows of `b` so that similar ones are neighbours, which permutes the output's columns."""
    order = _similarity_order(b)
    return ChangedOperands(a, b[order], order)


def _reorder_k(a: Matrix, b: Matrix, _: NumberFormat) -> ChangedOperands:
    """Reorder k in both operands so that similar columns of A are neighbours, which keeps the output."""
    order = _similarity_order(a.T)
    return ChangedOperands(np.take(a, order, axis=1), np.take(b, order, axis=1), order)


def _clear_bits(count: int, a: Matrix, b: Matrix, form: NumberFormat) -> ChangedOperands:
    """Clear the lowest `count` bits of both operands. A NaN keeps its bits, or it could become an infinity."""

    def cleared(stored: Matrix) -> Matrix:
        """Return one operand with the low bits of its finite values cleared."""
        bits = form.bits_of(stored)
        cleared_bits = clear_low_bits(bits, min(count, form.mantissa_bits), form.width, np.random.default_rng(0))
        return form.from_bits(np.where(form.non_finite(stored), bits, cleared_bits))

    return ChangedOperands(cleared(a), cleared(b))


def _prune_weights(share: float, a: Matrix, b: Matrix, _: NumberFormat) -> ChangedOperands:
    """Set the smallest `share` of B to zero. Of ties, the earliest go, so that every machine prunes alike."""
    sizes = np.abs(b.astype(np.float32)).ravel()
    count = int(share * b.size)
    limit = np.partition(sizes, count)[count]
    smaller = sizes < limit
    tied = np.flatnonzero(sizes == limit)
    smaller[tied[: count - np.count_nonzero(smaller)]] = True
    pruned = b.copy()
    pruned.reshape(-1)[smaller] = 0
    return ChangedOperands(a, pruned)


CHANGES: dict[str, Callable[[Matrix, Matrix, NumberFormat], ChangedOperands]] = {
    "reorder-rows": _reorder_rows,
    "reorder-columns": _reorder_columns,
    "reorder-k": _reorder_k,
    "clear-2-bits": partial(_clear_bits, 2),
    "clear-4-bits": partial(_clear_bits, 4),
    "prune-half": partial(_prune_weights, 0.5),
}


def _sampled_product(a: Matrix, b: Matrix) -> NDArray[np.float64]:
    """Return evenly spaced rows and columns of a·bᵀ in float64, with non-finite inputs taken as zero."""
    a_rows = _finite_or_zero(a[_sample_of(len(a))]).astype(float)
    b_rows = _finite_or_zero(b[_sample_of(len(b))]).astype(float)
    return np.asarray(a_rows @ b_rows.T)


def output_error(a: Matrix, b: Matrix, changed: ChangedOperands) -> float | None:
    """Return the norm of the change in the product over the product's norm, on a sample of it.

    It is None for a reordering, which loses nothing.
    """
    if changed.order is not None:
        return None
    before = _sampled_product(a, b)
    after = _sampled_product(changed.a, changed.b)
    return float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1.0))


@dataclass(frozen=True)
class Saving:
    """The energy that one change to the operands would save, and the error that it causes.

    The field names are keys of --json.
    """

    change: str
    saving: float
    """The share of the energy that it would save."""
    output_error: float | None
    """None if the result is the same, up to a permutation and rounding."""


def try_changes(model: Model, a_bits: Matrix, b_bits: Matrix, before: Prediction, folder: Path | None) -> list[Saving]:
    """Predict what each of CHANGES to the operands would save, and return the savings with the largest first.

    `before` is the prediction with no change. `folder` gets the changed matrices, and a plan that measures them.
    """
    engine = model.op.engine
    form = FORMATS[engine.dtype]
    a, b = (form.from_bits(np.array(bits, order="C")) for bits in (a_bits, b_bits))
    if folder is not None:
        _save_operands(folder, "unchanged", ChangedOperands(a, b))
    savings = []
    for name, change in CHANGES.items():
        changed = change(a, b, form)
        after = predict(model, form.bits_of(changed.a), form.bits_of(changed.b), before.regime, before.sms)
        savings.append(Saving(name, 1 - after.ratio / before.ratio, output_error(a, b, changed)))
        if folder is not None:
            _save_operands(folder, name, changed)
    if folder is not None:
        tables = [_plan_table(name, engine, before) for name in ("unchanged", *CHANGES)]
        replace_file(folder / PLAN, "".join([_PLAN_HEADER, *tables]).encode())
    return sorted(savings, key=lambda saving: -saving.saving)


def _save_operands(folder: Path, name: str, operands: ChangedOperands) -> None:
    """Write A, B as K by N, and the order of any reordering to the file `name`.npz."""
    arrays: dict[str, Any] = {"a": operands.a, "b": operands.b.T}
    if operands.order is not None:
        arrays["order"] = operands.order
    with writing(folder / f"{name}.npz"):
        np.savez(folder / name, **arrays)


def _plan_table(name: str, engine: Engine, prediction: Prediction) -> str:
    """Return the [[gemm]] table that measures the matrices in `name`.npz, on the prediction's share of the chip."""
    keys = {"experiment": name, "a_file": f"{name}.npz:a", "b_file": f"{name}.npz:b", **vars(engine)}
    keys |= {"sms": prediction.sms} if prediction.sms else {"regime": prediction.regime}
    return "\n[[gemm]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
