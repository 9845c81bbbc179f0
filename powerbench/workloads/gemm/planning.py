"""From a plan's [[gemm]] tables to cells that this device can run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import product
from typing import TYPE_CHECKING

from msgspec.structs import replace

from powerbench.backends.protocol import sm_counts
from powerbench.backends.sim import SMS as SIM_SMS
from powerbench.campaign.plan_schema import evenly_spaced, values
from powerbench.core.cell import BASELINE
from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.setting import Regime
from powerbench.core.spelling import suggestion
from powerbench.workloads.gemm.cell import REFERENCE, GemmCell
from powerbench.workloads.gemm.engines import Engine, engines
from powerbench.workloads.gemm.entry import SHARES, GemmEntry, fitted, own_tensors
from powerbench.workloads.gemm.experiments import EXPERIMENTS, experiments_named, pattern_texts, patterns_of
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import SWEPT, is_swept

if TYPE_CHECKING:
    from powerbench.campaign.rig import Rig

_STUDY_OPS = {"tensor": 20_000, "simt": 10_000}
_ELSEWHERE = {"16": "hold", "17": "hold", "idle": "hold", "18": "flip"}


def gemm_cells(entry: GemmEntry, rig: Rig) -> Iterator[GemmCell]:
    if entry.pattern is not None and (entry.a is not None or entry.b is not None):
        raise PowerbenchError("`pattern` sets both A and B. Give it alone, or give `a` and `b`.")
    a, b = (entry.a, entry.b) if entry.pattern is None else (entry.pattern, entry.pattern)
    names = [name for wanted in values(entry.experiment) for name in _experiments(wanted, entry)]
    own = own_tensors(entry)
    for blank in _ops(fitted(entry, *own) if any(own) else entry, rig):
        a_file, b_file = (None if each is None else each.operand(blank.dtype)[1] for each in own)
        named = [replace(blank, experiment=name, a=a, b=b, a_file=a_file, b_file=b_file) for name in names]
        swept = [any(map(is_swept, pattern_texts(cell))) for cell in named]
        for cell, has_sweep in zip(named, swept, strict=True):
            for parameter in _parameters(cell, entry) if has_sweep else [None]:
                yield _checked(replace(cell, parameter=parameter))
        if entry.parameter is not None and not any(swept):
            raise PowerbenchError(f"experiment {names[0]!r} takes no `parameter`: its pattern has no `={SWEPT}`")


def distinct_extras(cells: Iterable[GemmCell]) -> Iterator[GemmCell]:
    """Without the extra cells of an op that an earlier table has, as on a device with one regime."""
    ops = set()
    for cell in cells:
        if not cell.extra:
            ops.add(cell.op)
        if not cell.extra or cell.op not in ops:
            yield cell


def baselines(cells: Sequence[GemmCell]) -> list[GemmCell]:
    """Random inputs for each op that has a user's matrices and no baseline, so that those have an effect."""
    present = {cell.op for cell in cells if cell.experiment == BASELINE}
    own = {cell.op: cell for cell in cells if (cell.a_file or cell.b_file) and cell.op not in present}
    return [cell.on_random_inputs() for cell in own.values()]


def references(cells: Sequence[GemmCell], every: int) -> list[GemmCell]:
    """A reference for each op that has a sweep, with a trial for `every` of its cells and at least two in a round."""
    last = {cell.op: cell for cell in cells if not cell.extra}
    counts = Counter(cell.op for cell in cells if not cell.extra)
    return [
        replace(last[op].on_random_inputs(REFERENCE), repeats=max(math.ceil(count / every), 2))
        for op, count in counts.items()
        if every and count > 2
    ]


def _checked(cell: GemmCell) -> GemmCell:
    """The cell, if its patterns are valid."""
    sides = zip("AB", patterns_of(cell), (cell.a_file, cell.b_file), (cell.a, cell.b), strict=True)
    for side, pattern, file, steps in sides:
        if file and steps and pattern.draw_steps:
            raise PowerbenchError(
                f"`{pattern.draw_steps[0]}` draws new values, and {side} has a file. Leave that step out."
            )
    return cell


