"""Fits energy as a sum of activities, none of which may save energy, for the least relative error."""

from collections.abc import Sequence
from statistics import median

import numpy as np
from scipy.optimize import nnls

from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.core.trace import Bools, Floats
from powerbench.workloads.gemm.model.activity import Streamed
from powerbench.workloads.gemm.model.stored import Errors, Model, Term
from powerbench.workloads.gemm.model.training import FAMILIES, OWN, Example

_LEAST_EXAMPLES, _LEAST_FAMILIES = 40, 4


def fit(device: Device, examples: Sequence[Example]) -> Model:
    held = {name: np.array([name in each.families for each in examples]) for name in (*FAMILIES, OWN)}
    held = {name: members for name, members in held.items() if members.any() and not members.all()}
    randoms = [at for at, each in enumerate(examples) if each.is_random]
    if len(examples) < _LEAST_EXAMPLES or len(held) < _LEAST_FAMILIES or not randoms:
        raise PowerbenchError(
            f"a fit needs random inputs, and {_LEAST_EXAMPLES} inputs from {_LEAST_FAMILIES} families of patterns. "
            f"These runs have {len(examples)} from {len(held) or 1}. `powerbench run training` gathers them."
        )
    energy_j = np.array([each.energy_j for each in examples])
    designs = {
        side: np.array([[1.0, *each.activity[side].values()] for each in examples]) for side in examples[0].activity
    }
    # Its weight may be of either sign.
    hamming = np.array([[1.0, each.hamming_weight, -each.hamming_weight] for each in examples])

    def best(seen: Bools) -> Streamed:
        return min(designs, key=lambda side: _errors(designs[side], energy_j, seen, seen).mean())

    errors = {
        name: np.array(
            [_errors(design, energy_j, ~out, out) for design in (designs[best(~out)], hamming, hamming[:, :1])]
        )
        for name, out in held.items()
    }
    every, streamed = np.concatenate(list(errors.values()), axis=1), best(np.ones(len(examples), bool))
    fixed_j, *joules = _solve(designs[streamed], energy_j)
    terms = {
        name: Term(*map(rounded, (each, seen[randoms].mean(), seen.min(), seen.max())))
        for name, each, seen in zip(examples[0].activity[streamed], joules, designs[streamed].T[1:], strict=True)
    }
    return Model(
        device=device.name,
        simulated=device.simulated,
        op=examples[0].op,
        streamed=streamed,
        cells=len(examples),
        time_per_op_s=rounded(median(each.time_s for each in examples)),
        fixed_j=rounded(max(fixed_j, 1e-6 * energy_j.min())),
        terms=terms,
        error=Errors(*map(rounded, every.mean(axis=1))),
        by_family={name: Errors(*map(rounded, each.mean(axis=1))) for name, each in errors.items()},
        reach=rounded(np.quantile(every[0], 0.95)),
    )


def _errors(design: Floats, energy_j: Floats, seen: Bools, tested: Bools) -> Floats:
    return np.asarray(np.abs(design[tested] @ _solve(design[seen], energy_j[seen]) / energy_j[tested] - 1))


def _solve(design: Floats, energy_j: Floats) -> Floats:
    return np.asarray(nnls(design / energy_j[:, None], np.ones(len(energy_j)), maxiter=100 * design.shape[1])[0])


def rounded(value: float) -> float:
    return float(f"{value:.5g}")
