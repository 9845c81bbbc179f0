"""Expands a plan's [[gemm]] tables into cells that this device can run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import product
from typing import TYPE_CHECKING

from msgspec.structs import replace

from powerbench.backends.protocol import sm_counts
from powerbench.backends.sim import SMS as SIM_SMS
from powerbench.campaign.plan_schema import evenly_spaced, values
from powerbench.core.architectures import lanes_per_multiprocessor
from powerbench.core.cell import BASELINE
from powerbench.core.device import USUAL_LANES_PER_UNIT, Device
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.setting import Regime
from powerbench.core.spelling import suggestion
from powerbench.workloads.gemm.cell import REFERENCE, GemmCell
from powerbench.workloads.gemm.engines import Engine, engines
from powerbench.workloads.gemm.entry import CHIP_SHARES, GemmEntry, user_tensors, with_shape_of_files
from powerbench.workloads.gemm.experiments import EXPERIMENTS, experiments_named, pattern_texts, patterns_of
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import SWEPT, is_swept

if TYPE_CHECKING:
    from powerbench.campaign.rig import Rig

_STUDY_OPS = {"tensor": 20_000, "simt": 10_000}
"""The ops in one trial of the published study, on each unit."""
_MEMORY_TABLES = {"16": "hold", "17": "hold", "idle": "hold", "18": "flip"}
"""The study's experiments that are no GEMMs, with the table of a plan that runs each."""
_DEFAULT_SIDE = 2048
_SMALL_DEVICE_SIDE = 256
"""The default side where the host's cores do the arithmetic."""


def gemm_cells(entry: GemmEntry, rig: Rig) -> Iterator[GemmCell]:
    """Yield a cell for each combination of op, experiment and parameter that one [[gemm]] table asks for."""
    return with_each_input(entry, lambda sized_entry: _baseline_of_each_op(sized_entry, rig))


def with_each_input(entry: GemmEntry, baselines: Callable[[GemmEntry], Iterable[GemmCell]]) -> Iterator[GemmCell]:
    """Yield a cell for each of a table's experiments and parameters, on the op of each of some cells of random inputs.

    `baselines` gives those cells, from the table with the shape of any files that it names.
    """
    if entry.pattern is not None and (entry.a is not None or entry.b is not None):
        raise PowerbenchError("`pattern` sets both A and B. Give it alone, or give `a` and `b`.")
    a, b = (entry.a, entry.b) if entry.pattern is None else (entry.pattern, entry.pattern)
    names = [name for wanted in values(entry.experiment) for name in _experiment_names(wanted, entry)]
    tensors = user_tensors(entry)
    sized_entry = with_shape_of_files(entry, *tensors) if any(tensors) else entry
    for baseline in baselines(sized_entry):
        a_file, b_file = (None if tensor is None else tensor.operand(baseline.dtype)[1] for tensor in tensors)
        cells = [replace(baseline, experiment=name, a=a, b=b, a_file=a_file, b_file=b_file) for name in names]
        swept = [any(map(is_swept, pattern_texts(cell))) for cell in cells]
        for cell, has_sweep in zip(cells, swept, strict=True):
            for parameter in _swept_parameters(cell, entry) if has_sweep else [None]:
                point = replace(cell, parameter=parameter)
                _check_patterns(point)
                yield point
        if entry.parameter is not None and not any(swept):
            raise PowerbenchError(f"experiment {names[0]!r} takes no `parameter`: its pattern has no `={SWEPT}`")


def without_redundant_extras(cells: Iterable[GemmCell]) -> Iterator[GemmCell]:
    """Yield the cells, less any `extra` one whose op an earlier table already has, as on a device with one regime."""
    ops = set()
    for cell in cells:
        if not cell.extra:
            ops.add(cell.op)
        if not cell.extra or cell.op not in ops:
            yield cell


