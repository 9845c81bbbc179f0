"""Fits a chip's prices to the time and the energy of GEMMs of many shapes, on several shares of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs
from scipy.optimize import least_squares

from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.trace import Bools, Floats
from powerbench.workloads.gemm.cell import GemmOp
from powerbench.workloads.gemm.model.chip import (
    Chip,
    GemmCost,
    MeasuredOp,
    Prices,
    Scales,
    ShapeErrors,
    extents,
    gemm_cost,
)
from powerbench.workloads.gemm.model.fitting import rounded
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.model.tiling import WorkCounts, count_work, tiling_for
from powerbench.workloads.gemm.model.training import Example
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.planning import multiprocessors_of

_LEAST_SHAPES = 12
_FOLDS = 6
"""Errors are found by leaving out one in so many of the shapes at a time."""
_USUAL_ERROR = 0.02
"""Larger errors count by their size and not by its square, since a few shapes get kernels far from the rest."""
_HIGH_POWER_LEVEL = 0.5
"""Inputs count as high-power above this switching level, which is halfway from zeros to random inputs."""
_TELLING_LEVEL_CHANGE = 0.2
"""Inputs tell which operand is streamed if their level hangs on that by so much."""
_PULL_TO_ONE = 0.03
"""The weight with which an op's scales stay near 1, where its trials leave them open."""
_PULL_TOGETHER = 0.1
"""The weight with which an op's scales for zeros and for random inputs stay together."""


@dataclass(frozen=True)
class _Measurements:
    """Measured GEMMs on one chip, as arrays with a row for each."""

    chip_sms: int
    limit_w: float | None
    work_counts: Floats
    level: Floats
    time_s: Floats
    energy_j: Floats

    def subset(self, kept: Bools) -> "_Measurements":
        """Return only the rows at which `kept` is true."""
        return replace(
            self,
            work_counts=self.work_counts[kept],
            level=self.level[kept],
            time_s=self.time_s[kept],
            energy_j=self.energy_j[kept],
        )

    def predict(self, prices: Prices, scales: Scales) -> GemmCost:
        """Return the time and energy that these prices predict for each row."""
        return gemm_cost(prices, WorkCounts(*self.work_counts.T), self.level, self.chip_sms, self.limit_w, scales)

    def residuals(self, prices: Prices, scales: Scales) -> Floats:
        """Return the logarithms of predicted over measured energy, power and time. The last two count half."""
        predicted = self.predict(prices, scales)
        time = np.log(predicted.time_s / self.time_s)
        energy = np.log(predicted.energy_j / self.energy_j)
        return np.concatenate((energy, (energy - time) / 2, time / 2))


def with_chip(model: Model, device: Device, examples: Sequence[Example]) -> Model:
    """Fit a chip's prices to GEMMs of many shapes, and return the model with them, so that it predicts any shape."""
    chip_sms = multiprocessors_of(device)
    _require_enough_shapes(model, chip_sms, examples)
    ops = [(example.op.shape, example.op.sms or chip_sms) for example in examples]
    switching_j = max(model.random_j - model.fixed_j, 1e-6 * model.fixed_j)
    levels, swapped_levels = (
        np.array([(model.energy_j(example.activity[side]) - model.fixed_j) / switching_j for example in examples])
        for side in (model.streamed, model.held)
    )
    measurements = _Measurements(
        chip_sms=chip_sms,
        limit_w=device.power_limit_w,
        work_counts=np.array([_work_of(example.op, chip_sms) for example in examples]),
        level=levels,
        time_s=np.array([example.time_s for example in examples]),
        energy_j=np.array([example.energy_j for example in examples]),
    )
    prices = _fit_prices(measurements, model)
    measured_ops = []
    for shape, sms in sorted(set(ops)):
        rows = np.array([op == (shape, sms) for op in ops])
        # Low-power inputs alone do not tell what high-power ones cost.
        if levels[rows].max() > _HIGH_POWER_LEVEL:
            corrections = _fit_op_corrections(prices, measurements.subset(rows), swapped_levels[rows])
            measured_ops.append(MeasuredOp(shape, sms, *corrections))
    error, reach = _shape_errors(measurements, _cross_validate(measurements, model, examples), examples)
    op_sizes = [extents(*op) for op in ops]
    values_by_size = {name: [sizes[name] for sizes in op_sizes] for name in op_sizes[0]}
    chip = Chip(
        multiprocessors=chip_sms,
        limit_w=measurements.limit_w,
        zeros_j=model.fixed_j,
        switching_j=rounded(switching_j),
        tiling=tiling_for(model.op.engine.dtype),
        prices=prices,
        seen={name: (min(values), max(values)) for name, values in values_by_size.items()},
        error=error,
        reach=reach,
        measured=tuple(measured_ops),
    )
    return structs.replace(model, chip=chip)


