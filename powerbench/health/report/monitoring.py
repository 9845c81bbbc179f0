"""Renders verdicts as JUnit XML, and as a text file for Prometheus's node exporter."""

from collections import Counter
from xml.etree import ElementTree

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from powerbench.core.formats import printable
from powerbench.health.report.text import change_tonight
from powerbench.health.verdicts import METRICS, Assessment, Verdict

_JUNIT_TAGS = {Verdict.FAIL: "failure", Verdict.WARN: "failure", Verdict.INCONCLUSIVE: "skipped"}
_GAUGE_NAMES = {
    "pi_j": "pi_energy_joules",
    "gemm_j": "gemm_energy_joules",
    "memory_j": "memory_pass_energy_joules",
    "idle_w": "idle_power_watts",
    "pi_per_s": "pi_points_per_second",
    "capped_flops": "capped_flops",
    "bytes_per_s": "memory_bytes_per_second",
    "c_per_w": "rise_celsius_per_watt",
}
_DEADLINE = "powerbench_check_deadline_timestamp_seconds"
_GPU_LABELS = ("uuid", "model", "host", "simulated")


def junit(assessment: Assessment) -> bytes:
    """Return a JUnit test suite with a case for each GPU, each node that was not checked, and each error."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="powerbench")
    counts: Counter[str] = Counter()

    def add_case(*, host: str, name: str, verdict: Verdict, message: str, body: str) -> None:
        """Add a test case to the suite, which is a failure or is skipped unless its verdict is `pass`."""
        case = ElementTree.SubElement(suite, "testcase", classname=printable(host), name=printable(name))
        tag = _JUNIT_TAGS.get(verdict)
        if tag:
            counts[tag] += 1
            attributes = {"type": verdict.value} if tag == "failure" else {}
            ElementTree.SubElement(case, tag, attributes, message=printable(message)).text = body

    for gpu in assessment.gpus:
        lines = [f"{finding.diagnosis}: {finding.evidence}. {finding.diagnosis.advice}" for finding in gpu.findings]
        add_case(
            host=gpu.night.host,
            name=f"{gpu.night.gpu} ({gpu.night.name})",
            verdict=gpu.verdict,
            message=", ".join(gpu.diagnoses),
            body="\n".join(map(printable, lines)),
        )
    for node in assessment.unchecked:
        detail = printable(node.detail or "")
        add_case(host=node.name, name="node", verdict=Verdict.INCONCLUSIVE, message=node.state, body=detail)
    for error in assessment.errors:
        add_case(host="powerbench", name="error", verdict=Verdict.INCONCLUSIVE, message=error, body="")
    totals = {"tests": len(suite), "failures": counts["failure"], "errors": 0, "skipped": counts["skipped"]}
    suite.attrib |= {name: str(count) for name, count in totals.items()}
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True)) + b"\n"


def prometheus(assessment: Assessment) -> bytes:
    """Return the verdicts and values as Prometheus gauges. None has a timestamp, or the exporter would drop them."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        """Register a gauge whose name starts with `powerbench_`."""
        return Gauge(f"powerbench_{name}", meaning, labels, registry=registry)

    verdict = gauge("verdict", "0 pass, 1 warn, 2 fail, 3 inconclusive.", *_GPU_LABELS)
    diagnoses = gauge("finding", "1 for each diagnosis that stands.", *_GPU_LABELS, "diagnosis")
    checked_at = gauge("last_check_timestamp_seconds", "When the GPU was last checked.", *_GPU_LABELS)
    change = gauge("change_ratio", "The change against its baseline, at equal temperature.", *_GPU_LABELS, "metric")
    errors = gauge("memory_errors", "Lifetime ECC errors and row remaps.", *_GPU_LABELS, "kind")
    values = [gauge(_GAUGE_NAMES[metric.key], f"The {metric.label}.", *_GPU_LABELS) for metric in METRICS]
    for gpu in assessment.gpus:
        night = gpu.night
        labels = night.gpu, night.name, night.host, str(night.simulated).lower()
        verdict.labels(*labels).set(gpu.verdict.status)
        checked_at.labels(*labels).set(night.at)
        for diagnosis in gpu.diagnoses:
            diagnoses.labels(*labels, diagnosis.value).set(1)
        for kind, count in night.errors.items():
            errors.labels(*labels, kind).set(count)
        if gpu.current_deviations is None:
            # The values of an unusable night would pass for the GPU's.
            continue
        for column, metric in enumerate(METRICS):
            if metric.key in night.values:
                values[column].labels(*labels).set(night.values[metric.key].value)
            share = change_tonight(gpu, column)
            if share is not None:
                change.labels(*labels, metric.key).set(share)
    nodes = gauge("node_checked", "Whether the node's job of `fleet` finished.", "host", "state")
    for node in assessment.nodes:
        nodes.labels(node.name, node.state).set(node.state == "done")
    gauge("errors", "Failures of powerbench's own, such as a history that it cannot write.").set(len(assessment.errors))
    gauge("overall_verdict", "The verdict on all GPUs, as the exit status gives it.").set(assessment.verdict.status)
    gauge("damaged_entries", "Entries of the history that are damaged.").set(len(assessment.damaged))
    return generate_latest(registry)


def with_deadline(metrics: bytes, deadline: float) -> bytes:
    """Add to the last check's Prometheus text the time by which the check that now begins should have replaced it."""
    # The deadline of a check that never ended stays, or one that is killed again and again would never be late.
    if _DEADLINE.encode() in metrics:
        return metrics
    registry = CollectorRegistry()
    Gauge(_DEADLINE, "When the check that has begun should have ended.", registry=registry).set(round(deadline))
    return metrics + generate_latest(registry)
