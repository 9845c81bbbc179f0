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
from powerbench.workloads.gemm.model.prediction import Prediction, predict
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.number_formats import FORMATS, NumberFormat
from powerbench.workloads.gemm.steps import clear_low_bits

Matrix = NDArray[Any]
Order = NDArray[np.intp]
_SAMPLED = 256
PLAN = "plan.toml"


@dataclass(frozen=True)
class Operands:
    """The two matrices after a change."""

    a: Matrix
    b: Matrix
    order: Order | None = None
    """For a reordering: the place that each row, column or k came from."""


def _finite(values: Matrix) -> NDArray[np.float32]:
    return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)


def _alike_together(rows: Matrix) -> Order:
    """Sorts rows along the direction in which their signed logarithms, and so their high bits, differ most."""
    values = _finite(rows[:, :: max(rows.shape[1] // _SAMPLED, 1)])
    values = np.arcsinh(values / (np.median(np.abs(values)) or 1.0)).astype(np.float64)
    values -= values.mean(axis=0)
    direction = np.linalg.eigh(values.T @ values)[1][:, -1]
    return np.argsort(values @ direction * np.sign(direction.sum() or 1.0), kind="stable")


def _rows(a: Matrix, b: Matrix, _: NumberFormat) -> Operands:
    return Operands(a[order := _alike_together(a)], b, order)


def _columns(a: Matrix, b: Matrix, _: NumberFormat) -> Operands:
    return Operands(a, b[order := _alike_together(b)], order)


def _k(a: Matrix, b: Matrix, _: NumberFormat) -> Operands:
    order = _alike_together(a.T)
    return Operands(np.take(a, order, axis=1), np.take(b, order, axis=1), order)


def _cleared(count: int, a: Matrix, b: Matrix, form: NumberFormat) -> Operands:
    """Clears the lowest bits of both operands. A NaN keeps its bits, or it could become an infinity."""

    def cleared(stored: Matrix) -> Matrix:
        bits = form.bits_of(stored)
        fewer = clear_low_bits(bits, min(count, form.mantissa_bits), form.width, np.random.default_rng(0))
        return form.from_bits(np.where(form.non_finite(stored), bits, fewer))

    return Operands(cleared(a), cleared(b))


def _pruned(share: float, a: Matrix, b: Matrix, _: NumberFormat) -> Operands:
    """Sets the smallest weights to zero. Of those that tie, the earliest go, so that every machine prunes alike."""
    pruned, sizes, count = b.copy(), np.abs(b.astype(np.float32)).ravel(), int(share * b.size)
    limit = np.partition(sizes, count)[count]
    smaller = sizes < limit
    smaller[np.flatnonzero(sizes == limit)[: count - np.count_nonzero(smaller)]] = True
    pruned.reshape(-1)[smaller] = 0
    return Operands(a, pruned)


CHANGES: dict[str, Callable[[Matrix, Matrix, NumberFormat], Operands]] = {
    "reorder-rows": _rows,
    "reorder-columns": _columns,
    "reorder-k": _k,
    "clear-2-bits": partial(_cleared, 2),
    "clear-4-bits": partial(_cleared, 4),
    "prune-half": partial(_pruned, 0.5),
}


def output_error(a: Matrix, b: Matrix, changed: Operands) -> float | None:
    """The norm of the change in C over that of C, on a sample of it. None for a reordering, which loses nothing."""
    if changed.order is not None:
        return None
    rows, columns = (slice(None, None, max(len(each) // _SAMPLED, 1)) for each in (a, b))
    before, after = (
        _finite(x[rows]).astype(float) @ _finite(y[columns]).astype(float).T
        for x, y in ((a, b), (changed.a, changed.b))
    )
    return float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1.0))


@dataclass(frozen=True)
class Saving:
    """What one change would save and lose. The field names are keys of --json."""

    change: str
    saving: float
    """As a share of the energy."""
    output_error: float | None
    """None if the result is the same, up to a permutation and rounding."""


def try_changes(model: Model, a_bits: Matrix, b_bits: Matrix, before: Prediction, folder: Path | None) -> list[Saving]:
    """Each change's saving, best first. `folder` gets the changed matrices, and a plan that measures them."""
    engine = model.op.engine
    form = FORMATS[engine.dtype]
    a, b = (form.from_bits(np.array(each, order="C")) for each in (a_bits, b_bits))
    tried, tables = [], []
    for name, change in {"unchanged": lambda a, b, _: Operands(a, b), **CHANGES}.items():
        changed = change(a, b, form)
        if name in CHANGES:
            after = predict(model, form.bits_of(changed.a), form.bits_of(changed.b), before.regime, before.sms)
            tried.append(Saving(name, 1 - after.ratio / before.ratio, output_error(a, b, changed)))
        if folder is not None:
            arrays: dict[str, Any] = {"a": changed.a, "b": changed.b.T, "order": changed.order}
            with writing(folder / f"{name}.npz"):
                np.savez(folder / name, **{key: each for key, each in arrays.items() if each is not None})
            keys = {"experiment": name, "a_file": f"{name}.npz:a", "b_file": f"{name}.npz:b", **vars(engine)}
            keys |= {"sms": before.sms} if before.sms else {"regime": before.regime}
            tables.append("\n[[gemm]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    if folder is not None:
        replace_file(folder / PLAN, "".join(["rounds = 6\nshort_trials = true\n", *tables]).encode())
    return sorted(tried, key=lambda each: -each.saving)
