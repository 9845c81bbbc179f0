"""Writes what a run's sweeps and reference cells showed, as a table and in sentences."""

from powerbench.core.formats import change, half_width, quantity
from powerbench.report import text
from powerbench.results.analysis import analysis_of
from powerbench.results.records import ExperimentResult, ReferenceResult, RunResult

_MOST_REFERENCES = 8


def experiments_table(result: RunResult) -> text.Table:
    """Return a table with a row for each of a run's sweeps: what it varies, its largest effect and its trend."""
    has_several_ops = len({sweep.op_summary for sweep in result.experiments} - {""}) > 1
    varied_parameters = {}
    for cell in result.cells.values():
        varied = analysis_of(cell.cell).experiments.get(cell.experiment_label)
        varied_parameters[cell.experiment_label] = varied.parameter if varied else ""
    header = ("experiment", "op", "varies", "values", "largest effect", "at", "trend", "energy follows")
    rows = [
        (
            sweep.experiment_label,
            sweep.op_summary if has_several_ops else "",
            varied_parameters.get(sweep.experiment_label, ""),
            str(sweep.cells),
            change(sweep.effect, sweep.effect_ci),
            "-" if sweep.parameter is None else f"{sweep.parameter:g}",
            sweep.trend,
            _strongest_bit_metric(sweep),
        )
        for sweep in result.experiments
    ]
    return text.Table(header, rows, left=(0, 1, 2, 6, 7))


def experiments_lines(result: RunResult) -> list[str]:
    """Return the terminal's lines for the table of a run's sweeps and its legend, or none if it has no sweeps."""
    table = experiments_table(result)
    if not table.rows:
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
    """Say, for each of a run's first few reference cells, how well it repeated and what drift it showed."""
    has_several_ops = len(result.manifest.settings) > 1
    repeated = [reference for reference in result.references if reference.energy_sd is not None]
    return [_describe_reference(reference, has_several_ops) for reference in repeated[:_MOST_REFERENCES]]


def _strongest_bit_metric(sweep: ExperimentResult) -> str:
    """Name the bit metric that correlates best with a sweep's energy, with that correlation. With no trend it is -."""
    correlations = {metric: rho for metric, rho in sweep.correlations.items() if rho is not None}
    best = max(correlations, key=lambda metric: abs(correlations[metric]), default=None)
    return "-" if best is None or sweep.trend == "none found" else f"{best} ({correlations[best]:+.2f})"


def _describe_reference(reference: ReferenceResult, name_op: bool) -> str:
    """Say how much a reference cell's energy scattered, and which effects of heat and time were adjusted for."""
    op = f" ({reference.op_summary})" if name_op else ""
    sentence = (
        f"As a reference, one random input{op} was measured {reference.trials} times through the run, and its energy "
        f"has a standard deviation of {reference.energy_sd:.2%}."
    )
    removed = []
    if reference.w_per_c is not None:
        removed.append(f"{quantity(reference.w_per_c, 'W', half_width(reference.w_per_c_ci))} per °C")
    if reference.w_per_s is not None:
        w_per_minute = 60 * reference.w_per_s
        error_w_per_minute = 60 * (half_width(reference.w_per_s_ci) or 0)
        removed.append(f"a drift of {quantity(w_per_minute, 'W', error_w_per_minute)} a minute")
    if not removed:
        return f"{sentence} It identifies no effect of heat or time, so nothing is adjusted."
    return (
        f"{sentence} Adjusted figures and effects leave out {' and '.join(removed)}, "
        f"which makes that {reference.adjusted_energy_sd:.2%}."
    )
