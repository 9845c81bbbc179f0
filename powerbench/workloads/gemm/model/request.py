"""`powerbench.predict`, and what it shares with the command."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError
from powerbench.workloads.gemm.model import prediction
from powerbench.workloads.gemm.model.prediction import Prediction
from powerbench.workloads.gemm.model.stored import Model, model_for
from powerbench.workloads.gemm.own_operands import Side, Tensor, check_shapes, common_dtype
from powerbench.workloads.gemm.tensor_files import MOST_ELEMENTS


@dataclass(frozen=True)
class Request:
    """A model, and two operands as words of its type, M and N by K."""

    model: Model
    a: NDArray[Any]
    b: NDArray[Any]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, a: Tensor, b: Tensor, dtype: str | None, path: Path | None) -> "Request":
        check_shapes(a, b)
        model = model_for(dtype or common_dtype((a, b)), path)
        (a_bits, b_bits), conversions = zip(*(each.bits(model.op.engine.dtype) for each in (a, b)), strict=True)
        return cls(model, a_bits, b_bits, tuple(filter(None, conversions)))

    def predict(self, regime: str | None, sms: int | None) -> Prediction:
        return replace(prediction.predict(self.model, self.a, self.b, regime, sms), notes=self.notes)


def predict(
    a: NDArray[Any],
    b: NDArray[Any],
    *,
    dtype: object = None,
    regime: str | None = None,
    sms: int | None = None,
    model: str | os.PathLike[str] | None = None,
) -> Prediction:
    """What `a @ b` would cost, as `powerbench predict` tells it. It needs no GPU.

    `a` is M by K, with any leading axes as rows, and `b` is K by N. `regime="full"` is the whole chip, and `sms` a
    part of it. The default is the part that the model was fitted on. `model` is a file from `powerbench model fit`.
    """
    from powerbench.workloads.gemm.arrays import gemm_dtype

    tensors = _tensor(a, "A"), _tensor(b, "B")
    if tensors[0].rows.shape[1] != tensors[1].rows.shape[1]:
        raise PowerbenchError(
            f"{a.shape} and {b.shape} do not multiply. `b` is K by N: a linear layer's is `weight.T`."
        )
    name = None if dtype is None else gemm_dtype(dtype)
    return Request.of(*tensors, name, None if model is None else Path(model)).predict(regime, sms)


def _tensor(array: NDArray[Any], side: Side) -> Tensor:
    if not isinstance(array, np.ndarray):
        raise PowerbenchError(f"predict takes NumPy arrays, not a {type(array).__name__}. Convert it first.")
    if array.dtype.kind not in "fiuV" or array.dtype.names:
        raise PowerbenchError(f"{side} holds {array.dtype.name}, which no GEMM multiplies")
    if not 0 < array.size <= MOST_ELEMENTS or array.ndim == 0 or (side == "B" and array.ndim > 2):
        raise PowerbenchError(
            f"{side} has the shape {array.shape}, and must be a matrix of 1 to {MOST_ELEMENTS:,} elements"
        )
    rows = array.T if side == "B" and array.ndim == 2 else array.reshape(-1, array.shape[-1])
    return Tensor(side.lower(), False, side, rows)
