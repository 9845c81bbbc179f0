"""Renders verdicts for the terminal and as JSON."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from powerbench.core.formats import day, printable
from powerbench.health.report import references
from powerbench.health.verdicts import METRICS, Assessment, Diagnosis, GpuHealth, NodeState, ReferenceCheck, Verdict
from powerbench.report import text
from powerbench.report.documents import Document

_MOST_LISTED = 40
"""The most damaged lines that the terminal lists. With more GPUs than this, it lists only those with findings."""
_SHORT_UUID_LENGTH = len("GPU-dbd02bfa")


def summary(assessment: Assessment) -> str:
    """Return the verdict on all GPUs in one line, which is what a monitoring system shows."""
    gpus = assessment.gpus
    line = f"{assessment.verdict.upper()}: {len(gpus)} {'GPU' if len(gpus) == 1 else 'GPUs'}"
    counts = Counter(gpu.verdict for gpu in gpus)
    if counts:
        tallies = [f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]]
        line += f" ({', '.join(tallies)})"
    findings = [finding for gpu in gpus for finding in gpu.findings]
    if findings:
        bad_first = sorted(findings, key=lambda finding: not finding.verdict.is_bad)
        line += f": {', '.join(dict.fromkeys(finding.diagnosis for finding in bad_first))}"
    if assessment.unchecked:
        line += f". Not checked: {len(assessment.unchecked)} of {len(assessment.nodes)} nodes"
    if assessment.errors:
        line += f". Error: {assessment.errors[0].rstrip('.')}"
    return f"{line} [SIMULATED]" if assessment.simulated else line


def label(gpu: GpuHealth) -> str:
    """Return a GPU's short name: its host and the start of its UUID, such as "gpu07 GPU-dbd02bfa"."""
    uuid = gpu.night.gpu
    return printable(f"{gpu.night.host} {uuid[:_SHORT_UUID_LENGTH] if uuid.startswith('GPU-') else uuid}")


def change_tonight(gpu: GpuHealth, column: int) -> float | None:
    """Return the latest change of `METRICS[column]` against its baseline, as a share, or None if it was not judged."""
    deviations = gpu.current_deviations
    if deviations is None or math.isnan(deviations.limit[column]) or math.isnan(deviations.change[-1, column]):
        return None
    return math.expm1(deviations.change[-1, column])


def value_with_change(gpu: GpuHealth, column: int) -> str | None:
    """Return the latest value of `METRICS[column]` as text, with its change if judged, or None if not measured."""
    metric = METRICS[column]
    value = gpu.night.values.get(metric.key)
    if value is None:
        return None
    change = change_tonight(gpu, column)
    return metric.format(value.value) + ("" if change is None else f" ({change:+z.1%})")


def nodes_table(nodes: Sequence[NodeState], heading: str) -> text.Table:
    """Tabulate what became of some of `fleet`'s jobs. `heading` is that of the column of their names."""
    rows = [(node.name, node.state, node.detail or "") for node in nodes]
    return text.Table((heading, "state", ""), rows, left=(0, 1, 2))


