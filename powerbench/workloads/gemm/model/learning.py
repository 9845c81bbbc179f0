"""Fits a whole model to stored runs."""

from collections.abc import Sequence

from powerbench.results.records import RunResult
from powerbench.workloads.gemm.model.chip_fitting import with_chip
from powerbench.workloads.gemm.model.fitting import fit
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.model.training import examples_of


def learn(runs: Sequence[RunResult]) -> Model:
    """Fit a model of GEMM energy to some runs.

    The op with most inputs prices the bits. Runs with other ops, if there are any, price the chip.
    """
    device = runs[0].manifest.devices[0]
    pattern_examples, shape_examples = examples_of(runs)
    model = fit(device, pattern_examples)
    return with_chip(model, device, shape_examples) if shape_examples else model
