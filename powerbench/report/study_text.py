"""What a run's sweeps found, for the terminal."""

from powerbench.core.formats import change, half_width, quantity
from powerbench.report import text
from powerbench.results.analysis import analysis_of
from powerbench.results.records import ExperimentResult, ReferenceResult, RunResult


def experiments_table(result: RunResult) -> text.Table:
    several = len({each.op_summary for each in result.experiments} - {""}) > 1
    varied = {
        x.experiment_label: analysis_of(x.cell).experiments.get(x.experiment_label) for x in result.cells.values()
    }
    header = ("experiment", "op", "varies", "values", "largest effect", "at", "trend", "energy follows")
    rows = [
        (
            each.experiment_label,
            each.op_summary if several else "",
            found.parameter if (found := varied.get(each.experiment_label)) else "",
            str(each.cells),
            change(each.effect, each.effect_ci),
            "-" if each.parameter is None else f"{each.parameter:g}",
            each.trend,
            _best_metric(each),
        )
        for each in result.experiments
    ]
    return text.Table(header, rows, (0, 1, 2, 6, 7))


def experiments(result: RunResult) -> list[str]:
    if not (table := experiments_table(result)).rows:
        return []
    legend = (
        "A row such as `11-sparsity 0.5` is an experiment at one value of what it varies. An effect is the change in "
        f"{'power' if result.manifest.imported else 'energy per op'} against the baseline, which for a GEMM is random "
        "inputs. The interval of the largest allows for the number of values."
    )
    if any(row[-1] != "-" for row in table.rows):
        legend += " The last column is the bit metric with the strongest rank correlation."
    return [*text.table(*table), "", *text.paragraph(legend)]


def reference_sentences(result: RunResult) -> list[str]:
    """How each reference repeated."""
    several = len(result.manifest.settings) > 1
    return [_reference(each, several) for each in result.references if each.energy_sd is not None][:8]


def _best_metric(each: ExperimentResult) -> str:
    known = {name: found for name, found in each.correlations.items() if found is not None}
    best = max(known, key=lambda name: abs(known[name]), default=None)
    return "-" if best is None or each.trend == "none found" else f"{best} ({known[best]:+.2f})"


def _reference(each: ReferenceResult, several: bool) -> str:
    op = f" ({each.op_summary})" if several else ""
    sentence = (
        f"As a reference, one random input{op} was measured {each.trials} times through the run, and its energy has a "
        f"standard deviation of {each.energy_sd:.2%}."
    )
    removed = []
    if each.w_per_c is not None:
        removed.append(f"{quantity(each.w_per_c, 'W', half_width(each.w_per_c_ci))} per °C")
    if each.w_per_s is not None:
        removed.append(
            f"a drift of {quantity(60 * each.w_per_s, 'W', 60 * (half_width(each.w_per_s_ci) or 0))} a minute"
        )
    if not removed:
        return f"{sentence} It identifies no effect of heat or time, so nothing is adjusted."
    left_out, after = " and ".join(removed), each.adjusted_energy_sd
    return f"{sentence} Adjusted figures and effects leave out {left_out}, which makes that {after:.2%}."