def missing_baselines(cells: Sequence[GemmCell]) -> list[GemmCell]:
    """Return a cell of random inputs for each op that has a user's matrices and no baseline to set them against."""
    with_baseline = {cell.op for cell in cells if cell.experiment == BASELINE}
    lacking = {cell.op: cell for cell in cells if (cell.a_file or cell.b_file) and cell.op not in with_baseline}
    return [cell.on_random_inputs() for cell in lacking.values()]


def reference_cells(cells: Sequence[GemmCell], every: int) -> list[GemmCell]:
    """Return a reference cell, which recurs to show drift, for each op that has a sweep.

    In each round it has a trial for `every` of the op's cells, and at least two.
    """
    last_cells = {cell.op: cell for cell in cells if not cell.extra}
    counts = Counter(cell.op for cell in cells if not cell.extra)
    return [
        replace(last_cells[op].on_random_inputs(REFERENCE), repeats=max(math.ceil(count / every), 2))
        for op, count in counts.items()
        if every and count > 2
    ]


def _check_patterns(cell: GemmCell) -> None:
    """Raise if a cell's patterns do not parse, or would draw new values for an operand that comes from a file."""
    sides = zip("AB", patterns_of(cell), (cell.a_file, cell.b_file), (cell.a, cell.b), strict=True)
    for side, pattern, file, steps in sides:
        if file and steps and pattern.draw_steps:
            raise PowerbenchError(
                f"`{pattern.draw_steps[0]}` draws new values, and {side} has a file. Leave that step out."
            )


def _experiment_names(wanted: str | int | None, entry: GemmEntry) -> list[str]:
    """Return the experiments that one value of a table's `experiment` key stands for: a name, a number or "all".

    A table with the user's own patterns or files may make up a name, and is "custom" with none.
    """
    has_user_inputs = any(text is not None for text in (entry.pattern, entry.a, entry.b, entry.a_file, entry.b_file))
    if wanted is None:
        return ["custom" if has_user_inputs else BASELINE]
    text = str(wanted)
    names = list(EXPERIMENTS) if text == "all" else experiments_named(text)
    is_reserved = text in (BASELINE, REFERENCE, "18-bit-flips", "all")
    if has_user_inputs and (is_reserved or (names and entry.pattern is not None)):
        raise PowerbenchError(f"experiment {text!r} has its own pattern. Give yours another name, or none.")
    if names or has_user_inputs:
        return names or [printable(text)]
    if table := _MEMORY_TABLES.get(text.partition("-")[0]):
        raise PowerbenchError(f"experiment {text!r} is no GEMM. Run it from a plan with a [[{table}]] table.")
    raise PowerbenchError(f"{text!r} is not an experiment. {suggestion(text, EXPERIMENTS)}")


def _swept_parameters(cell: GemmCell, entry: GemmEntry) -> list[float]:
    """Return the values that a cell's `x` takes: the table's, or else its experiment's, thinned to `points`."""
    if entry.parameter is not None:
        return evenly_spaced(values(entry.parameter), entry.points)
    if cell.experiment not in EXPERIMENTS:
        raise PowerbenchError(f"a pattern with `={SWEPT}` needs a `parameter`: the values that {SWEPT} takes")
    sweep = EXPERIMENTS[cell.experiment].sweep(FORMATS[cell.dtype])
    return evenly_spaced([float(value) for value in sweep], entry.points)


