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
from powerbench.workloads.gemm.model.chip import Chip, Cost, Measured, Prices, Scales, Shares, cost, extents
from powerbench.workloads.gemm.model.fitting import rounded
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.model.tiling import Load, load_of
from powerbench.workloads.gemm.model.training import Example
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.planning import multiprocessors_of

_LEAST_SHAPES, _FOLDS = 12, 6
_USUAL_ERROR = 0.02
"""Larger errors count by their size and not by its square, since a few shapes get kernels far from the rest."""
_HUNGRY = 0.5
"""A level halfway from zeros to random inputs."""
_TELLING = 0.2
"""Inputs tell which operand is streamed if their level hangs on that by so much."""


@dataclass(frozen=True)
class _Table:
    """Examples as arrays."""

    whole: int
    limit_w: float | None
    counts: Floats
    level: Floats
    time_s: Floats
    energy_j: Floats

    def only(self, kept: Bools) -> "_Table":
        return _Table(
            self.whole, self.limit_w, self.counts[kept], self.level[kept], self.time_s[kept], self.energy_j[kept]
        )

    def cost(self, prices: Prices, scales: Scales) -> Cost:
        return cost(prices, Load(*self.counts.T), self.level, self.whole, self.limit_w, scales)

    def misses(self, prices: Prices, scales: Scales) -> Floats:
        """Logarithms of the predicted over the measured. Energy counts double."""
        found = self.cost(prices, scales)
        time, energy = np.log(found.time_s / self.time_s), np.log(found.energy_j / self.energy_j)
        return np.concatenate((energy, (energy - time) / 2, time / 2))


def with_chip(model: Model, device: Device, examples: Sequence[Example]) -> Model:
    """The model, able to tell of other shapes and shares of the chip."""
    whole, shapes = multiprocessors_of(device), sorted({each.op.shape for each in examples})
    _refuse_too_little(model, whole, examples)
    ops = [(each.op.shape, each.op.sms or whole) for each in examples]
    switching_j = max(model.random_j - model.fixed_j, 1e-6 * model.fixed_j)
    own, swapped = (
        np.array([(model.energy_j(each.activity[side]) - model.fixed_j) / switching_j for each in examples])
        for side in (model.streamed, model.held)
    )
    table = _Table(
        whole,
        device.power_limit_w,
        np.array([load_of(*op, FORMATS[model.op.engine.dtype].size_bytes) for op in ops]),
        own,
        *np.array([(each.time_s, each.energy_j) for each in examples]).T,
    )
    prices = _prices(table, model)
    measured = []
    for shape, sms in sorted(set(ops)):
        rows = np.array([each == (shape, sms) for each in ops])
        # Thrifty inputs alone do not tell what hungry ones cost.
        if own[rows].max() > _HUNGRY:
            measured.append(Measured(shape, sms, *_scaled(prices, table.only(rows), swapped[rows])))
    fold = np.array([shapes.index(shape) % _FOLDS for shape, _ in ops])
    held_out = np.empty((len(Cost._fields), len(ops)))
    for out in (fold == number for number in range(_FOLDS)):
        held_out[:, out] = table.only(out).cost(_prices(table.only(~out), model), Scales())
    error, reach = _errors(table, Cost(*held_out), examples)
    sizes = [extents(*op) for op in ops]
    chip = Chip(
        multiprocessors=whole,
        limit_w=table.limit_w,
        zeros_j=model.fixed_j,
        switching_j=rounded(switching_j),
        prices=prices,
        seen={name: (min(each[name] for each in sizes), max(each[name] for each in sizes)) for name in sizes[0]},
        error=error,
        reach=reach,
        measured=tuple(measured),
    )
    return structs.replace(model, chip=chip)


