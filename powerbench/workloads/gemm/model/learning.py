"""From runs to a whole model."""

from collections.abc import Sequence

from powerbench.results.records import RunResult
from powerbench.workloads.gemm.model.chip_fitting import with_chip
from powerbench.workloads.gemm.model.fitting import fit
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.model.training import examples_of


def learn(runs: Sequence[RunResult]) -> Model:
    """The op with most inputs prices the bits. Runs with other ops, if there are any, price the chip."""
    device, (patterns, shapes) = runs[0].manifest.devices[0], examples_of(runs)
    model = fit(device, patterns)
    return with_chip(model, device, shapes) if shapes else model