def _work_of(op: GemmOp, chip_sms: int) -> WorkCounts:
    """Count an op's work, with the tiling that a new model of its type is fitted with."""
    dtype = op.engine.dtype
    return count_work(op.shape, op.sms or chip_sms, FORMATS[dtype].size_bytes, tiling_for(dtype))


def _require_enough_shapes(model: Model, chip_sms: int, examples: Sequence[Example]) -> None:
    """Raise unless a chip can be fitted: that takes an uncapped model, and enough shapes in both regimes."""
    if model.op.regime == "full" or not chip_sms:
        raise PowerbenchError(
            f"other shapes build on patterns that were measured below a GPU's power limit, and these ran as "
            f"{printable(model.op.label)}. `powerbench run training` measures such."
        )
    shapes = {example.op.shape for example in examples}
    regimes = {example.op.regime for example in examples}
    if len(shapes) < _LEAST_SHAPES or len(regimes) < 2 or not any(example.is_random for example in examples):
        raise PowerbenchError(
            f"beside {printable(model.op.label)}, a fit takes no other GEMM, or else {_LEAST_SHAPES} shapes on parts "
            f"of the chip and on all of it, with random inputs. These runs have {len(shapes)}. "
            "`powerbench run shapes` gathers them."
        )


def _guess_prices(measurements: _Measurements, model: Model) -> Prices:
    """Return rough prices for the fit to start from, scaled to the time and energy of the model's own op."""
    work = _work_of(model.op, measurements.chip_sms)
    time_s = model.time_per_op_s
    fixed_w = model.fixed_j / time_s
    multiply_j = model.random_j / work.multiplies
    load_j = 10 * multiply_j
    store_j = 100 * multiply_j
    memory_j = 30 * multiply_j
    return Prices(
        launch_s=0.2 * measurements.time_s.min(),
        cycle_s=0.9 * time_s / work.cycles(),
        multiply_s=0.1 * time_s * work.sms / work.multiplies,
        idle_w=0.6 * fixed_w,
        sm_w=0.1 * fixed_w / work.sms,
        multiply_j=0.1 * multiply_j,
        load_j=0.1 * load_j,
        store_j=0.1 * store_j,
        memory_j=0.1 * memory_j,
        busy_multiply_j=0.3 * multiply_j,
        busy_load_j=0.3 * load_j,
        busy_store_j=0.3 * store_j,
        busy_memory_j=0.3 * memory_j,
        voltage=1.5,
        droop=0.5,
        droop_from=0.5,
    )


def _fit_prices(measurements: _Measurements, model: Model) -> Prices:
    """Fit the prices to measured GEMMs by robust least squares.

    Each is fitted as a multiple of a guess from the model's own op, so that any card's multiples are near 1.
    """
    guess = np.array(structs.astuple(_guess_prices(measurements, model)))
    # The last three, which are `voltage`, `droop` and `droop_from`, may at most double.
    largest_multiples = np.array([np.inf] * (len(guess) - 3) + [2.0] * 3)

    def residuals(multiples: Floats) -> Floats:
        """Return the residuals for prices that are these multiples of the guess."""
        return measurements.residuals(Prices(*guess * multiples), Scales())

    solution = least_squares(
        residuals,
        np.ones(len(guess)),
        bounds=(1e-6, largest_multiples),
        loss="soft_l1",
        f_scale=_USUAL_ERROR,
        ftol=1e-4,
        max_nfev=60,
    )
    return Prices(*map(rounded, guess * solution.x))