def _baseline_of_each_op(entry: GemmEntry, rig: Rig) -> Iterator[GemmCell]:
    """Yield a cell of random inputs for each combination of a table's engines, shapes and shares of the chip."""
    default_side = _SMALL_DEVICE_SIDE if rig.is_small else _DEFAULT_SIDE
    choices = product(values(entry.dtype), values(entry.unit), values(entry.kernel), values(entry.accumulate))
    for dtype, unit, kernel, accumulate in choices:
        engine = _choose_engine({"dtype": dtype, "unit": unit, "kernel": kernel, "accumulate": accumulate}, rig)
        for size, *sides in product(*map(values, (entry.size, entry.m, entry.n, entry.k))):
            m, n, k = (side or size or default_side for side in sides)
            for regime, sms in product(values(entry.regime), resolve_sms(values(entry.sms), rig)):
                yield GemmCell(
                    experiment=BASELINE,
                    parameter=None,
                    size=m if m == n == k else (m, n, k),
                    sms=sms,
                    regime=_choose_regime(regime, sms, rig),
                    iterations=_STUDY_OPS[engine.unit] if entry.iterations == "study" else entry.iterations,
                    extra=entry.extra,
                    kernel_revision=engine.kernel_revision,
                    **asdict(engine),
                )


def multiprocessors_of(device: Device) -> int:
    """Return a chip's number of multiprocessors without opening it. It is 0 for a CPU, or if the size is not told.

    Where CUDA did not count them, as on other makers' GPUs and in older runs, the number follows from the lanes.
    """
    if device.simulated:
        return SIM_SMS
    if device.kind == "cpu":
        return 0
    lanes_per_sm = lanes_per_multiprocessor(device.capability) if device.capability else USUAL_LANES_PER_UNIT
    return device.multiprocessors or (device.lanes or 0) // lanes_per_sm


def resolve_sms(wanted: Sequence[int | str | None], rig: Rig) -> list[int | None]:
    """Return the values of `sms`, with shares such as "quarter" turned into numbers of multiprocessors.

    A share is left out if the chip has no such part, or if an earlier value is the same part.
    """
    chip_sms = multiprocessors_of(rig.device)
    counts: list[int | None] = []
    for value in wanted:
        if not isinstance(value, str):
            counts.append(value)
            continue
        parts = [sms for sms in sm_counts(chip_sms) if sms <= CHIP_SHARES[value] * chip_sms]
        if parts and parts[-1] not in counts:
            counts.append(parts[-1])
    return counts


def _choose_engine(choice: dict[str, str | None], rig: Rig) -> Engine:
    """Return the device's first engine whose fields match those chosen, or raise with a list of what it offers."""
    wanted = {key: value for key, value in choice.items() if value is not None}
    available = engines(rig.backend, rig.device)
    for engine in available:
        if wanted.items() <= asdict(engine).items():
            return engine
    asked = " and ".join(f"{key} {value}" for key, value in wanted.items())
    same_dtype = [engine for engine in available if engine.dtype == wanted.get("dtype")]
    if same_dtype:
        offered = "; ".join(f"{engine.label} (unit {engine.unit})" for engine in same_dtype)
    else:
        offered = ", ".join(dict.fromkeys(engine.dtype for engine in available))
    raise PowerbenchError(
        f"{rig.device.name} has no GEMM with {asked} in the {rig.backend} backend. It has: {offered}."
    )


def _choose_regime(wanted: Regime | None, sms: int | None, rig: Rig) -> Regime:
    """Return the regime that a cell runs in, or refuse one that this device cannot give.

    The default is uncapped where a GPU's sensor tells its power limit, and otherwise full.
    """
    if sms is not None:
        if rig.backend == "cpu":
            raise PowerbenchError("`sms` counts a GPU's multiprocessors, which the cpu backend does not use")
        if wanted == "full":
            raise PowerbenchError("the full regime uses the whole chip, and `sms` a part of it. Give one of them.")
        return "uncapped"
    # The search watches the clock and the cap.
    sensor = rig.device.sensor
    can_search = sensor is not None and rig.device.kind != "cpu" and sensor.power_limit_w is not None
    if not can_search and wanted == "uncapped":
        raise PowerbenchError(
            "the uncapped regime, on so little of the chip that it stays below its power limit, is found by measuring, "
            f"and {rig.device.name} has no power sensor that tells its limit"
        )
    return wanted or ("uncapped" if can_search else "full")
