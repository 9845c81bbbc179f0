"""Shows GPUs' values beside their references, as sentences and tables."""

from collections.abc import Callable, Sequence

from powerbench.core.formats import listing
from powerbench.health.reference.stored import Reference, describe
from powerbench.health.verdicts import METRICS, GpuHealth, Metric, MetricCheck, describe_sample
from powerbench.report import text

MOST_COLUMNS = 4
"""The most GPUs that get a column each in a table for the terminal."""
_MOST_NOTES = 40


def render(gpus: Sequence[GpuHealth], label: Callable[[GpuHealth], str]) -> list[str]:
    """Return the lines that set GPUs beside their references: a sentence and a table for each, or why there is none."""
    groups: dict[tuple[str, str | None], list[GpuHealth]] = {}
    for gpu in gpus:
        if gpu.comparison and gpu.current_deviations:
            setup = gpu.night.setup if gpu.comparison.by_metric else None
            groups.setdefault((gpu.comparison.note, setup), []).append(gpu)
    lines = []
    for (note, _), group in groups.items():
        compared = table(group, label)
        if compared.rows:
            lines += [*text.paragraph(f"{note}. {_which_are_normal(group, label)}"), "", *text.table(*compared), ""]
        else:
            lines += [*text.paragraph(f"{note}. `history reference` writes one from a history."), ""]
    return lines[:-1]


def _which_are_normal(gpus: Sequence[GpuHealth], label: Callable[[GpuHealth], str]) -> str:
    """Say in a sentence whether these GPUs are normal for their model, and name those that are not."""
    abnormal = [label(gpu) for gpu in gpus if not (gpu.comparison and gpu.comparison.is_normal)]
    if len(gpus) == 1:
        return f"{label(gpus[0])} is {'not ' if abnormal else ''}normal for its model."
    if not abnormal:
        return f"All {len(gpus)} GPUs are normal for their model."
    return f"Not normal for their model: {len(abnormal)} of {len(gpus)} GPUs ({listing(abnormal)})."


def table(gpus: Sequence[GpuHealth], label: Callable[[GpuHealth], str]) -> text.Table:
    """Tabulate GPUs against their one reference, with a column for each, or for many, the lowest and the highest."""
    comparisons = [(gpu, gpu.comparison) for gpu in gpus if gpu.comparison]
    has_column_each = len(comparisons) <= MOST_COLUMNS
    rows = []
    for metric in METRICS:
        checks = [(gpu, comparison.by_metric.get(metric.key)) for gpu, comparison in comparisons]
        ranked = sorted(((gpu, check) for gpu, check in checks if check), key=lambda pair: pair[1].change)
        if not ranked:
            continue
        # Any GPU's check has the reference's value and range.
        _, normal = ranked[0]
        _, whole_reference = comparisons[0]
        reference = metric.format(normal.value)
        if normal.cards != whole_reference.cards:
            reference += f" ({describe_sample(normal.cards, normal.checks)})"
        shown = checks if has_column_each else (ranked[0], ranked[-1])
        cells = [_value_against_reference(metric, gpu, check) for gpu, check in shown]
        rows.append((metric.label, reference, _normal_range(normal), *cells))
    columns = map(label, gpus) if has_column_each else ("lowest", "highest")
    return text.Table(("(at equal temperature)", "reference", "normal", *columns), rows)


def _value_against_reference(metric: Metric, gpu: GpuHealth, check: MetricCheck | None) -> str:
    """Return a GPU's value and its change against the reference as text, such as "209 mJ (+1.1%)"."""
    if check is None:
        return "-"
    remark = "" if check.is_normal else ", outside"
    return f"{metric.format(gpu.night.values[metric.key].value)} ({check.change:+z.1%}{remark})"


def _normal_range(check: MetricCheck) -> str:
    """Return the changes that are normal as text, such as "-17% to +21%" or "up to +28%"."""
    if check.low is None:
        return f"up to {check.high:+.0%}"
    if check.high is None:
        return f"from {check.low:+.0%}"
    return f"{check.low:+.0%} to {check.high:+.0%}"


def render_written(references: Sequence[Reference], notes: Sequence[str]) -> str:
    """Return what `history reference` prints: a table of each reference that it made, and then its notes."""
    blocks = []
    for reference in references:
        title = f"{describe(reference)}, from {describe_sample(reference.cards, reference.checks)}"
        if reference.simulated:
            title += " [SIMULATED]"
        rows = []
        for metric in METRICS:
            value = reference.figures.get(metric.key)
            if value:
                rows.append((metric.label, metric.format(value.value), f"{value.spread:.1%}"))
        blocks += [text.paragraph(title), text.table(("figure", "reference", "spread"), rows)]
    return text.blocks(*blocks, text.paragraphs(text.first_few(notes, _MOST_NOTES), "  "))