def _fit_op_corrections(
    prices: Prices, measurements: _Measurements, swapped_levels: Floats
) -> tuple[Scales, tuple[float, ...], bool | None]:
    """Fit the factors that correct the chip model's time and energy to the measurements of one GEMM shape and type.

    Also return how costly its inputs' bits are, from 0 for zeros to 1 for random values, and whether its kernel has
    A and B in each other's roles, which is None if the inputs do not tell. `swapped_levels` are those costs if so.
    """
    levels_by_swap: dict[bool | None, Floats]
    if np.abs(swapped_levels - measurements.level).max() > _TELLING_LEVEL_CHANGE:
        levels_by_swap = {False: measurements.level, True: swapped_levels}
    else:
        levels_by_swap = {None: (measurements.level + swapped_levels) / 2}

    def residuals(log_scales: Floats, level: Floats) -> Floats:
        """Return the residuals for these scales, followed by the penalties that keep the scales near 1."""
        _, log_zeros_energy, log_random_energy = log_scales
        misfit = replace(measurements, level=level).residuals(prices, Scales(*np.exp(log_scales)))
        apart = _PULL_TOGETHER * (log_zeros_energy - log_random_energy)
        return np.concatenate((misfit, _PULL_TO_ONE * log_scales, [apart]))

    fits = {
        swap: least_squares(residuals, np.zeros(3), args=(level,), ftol=1e-4) for swap, level in levels_by_swap.items()
    }
    swapped = min(fits, key=lambda swap: fits[swap].cost)
    levels = tuple(sorted({round(float(level), 2) for level in levels_by_swap[swapped]}))
    return Scales(*map(rounded, np.exp(fits[swapped].x))), levels, swapped


def _cross_validate(measurements: _Measurements, model: Model, examples: Sequence[Example]) -> GemmCost:
    """Predict each example's cost from prices that were fitted without its shape."""
    shapes = sorted({example.op.shape for example in examples})
    folds = np.array([shapes.index(example.op.shape) % _FOLDS for example in examples])
    predicted = np.empty((len(GemmCost._fields), len(examples)))
    for fold in range(_FOLDS):
        held_out = folds == fold
        prices = _fit_prices(measurements.subset(~held_out), model)
        predicted[:, held_out] = measurements.subset(held_out).predict(prices, Scales())
    return GemmCost(*predicted)


def _shape_errors(
    measurements: _Measurements, predicted: GemmCost, examples: Sequence[Example]
) -> tuple[dict[str, ShapeErrors], ShapeErrors]:
    """Return the mean relative errors of some predictions in each regime, and their 95th percentiles over all."""
    energy_factor = predicted.energy_j / measurements.energy_j
    time_factor = predicted.time_s / measurements.time_s
    random_rows = {example.op: row for row, example in enumerate(examples) if example.is_random}
    random_factor = np.array(
        [energy_factor[random_rows[example.op]] if example.op in random_rows else np.nan for example in examples]
    )
    # The ratio to random inputs is judged on low-power inputs alone.
    random_factor[measurements.level > _HIGH_POWER_LEVEL] = np.nan
    factors = [energy_factor, energy_factor / time_factor, time_factor, energy_factor / random_factor]
    errors = np.abs(np.array(factors) - 1)
    # These are views, so changing them changes `errors`.
    _, power_errors, _, ratio_errors = errors
    regimes = np.array([example.op.regime for example in examples])
    if not all(np.isfinite(ratio_errors[regimes == name]).any() for name in set(regimes)):
        raise PowerbenchError("each regime needs a shape with both random inputs and zeros, as in `run shapes`")
    means = {
        str(name): ShapeErrors(*map(rounded, np.nanmean(errors[:, regimes == name], axis=1)))
        for name in np.unique(regimes)
    }
    if measurements.limit_w:
        is_uncapped = predicted.uncapped_w < measurements.limit_w
        if is_uncapped.any():
            power_errors[~is_uncapped] = np.nan
    ratio_errors /= np.maximum(1 - measurements.level, 1 - _HIGH_POWER_LEVEL)
    return means, ShapeErrors(*map(rounded, np.nanquantile(errors, 0.95, axis=1)))
