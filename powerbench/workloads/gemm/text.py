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
"""No more ops than this get sentences of their own."""
_MOST_LISTED_EFFECTS = 5


def summary(result: RunResult, cells: Sequence[CellResult]) -> Summary:
    """Return what a run's GEMM cells showed: their effects, their share of the chip, and how they were kept steady."""
    findings = []
    compared = [cell for cell in cells if cell.effect is not None]
    if compared and not has_sweeps(result):
        findings.append(f"A GEMM's energy, against random inputs: {_listed_effects(compared)}.")
    if sm_counts := sorted({cell.sms for cell in cells if cell.sms and cell.energy_per_op_j}):
        findings.append(
            f"A GEMM on only {listing(map(str, sm_counts))} of the chip's multiprocessors (SMs) is slower than on all "
            "of them, and bears the whole board's idle power for that time. Its joules compare inputs, and are not "
            f"what it costs in use{_whole_chip_clause(cells)}"
        )

    by_op: dict[Hashable, list[CellResult]] = {}
    for cell in cells:
        by_op.setdefault(cell.op_key, []).append(cell)
    highlights = []
    for op_key, op_cells in list(by_op.items())[:_MOST_OPS]:
        if sweeps := [sweep for sweep in result.experiments if sweep.workload == "gemm" and sweep.op_key == op_key]:
            highlights += _sweep_sentences([cell for cell in op_cells if cell.power_w], sweeps)

    controls = []
    for op in dict.fromkeys(row.cell.op for row in cells if isinstance(row.cell, GemmCell)):
        setting = op.setting(result.manifest.settings)
        if setting and setting.probes:
            controls.append(_power_limit_sentence(op, setting))
    if hints := sorted({setting.sms_hint for setting in result.manifest.settings if setting.sms_hint}):
        findings.append(
            f"The driver did not confine a GEMM to {listing(map(str, hints))} multiprocessors (SMs). cuBLAS got that "
            "number only as a hint, and may have used all of them. Confining takes driver 555 or later, and a part "
            "that the chip can be split into."
        )

    regimes = (f"{cell.regime} on {cell.sms} SMs" if cell.sms else cell.regime for cell in cells)
    facts = {
        "GEMM": listing(dict.fromkeys(cell.op_name for cell in cells), between="; "),
        "regime": listing(filter(None, dict.fromkeys(regimes)), between="; "),
    }
    return Summary(findings=findings, highlights=highlights, controls=controls[:_MOST_OPS], facts=facts)


def _whole_chip_clause(cells: Sequence[CellResult]) -> str:
    """Return the end of a sentence, with the whole chip's cost of an op that also ran on a part of it.

    If no op ran on both, it says how to measure that cost.
    """
    partial_baselines = {cell.op_name: cell for cell in cells if cell.sms and cell.experiment == BASELINE}
    on_whole_chip = [cell for cell in cells if cell.regime == "full" and cell.energy_per_op_j and cell.ops_per_s]
    baseline = next(
        (cell for cell in on_whole_chip if cell.experiment == BASELINE and cell.op_name in partial_baselines), None
    )
    if baseline is None:
        return ": for that, run with `--regime full`."
    on_part = partial_baselines[baseline.op_name]
    clause = f". On the whole chip, random inputs cost {quantity(baseline.energy_per_op_j, 'J')}"
    clause += f", against {quantity(on_part.energy_per_op_j, 'J')} on {on_part.sms}."
    others = [cell for cell in on_whole_chip if cell.op_key == baseline.op_key and cell.effect is not None]
    if not others:
        return clause
    changes = (
        f"{inputs_phrase(cell)}, {change(cell.effect, cell.effect_ci)} in energy and "
        f"{(cell.ops_per_s or 0.0) / (baseline.ops_per_s or 1.0) - 1:+.0%} in speed"
        for cell in sorted(others, key=lambda cell: -abs(cell.effect or 0.0))
    )
    return f"{clause} There, against random inputs: {listing(changes, 4, '; ')}."


