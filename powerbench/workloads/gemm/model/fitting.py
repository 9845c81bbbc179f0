"""Fits energy as a sum of activities, none of which may save energy, for the least relative error."""

from collections.abc import Sequence
from statistics import median

import numpy as np
from scipy.optimize import nnls

from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.core.trace import Bools, Floats
from powerbench.workloads.gemm.model.activity import Streamed
from powerbench.workloads.gemm.model.stored import Model, PatternErrors, Term
from powerbench.workloads.gemm.model.training import FAMILIES, USER_FAMILY, Example

_LEAST_EXAMPLES = 40
_LEAST_FAMILIES = 4


def fit(device: Device, examples: Sequence[Example]) -> Model:
    """Fit a model of one op's energy to examples of its inputs, with its errors on each held-out family of patterns."""
    families = _family_masks(examples)
    random_rows = [row for row, example in enumerate(examples) if example.is_random]
    if len(examples) < _LEAST_EXAMPLES or len(families) < _LEAST_FAMILIES or not random_rows:
        raise PowerbenchError(
            f"a fit needs random inputs, and {_LEAST_EXAMPLES} inputs from {_LEAST_FAMILIES} families of patterns. "
            f"These runs have {len(examples)} from {len(families) or 1}. `powerbench run training` gathers them."
        )
    energy_j = np.array([example.energy_j for example in examples])
    designs = {
        side: np.array([[1.0, *example.activity[side].values()] for example in examples])
        for side in examples[0].activity
    }
    # Weights cannot be negative, and that of the Hamming weight may be of either sign.
    hamming_design = np.array([[1.0, example.hamming_weight, -example.hamming_weight] for example in examples])
    constant_design = hamming_design[:, :1]

    def best_streamed(rows: Bools) -> Streamed:
        """Return the operand which, taken as the streamed one, fits these examples best."""
        return min(designs, key=lambda side: _relative_errors(designs[side], energy_j, rows, rows).mean())

    errors_by_family = {}
    for name, held_out in families.items():
        predictors = designs[best_streamed(~held_out)], hamming_design, constant_design
        errors_by_family[name] = np.array(
            [_relative_errors(design, energy_j, ~held_out, held_out) for design in predictors]
        )
    all_errors = np.concatenate(list(errors_by_family.values()), axis=1)

    streamed = best_streamed(np.ones(len(examples), bool))
    fixed_j, *terms_j = _fit_weights(designs[streamed], energy_j)
    activity_columns = designs[streamed].T[1:]
    terms = {
        name: Term(
            joules=rounded(term_j),
            random=rounded(column[random_rows].mean()),
            least=rounded(column.min()),
            most=rounded(column.max()),
        )
        for name, term_j, column in zip(examples[0].activity[streamed], terms_j, activity_columns, strict=True)
    }
    return Model(
        device=device.name,
        simulated=device.simulated,
        op=examples[0].op,
        streamed=streamed,
        cells=len(examples),
        time_per_op_s=rounded(median(example.time_s for example in examples)),
        fixed_j=rounded(max(fixed_j, 1e-6 * energy_j.min())),
        terms=terms,
        error=_mean_errors(all_errors),
        by_family={name: _mean_errors(errors) for name, errors in errors_by_family.items()},
        reach=rounded(np.quantile(all_errors[0], 0.95)),
    )


def _family_masks(examples: Sequence[Example]) -> dict[str, Bools]:
    """Return a mask of the examples in each family that can be held out: one that has some of them, but not all."""
    masks = {name: np.array([name in example.families for example in examples]) for name in (*FAMILIES, USER_FAMILY)}
    return {name: mask for name, mask in masks.items() if mask.any() and not mask.all()}


def _mean_errors(errors: Floats) -> PatternErrors:
    """Average three rows of errors: those of the model, of the Hamming weight, and of a constant."""
    return PatternErrors(*map(rounded, errors.mean(axis=1)))


def _relative_errors(design: Floats, energy_j: Floats, trained: Bools, tested: Bools) -> Floats:
    """Fit weights to the rows `trained`, and return the absolute relative error of energy in the rows `tested`."""
    predicted_j = design[tested] @ _fit_weights(design[trained], energy_j[trained])
    return np.asarray(np.abs(predicted_j / energy_j[tested] - 1))


def _fit_weights(design: Floats, energy_j: Floats) -> Floats:
    """Return the non-negative weights of a design's columns that give these energies with the least relative error."""
    weights, _ = nnls(design / energy_j[:, None], np.ones(len(energy_j)), maxiter=100 * design.shape[1])
    return np.asarray(weights)


def rounded(value: float) -> float:
    """Round a value to the five significant digits that a model's file keeps."""
    return float(f"{value:.5g}")