def render(assessment: Assessment) -> str:
    """Return an assessment as the terminal shows it: the verdicts, their evidence, the values, and what to do."""
    gpus = assessment.gpus
    if len(gpus) > _MOST_LISTED:
        gpus = tuple(gpu for gpu in gpus if gpu.findings)
    rows = [(label(gpu), gpu.night.name, gpu.verdict, ", ".join(gpu.diagnoses)) for gpu in gpus]
    evidence = [f"{label(gpu)}, {finding.diagnosis}: {finding.evidence}" for gpu in gpus for finding in gpu.findings]
    diagnoses = {diagnosis for gpu in gpus for diagnosis in gpu.diagnoses}
    advice = [f"{diagnosis}: {diagnosis.advice}" for diagnosis in Diagnosis if diagnosis in diagnoses]
    acceptances = {label(gpu): gpu.accepted for gpu in gpus if gpu.accepted}
    unlisted_damage = len(assessment.damaged) - _MOST_LISTED
    return text.blocks(
        [summary(assessment), text.SIMULATED] if assessment.simulated else [summary(assessment)],
        text.table(("GPU", "model", "verdict", "diagnosis"), rows, left=range(4)) if rows else [],
        text.table(*nodes_table(assessment.unchecked, "node")) if assessment.unchecked else [],
        [line for sentence in evidence for line in text.paragraph(sentence, "  ")],
        _values_table(gpus) if len(gpus) <= references.MOST_COLUMNS else [],
        references.render(assessment.gpus, label),
        [line for sentence in advice for line in text.paragraph(sentence, "  ")],
        [printable(f"{name}: accepted on {day(entry.at)}: {entry.note}") for name, entry in acceptances.items()],
        [f"Damaged: {problem}" for problem in assessment.damaged[:_MOST_LISTED]],
        [f"{unlisted_damage} more are in --json."] if unlisted_damage > 0 else [],
    )


def _values_table(gpus: Sequence[GpuHealth]) -> list[str]:
    """Return the lines of a table with a column for each GPU: its latest values, and its counts of memory errors."""
    if not any(gpu.night.values for gpu in gpus):
        return []
    rows = [
        (metric.label, *(value_with_change(gpu, column) or "-" for gpu in gpus))
        for column, metric in enumerate(METRICS)
    ]
    for kind in dict.fromkeys(kind for gpu in gpus for kind in gpu.night.errors):
        rows.append((f"memory: {kind.replace('_', ' ')}", *(str(gpu.night.errors.get(kind, "-")) for gpu in gpus)))
    return text.table(("(against its baseline)", *map(label, gpus)), rows)


def document(assessment: Assessment) -> Document:
    """Return an assessment as `--json` prints it."""
    return {
        "verdict": assessment.verdict,
        "summary": summary(assessment),
        "gpus": list(map(_gpu_document, assessment.gpus)),
        "nodes": list(map(asdict, assessment.nodes)),
        "damaged": assessment.damaged,
        "errors": assessment.errors,
    }


def _iso_time(seconds: float) -> str:
    """Return seconds since 1970 as an ISO 8601 time in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _gpu_document(gpu: GpuHealth) -> Document:
    """Return one GPU's entry in `--json`."""
    night = gpu.night
    return {
        "uuid": night.gpu,
        **{name: getattr(night, name) for name in ("name", "host", "simulated", "driver", "vbios", "limit_w", "run")},
        "checked_at": _iso_time(night.at),
        "verdict": gpu.verdict,
        "findings": [
            asdict(finding) | {"seen_at": _iso_time(finding.seen_at or night.at), "advice": finding.diagnosis.advice}
            for finding in gpu.findings
        ],
        "baseline_checks": gpu.deviations.baseline_nights if gpu.deviations else 0,
        "note": gpu.accepted.note if gpu.accepted else None,
        "reference": _reference_document(gpu.comparison) if gpu.comparison else None,
        "metrics": {
            metric.key: _metric_document(gpu, column)
            for column, metric in enumerate(METRICS)
            if metric.key in night.values
        },
        "memory_errors": night.errors,
    }


def _reference_document(comparison: ReferenceCheck) -> Document:
    """Return the `reference` of a GPU in `--json`: whether the GPU is normal, and what the reference is from."""
    return {
        "normal": comparison.is_normal,
        "note": comparison.note,
        "source": comparison.source,
        "cards": comparison.cards,
        "checks": comparison.checks,
    }


def _metric_document(gpu: GpuHealth, column: int) -> Document:
    """Return the entry of `METRICS[column]` in a GPU's `--json`: its value, against the baseline and the reference."""
    key = METRICS[column].key
    value = gpu.night.values[key]
    check = gpu.comparison.by_metric.get(key) if gpu.comparison else None
    return {
        "value": value.value,
        "temp_c": value.temp_c,
        "change": change_tonight(gpu, column),
        "reference": asdict(check) | {"normal": check.is_normal} if check else None,
    }
