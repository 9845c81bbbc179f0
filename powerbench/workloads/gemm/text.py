"""What a run's GEMMs showed, in sentences."""

from collections import Counter
from collections.abc import Hashable, Sequence

from powerbench.core.cell import BASELINE, Axes
from powerbench.core.formats import change, half_width, listing, quantity, shortened
from powerbench.core.setting import Setting
from powerbench.report.cell_text import cell_names, has_sweeps
from powerbench.results.records import CellResult, ExperimentResult, RunResult
from powerbench.results.summary import Summary
from powerbench.workloads.gemm.cell import GemmCell, GemmOp
from powerbench.workloads.gemm.experiments import EXPERIMENTS

_MOST_OPS = 8


def summary(result: RunResult, cells: Sequence[CellResult]) -> Summary:
    found = Summary()
    if not has_sweeps(result) and (compared := [cell for cell in cells if cell.effect is not None]):
        found.findings.append(f"A GEMM's energy, against random inputs: {_changes(compared)}.")
    if counts := sorted({cell.sms for cell in cells if cell.sms and cell.energy_per_op_j}):
        found.findings.append(
            f"A GEMM on only {listing(map(str, counts))} of the chip's multiprocessors (SMs) is slower than on all of "
            "them, and bears the whole board's idle power for that time. Its joules compare inputs, and are not what "
            f"it costs in use{_in_use(cells)}"
        )
    by_op: dict[Hashable, list[CellResult]] = {}
    for cell in cells:
        by_op.setdefault(cell.op_key, []).append(cell)
    for op, own in list(by_op.items())[:_MOST_OPS]:
        if swept := [each for each in result.experiments if each.workload == "gemm" and each.op_key == op]:
            found.highlights += _sweeps([cell for cell in own if cell.power_w], swept)
    ops = dict.fromkeys(each.cell.op for each in cells if isinstance(each.cell, GemmCell))
    settings = {op: setting for op in ops if (setting := op.setting(result.manifest.settings)) and setting.probes}
    found.controls = [_control(op, setting) for op, setting in list(settings.items())[:_MOST_OPS]]
    regimes = (f"{cell.regime} on {cell.sms} SMs" if cell.sms else cell.regime for cell in cells)
    found.facts = {
        "GEMM": listing(dict.fromkeys(cell.op_name for cell in cells), between="; "),
        "regime": listing(filter(None, dict.fromkeys(regimes)), between="; "),
    }
    return found


def _in_use(cells: Sequence[CellResult]) -> str:
    """The end of a sentence: what the whole chip gave for an op that also ran on a part of it, or how to find out."""
    parts = {cell.op_name: cell for cell in cells if cell.sms and cell.experiment == BASELINE}
    whole = [cell for cell in cells if cell.regime == "full" and cell.energy_per_op_j and cell.ops_per_s]
    random = next((cell for cell in whole if cell.experiment == BASELINE and cell.op_name in parts), None)
    if random is None:
        return ": for that, run with `--regime full`."
    part = parts[random.op_name]
    said = f". On the whole chip, random inputs cost {quantity(random.energy_per_op_j, 'J')}"
    said += f", against {quantity(part.energy_per_op_j, 'J')} on {part.sms}."
    others = [cell for cell in whole if cell.op_key == random.op_key and cell.effect is not None]
    changes = (
        f"{_inputs(cell)}, {change(cell.effect, cell.effect_ci)} in energy and "
        f"{(cell.ops_per_s or 0.0) / (random.ops_per_s or 1.0) - 1:+.0%} in speed"
        for cell in sorted(others, key=lambda cell: -abs(cell.effect or 0.0))
    )
    return said + (f" There, against random inputs: {listing(changes, 4, '; ')}." if others else "")


def _changes(cells: Sequence[CellResult]) -> str:
    """Each cell's effect, in the plan's order or, if they are many, the largest first."""
    said, named = {}, Counter(cell.experiment for cell in cells)
    for name, cell in zip(cell_names([each.cell for each in cells], short=True), cells, strict=True):
        effect = cell.effect or 0.0
        clear = abs(effect) > (half_width(cell.effect_ci) or 0.0)
        amount = f"{abs(effect):.0%} {'less' if effect < 0 else 'more'}" if clear else "no clear change"
        own_name = cell.inputs["a"] and cell.experiment not in (*EXPERIMENTS, "custom") and named[cell.experiment] == 1
        said[f"{cell.experiment if own_name else shortened(name.removeprefix('GEMM, '), 60)}, {amount}"] = abs(effect)
    return listing(said if len(said) <= 5 else sorted(said, key=said.__getitem__, reverse=True), 5, "; ")


def _sweeps(cells: Sequence[CellResult], swept: Sequence[ExperimentResult]) -> list[str]:
    """The range of one op's cost over its inputs, and the experiments that change it most."""
    figure, unit = ("energy_per_op_j", "J") if all(cell.energy_per_op_j for cell in cells) else ("power_w", "W")
    least, *_, most = sorted(cells, key=lambda cell: getattr(cell, figure))
    low, high = (f"{quantity(getattr(cell, figure), unit)} ({_inputs(cell)})" for cell in (least, most))
    verb = "costs" if unit == "J" else "draws"
    found = [f"By its inputs alone, one GEMM ({cells[0].op_summary}) {verb} from {low} to {high}."]
    if compared := [each for each in swept if each.effect is not None and each.effect_ci is not None]:
        clear = [each for each in compared if abs(each.effect or 0) > (half_width(each.effect_ci) or 0)]
        clear.sort(key=lambda each: -abs(each.effect or 0))
        named = "; ".join(f"{_inputs(each)} ({change(each.effect, each.effect_ci)})" for each in clear[:3])
        said = f"{len(clear)} of {len(compared)} experiments clearly change its {figure.partition('_')[0]}"
        found.append(f"{said} against random inputs." + (f" The largest changes: {named}." if clear else ""))
    return found


def _inputs(cell: Axes) -> str:
    if experiment := EXPERIMENTS.get(name := cell.experiment_label):
        return experiment.phrase.format(cell.parameter or 0.0)
    return shortened(name, 80) + ("" if cell.parameter is None else f" at {cell.parameter:g}")


def _control(op: GemmOp, setting: Setting) -> str:
    ran = f"The GEMMs of {op.as_run([setting]).label},"
    if setting.regime == "uncapped":
        return f"{ran} stay below the power limit even on the hungriest input, so that all inputs run at one clock."
    if setting.period_s is None and setting.probes and setting.probes[-1].limited:
        return f"{ran} reach the power limit on random inputs, so each trial waits for the limit to take hold."
    if setting.period_s is None:
        return f"{ran} drew steady power on random inputs."
    return (
        f"{ran} reach the power limit on random inputs. There power rises and falls every {setting.period_s} s, "
        "so each trial lasts a whole number of those cycles."
    )
