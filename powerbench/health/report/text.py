"""Verdicts for the terminal and as JSON."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from powerbench.core.formats import day, printable
from powerbench.health.report import references
from powerbench.health.verdicts import METRICS, Assessment, Diagnosis, GpuHealth, NodeState, Verdict
from powerbench.report import text
from powerbench.report.documents import Document

_MOST_LISTED = 40


def summary(assessment: Assessment) -> str:
    """The verdict in one line, which is what a monitoring system shows."""
    counts = Counter(gpu.verdict for gpu in assessment.gpus)
    parts = [f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]]
    said = f"{assessment.verdict.upper()}: {len(assessment.gpus)} {'GPU' if len(assessment.gpus) == 1 else 'GPUs'}"
    if parts:
        said += f" ({', '.join(parts)})"
    findings = (finding for gpu in assessment.gpus for finding in gpu.findings)
    if diagnoses := dict.fromkeys(each.diagnosis for each in sorted(findings, key=lambda one: not one.verdict.is_bad)):
        said += f": {', '.join(diagnoses)}"
    if assessment.unchecked:
        said += f". Not checked: {len(assessment.unchecked)} of {len(assessment.nodes)} nodes"
    if assessment.errors:
        said += f". Error: {assessment.errors[0].rstrip('.')}"
    return f"{said} [SIMULATED]" if assessment.simulated else said


def label(gpu: GpuHealth) -> str:
    night = gpu.night
    return printable(f"{night.host} {night.gpu[:12] if night.gpu.startswith('GPU-') else night.gpu}")


def change_tonight(gpu: GpuHealth, column: int) -> float | None:
    """A metric's change against its baseline, as a share. None if it was not judged."""
    deviations = gpu.current_deviations
    if deviations is None or math.isnan(deviations.limit[column] + deviations.change[-1, column]):
        return None
    return math.expm1(deviations.change[-1, column])


def figure(gpu: GpuHealth, column: int) -> str | None:
    """A metric's latest value, with its change if that was judged."""
    metric, change = METRICS[column], change_tonight(gpu, column)
    if (value := gpu.night.values.get(metric.key)) is None:
        return None
    return metric.format(value.value) + ("" if change is None else f" ({change:+z.1%})")


def nodes_table(nodes: Sequence[NodeState], what: str) -> text.Table:
    return text.Table((what, "state", ""), [(node.name, node.state, node.detail or "") for node in nodes], (0, 1, 2))


def render(assessment: Assessment) -> str:
    gpus, damaged = assessment.gpus, assessment.damaged
    if len(gpus) > _MOST_LISTED:
        gpus = tuple(gpu for gpu in gpus if gpu.findings)
    rows = [(label(gpu), gpu.night.name, gpu.verdict, ", ".join(gpu.diagnoses)) for gpu in gpus]
    evidence = [f"{label(gpu)}, {each.diagnosis}: {each.evidence}" for gpu in gpus for each in gpu.findings]
    advice = [f"{each}: {each.advice}" for each in Diagnosis if any(each in gpu.diagnoses for gpu in gpus)]
    accepted = {label(gpu): gpu.accepted for gpu in gpus if gpu.accepted}
    return text.blocks(
        [summary(assessment), text.SIMULATED] if assessment.simulated else [summary(assessment)],
        text.table(("GPU", "model", "verdict", "diagnosis"), rows, left=range(4)) if rows else [],
        text.table(*nodes_table(assessment.unchecked, "node")) if assessment.unchecked else [],
        [line for each in evidence for line in text.paragraph(each, "  ")],
        _figures(gpus) if len(gpus) <= 4 else [],
        references.render(assessment.gpus, label),
        [line for each in advice for line in text.paragraph(each, "  ")],
        [printable(f"{name}: accepted on {day(each.at)}: {each.note}") for name, each in accepted.items()],
        [f"Damaged: {each}" for each in damaged[:_MOST_LISTED]],
        [f"{len(damaged) - _MOST_LISTED} more are in --json."] if len(damaged) > _MOST_LISTED else [],
    )


def _figures(gpus: Sequence[GpuHealth]) -> list[str]:
    if not any(gpu.night.values for gpu in gpus):
        return []
    rows = [(metric.label, *(figure(gpu, column) or "-" for gpu in gpus)) for column, metric in enumerate(METRICS)]
    for kind in dict.fromkeys(kind for gpu in gpus for kind in gpu.night.errors):
        rows.append((f"memory: {kind.replace('_', ' ')}", *(str(gpu.night.errors.get(kind, "-")) for gpu in gpus)))
    return text.table(("(against its baseline)", *map(label, gpus)), rows)


def document(assessment: Assessment) -> Document:
    return {
        "verdict": assessment.verdict,
        "summary": summary(assessment),
        "gpus": list(map(_gpu, assessment.gpus)),
        "nodes": list(map(asdict, assessment.nodes)),
        "damaged": assessment.damaged,
        "errors": assessment.errors,
    }


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _gpu(gpu: GpuHealth) -> Document:
    night, comparison = gpu.night, gpu.comparison
    compared = (
        {key: asdict(each) | {"normal": each.is_normal} for key, each in comparison.figures.items()}
        if comparison
        else {}
    )
    return {
        "uuid": night.gpu,
        **{name: getattr(night, name) for name in ("name", "host", "simulated", "driver", "vbios", "limit_w", "run")},
        "checked_at": _iso(night.at),
        "verdict": gpu.verdict,
        "findings": [
            asdict(each) | {"seen_at": _iso(each.seen_at or night.at), "advice": each.diagnosis.advice}
            for each in gpu.findings
        ],
        "baseline_checks": gpu.deviations.baseline_nights if gpu.deviations else 0,
        "note": gpu.accepted and gpu.accepted.note,
        "reference": comparison
        and {"normal": comparison.is_normal}
        | {name: getattr(comparison, name) for name in ("note", "source", "cards", "checks")},
        "metrics": {
            metric.key: {
                "value": value.value,
                "temp_c": value.temp_c,
                "change": change_tonight(gpu, column),
                "reference": compared.get(metric.key),
            }
            for column, metric in enumerate(METRICS)
            if (value := night.values.get(metric.key))
        },
        "memory_errors": night.errors,
    }