def _listed_effects(cells: Sequence[CellResult]) -> str:
    """List each cell's change in energy in words, in the plan's order or, if they are many, the largest first."""
    cells_per_experiment = Counter(cell.experiment for cell in cells)
    size_by_phrase = {}
    for name, cell in zip(cell_names([row.cell_as_run for row in cells], short=True), cells, strict=True):
        effect = cell.effect or 0.0
        is_clear = abs(effect) > (half_width(cell.effect_ci) or 0.0)
        amount = f"{abs(effect):.0%} {'less' if effect < 0 else 'more'}" if is_clear else "no clear change"
        is_named_by_user = cell.inputs["a"] and cell.experiment not in (*EXPERIMENTS, "custom")
        if is_named_by_user and cells_per_experiment[cell.experiment] == 1:
            label = cell.experiment
        else:
            label = shortened(name.removeprefix("GEMM, "), 60)
        size_by_phrase[f"{label}, {amount}"] = abs(effect)
    phrases = list(size_by_phrase)
    if len(phrases) > _MOST_LISTED_EFFECTS:
        phrases.sort(key=size_by_phrase.__getitem__, reverse=True)
    return listing(phrases, _MOST_LISTED_EFFECTS, "; ")


def _sweep_sentences(cells: Sequence[CellResult], sweeps: Sequence[ExperimentResult]) -> list[str]:
    """Return sentences on the range of one op's cost over its inputs, and on the experiments that change it most."""
    if all(cell.energy_per_op_j for cell in cells):
        column, unit, noun, verb = "energy_per_op_j", "J", "energy", "costs"
    else:
        column, unit, noun, verb = "power_w", "W", "power", "draws"
    least, *_, most = sorted(cells, key=lambda cell: getattr(cell, column))
    low, high = (f"{quantity(getattr(cell, column), unit)} ({inputs_phrase(cell)})" for cell in (least, most))
    span = f"By its inputs alone, one GEMM ({cells[0].op_summary}) {verb} from {low} to {high}."
    return [span, *tally_sentences(sweeps, noun)]


def tally_sentences(sweeps: Sequence[ExperimentResult], noun: str) -> list[str]:
    """Say how many experiments clearly change an op's `noun`, and which most. With no effects, say nothing."""
    sentences = []
    if compared := [sweep for sweep in sweeps if sweep.effect is not None and sweep.effect_ci is not None]:
        clear = [sweep for sweep in compared if abs(sweep.effect or 0) > (half_width(sweep.effect_ci) or 0)]
        clear.sort(key=lambda sweep: -abs(sweep.effect or 0))
        largest = "; ".join(f"{inputs_phrase(sweep)} ({change(sweep.effect, sweep.effect_ci)})" for sweep in clear[:3])
        tally = f"{len(clear)} of {len(compared)} experiments clearly change its {noun} against random inputs."
        sentences.append(tally + (f" The largest changes: {largest}." if clear else ""))
    return sentences


def inputs_phrase(cell: Axes) -> str:
    """Describe a cell's inputs in a few words for a sentence, such as "50% zeros"."""
    name = cell.experiment_label
    if experiment := EXPERIMENTS.get(name):
        return experiment.phrase.format(cell.parameter or 0.0)
    return shortened(name, 80) + ("" if cell.parameter is None else f" at {cell.parameter:g}")


def _power_limit_sentence(op: GemmOp, setting: Setting) -> str:
    """Return a sentence on whether an op reached the power limit, and how its trials allowed for that."""
    subject = f"The GEMMs of {op.as_run([setting]).label},"
    if setting.regime == "uncapped":
        return f"{subject} stay below the power limit even on the hungriest input, so that all inputs run at one clock."
    if setting.period_s is None and setting.probes and setting.probes[-1].limited:
        return f"{subject} reach the power limit on random inputs, so each trial waits for the limit to take hold."
    if setting.period_s is None:
        return f"{subject} drew steady power on random inputs."
    return (
        f"{subject} reach the power limit on random inputs. There power rises and falls every {setting.period_s} s, "
        "so each trial lasts a whole number of those cycles."
    )