def _experiments(wanted: str | int | None, entry: GemmEntry) -> list[str]:
    own = any(text is not None for text in (entry.pattern, entry.a, entry.b, entry.a_file, entry.b_file))
    if wanted is None:
        return ["custom" if own else BASELINE]
    text = str(wanted)
    found = list(EXPERIMENTS) if text == "all" else experiments_named(text)
    if own and (text in (BASELINE, REFERENCE, "18-bit-flips", "all") or (found and entry.pattern is not None)):
        raise PowerbenchError(f"experiment {text!r} has its own pattern. Give yours another name, or none.")
    if found or own:
        return found or [printable(text)]
    if table := _ELSEWHERE.get(text.partition("-")[0]):
        raise PowerbenchError(f"experiment {text!r} is no GEMM. Run it from a plan with a [[{table}]] table.")
    raise PowerbenchError(f"{text!r} is not an experiment. {suggestion(text, EXPERIMENTS)}")


def _parameters(cell: GemmCell, entry: GemmEntry) -> list[float]:
    if entry.parameter is not None:
        return evenly_spaced(values(entry.parameter), entry.points)
    if cell.experiment not in EXPERIMENTS:
        raise PowerbenchError(f"a pattern with `={SWEPT}` needs a `parameter`: the values that {SWEPT} takes")
    return evenly_spaced([float(x) for x in EXPERIMENTS[cell.experiment].sweep(FORMATS[cell.dtype])], entry.points)


def _ops(entry: GemmEntry, rig: Rig) -> Iterator[GemmCell]:
    """The baseline of each combination of the axes."""
    choices = product(values(entry.dtype), values(entry.unit), values(entry.kernel), values(entry.accumulate))
    for choice in choices:
        engine = _engine(dict(zip(("dtype", "unit", "kernel", "accumulate"), choice, strict=True)), rig)
        for size, *sides in product(*map(values, (entry.size, entry.m, entry.n, entry.k))):
            m, n, k = (side or size or (256 if rig.is_small else 2048) for side in sides)
            for regime, sms in product(values(entry.regime), _counts(values(entry.sms), rig)):
                yield GemmCell(
                    experiment=BASELINE,
                    parameter=None,
                    size=m if m == n == k else (m, n, k),
                    sms=sms,
                    regime=_regime(regime, sms, rig),
                    iterations=_STUDY_OPS[engine.unit] if entry.iterations == "study" else entry.iterations,
                    extra=entry.extra,
                    **asdict(engine),
                )


def multiprocessors_of(device: Device) -> int:
    """A chip's multiprocessors, known without opening it. 0 for a CPU, or if its size is not told."""
    lanes_each = 128 if (device.capability or 0) > 80 else 64
    return SIM_SMS if device.simulated else 0 if device.kind == "cpu" else (device.lanes or 0) // lanes_each


def _counts(wanted: Sequence[int | str | None], rig: Rig) -> list[int | None]:
    """The values of `sms`, with shares as counts. A share is left out if the chip has no such part, or has it twice."""
    whole, found = multiprocessors_of(rig.device), list[int | None]()
    for each in wanted:
        if not isinstance(each, str):
            found.append(each)
        elif (parts := [sms for sms in sm_counts(whole) if sms <= SHARES[each] * whole]) and parts[-1] not in found:
            found.append(parts[-1])
    return found


def _engine(choice: dict[str, str | None], rig: Rig) -> Engine:
    wanted = {key: value for key, value in choice.items() if value is not None}
    available = engines(rig.backend, rig.device)
    for engine in available:
        if wanted.items() <= asdict(engine).items():
            return engine
    asked = " and ".join(f"{key} {value}" for key, value in wanted.items())
    alike = [engine for engine in available if engine.dtype == wanted.get("dtype")]
    offered = "; ".join(f"{each.label} (unit {each.unit})" for each in alike)
    offered = offered or ", ".join(dict.fromkeys(engine.dtype for engine in available))
    raise PowerbenchError(
        f"{rig.device.name} has no GEMM with {asked} in the {rig.backend} backend. It has: {offered}."
    )


def _regime(wanted: Regime | None, sms: int | None, rig: Rig) -> Regime:
    if sms is not None:
        if rig.backend == "cpu":
            raise PowerbenchError("`sms` counts a GPU's multiprocessors, which the cpu backend does not use")
        if wanted == "full":
            raise PowerbenchError("the full regime uses the whole chip, and `sms` a part of it. Give one of them.")
        return "uncapped"
    # The search watches the clock and the cap.
    watched = rig.device.sensor is not None and rig.device.kind != "cpu" and rig.device.sensor.power_limit_w is not None
    if not watched and wanted == "uncapped":
        raise PowerbenchError(
            "the uncapped regime, on so little of the chip that it stays below its power limit, is found by measuring, "
            f"and {rig.device.name} has no power sensor that tells its limit"
        )
    return wanted or ("uncapped" if watched else "full")