def _refuse_too_little(model: Model, whole: int, examples: Sequence[Example]) -> None:
    if model.op.regime == "full" or not whole:
        raise PowerbenchError(
            f"other shapes build on patterns that were measured below a GPU's power limit, and these ran as "
            f"{printable(model.op.label)}. `powerbench run training` measures such."
        )
    shapes, regimes = {each.op.shape for each in examples}, {each.op.regime for each in examples}
    if len(shapes) < _LEAST_SHAPES or len(regimes) < 2 or not any(each.is_random for each in examples):
        raise PowerbenchError(
            f"beside {printable(model.op.label)}, a fit takes no other GEMM, or else {_LEAST_SHAPES} shapes on parts "
            f"of the chip and on all of it, with random inputs. These runs have {len(shapes)}. "
            "`powerbench run shapes` gathers them."
        )


def _prices(table: _Table, model: Model) -> Prices:
    """Each is fitted as a multiple of a guess from the model's own op, so that any card's are near 1."""
    load = load_of(model.op.shape, model.op.sms or table.whole, FORMATS[model.op.engine.dtype].size_bytes)
    time_s, idle_w = model.time_per_op_s, model.fixed_j / model.time_per_op_s
    each_j = model.random_j / load.multiplies
    joules = np.outer((0.1, 0.3), (each_j, 10 * each_j, 100 * each_j, 30 * each_j)).ravel()
    seconds = 0.2 * table.time_s.min(), 0.9 * time_s / load.cycles(), 0.1 * time_s * load.sms / load.multiplies
    guess = np.array([*seconds, 0.6 * idle_w, 0.1 * idle_w / load.sms, *joules, 1.5, 0.5, 0.5])
    most = np.array([np.inf] * (len(guess) - 3) + [2.0] * 3)

    def misses(multiples: Floats) -> Floats:
        return table.misses(Prices(*guess * multiples), Scales())

    found = least_squares(
        misses,
        np.ones(len(guess)),
        bounds=(1e-6, most),
        loss="soft_l1",
        f_scale=_USUAL_ERROR,
        ftol=1e-4,
        max_nfev=60,
    )
    return Prices(*map(rounded, guess * found.x))


def _scaled(prices: Prices, table: _Table, swapped: Floats) -> tuple[Scales, tuple[float, ...], bool | None]:
    """For one op: its scales, its levels, and whether it streams the other operand."""
    tells = bool(np.abs(swapped - table.level).max() > _TELLING)
    sides: dict[bool | None, Floats]
    sides = {False: table.level, True: swapped} if tells else {None: (table.level + swapped) / 2}

    def misses(logs: Floats, level: Floats) -> Floats:
        # What the trials leave open stays near 1, and the two energies stay together.
        leanings = 0.03 * logs, [0.1 * (logs[1] - logs[2])]
        return np.concatenate((replace(table, level=level).misses(prices, Scales(*np.exp(logs))), *leanings))

    fits = {side: least_squares(misses, np.zeros(3), args=(level,), ftol=1e-4) for side, level in sides.items()}
    best = min(fits, key=lambda side: fits[side].cost)
    levels = tuple(sorted({round(float(each), 2) for each in sides[best]}))
    return Scales(*map(rounded, np.exp(fits[best].x))), levels, best


def _errors(table: _Table, found: Cost, examples: Sequence[Example]) -> tuple[dict[str, Shares], Shares]:
    """The means in each regime, and the reaches."""
    energy, time = found.energy_j / table.energy_j, found.time_s / table.time_s
    randoms = {each.op: at for at, each in enumerate(examples) if each.is_random}
    ratio = np.array([energy[randoms[each.op]] if each.op in randoms else np.nan for each in examples])
    ratio[table.level > _HUNGRY] = np.nan
    errors = np.abs(np.array([energy, energy / time, time, energy / ratio]) - 1)
    regimes = np.array([each.op.regime for each in examples])
    if not all(np.isfinite(errors[-1, regimes == name]).any() for name in set(regimes)):
        raise PowerbenchError("each regime needs a shape with both random inputs and zeros, as in `run shapes`")
    means = {
        str(name): Shares(*map(rounded, np.nanmean(errors[:, regimes == name], axis=1))) for name in np.unique(regimes)
    }
    if table.limit_w and (below := found.wanted_w < table.limit_w).any():
        errors[1, ~below] = np.nan
    errors[-1] /= np.maximum(1 - table.level, 1 - _HUNGRY)
    return means, Shares(*map(rounded, np.nanquantile(errors, 0.95, axis=1)))
