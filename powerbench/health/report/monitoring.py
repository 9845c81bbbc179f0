"""Verdicts as JUnit XML, and as a text file for Prometheus's node exporter."""

from collections import Counter
from xml.etree import ElementTree

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from powerbench.core.formats import printable
from powerbench.health.report.text import change_tonight
from powerbench.health.verdicts import METRICS, Assessment, Verdict

_TAGS = {Verdict.FAIL: "failure", Verdict.WARN: "failure", Verdict.INCONCLUSIVE: "skipped"}
_NAMES = {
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
_OF_A_GPU = ("uuid", "model", "host", "simulated")


def junit(assessment: Assessment) -> bytes:
    """A test suite with a case for each GPU, each node that was not checked, and each error."""
    suite, counts = ElementTree.Element("testsuite", name="powerbench"), Counter[str]()

    def add(host: str, name: str, verdict: Verdict, message: str, body: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(host), name=printable(name))
        if tag := _TAGS.get(verdict):
            counts[tag] += 1
            kind = {"type": verdict.value} if tag == "failure" else {}
            ElementTree.SubElement(case, tag, kind, message=printable(message)).text = body

    for gpu in assessment.gpus:
        lines = (printable(f"{each.diagnosis}: {each.evidence}. {each.diagnosis.advice}") for each in gpu.findings)
        name = f"{gpu.night.gpu} ({gpu.night.name})"
        add(gpu.night.host, name, gpu.verdict, ", ".join(gpu.diagnoses), "\n".join(lines))
    for node in assessment.unchecked:
        add(node.name, "node", Verdict.INCONCLUSIVE, node.state, printable(node.detail or ""))
    for error in assessment.errors:
        add("powerbench", "error", Verdict.INCONCLUSIVE, error, "")
    totals = {"tests": len(suite), "failures": counts["failure"], "errors": 0, "skipped": counts["skipped"]}
    suite.attrib |= {name: str(count) for name, count in totals.items()}
    (suites := ElementTree.Element("testsuites")).append(suite)
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True)) + b"\n"


def prometheus(assessment: Assessment) -> bytes:
    """The verdicts and figures as gauges. No sample has a timestamp, or the exporter would drop the file."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"powerbench_{name}", meaning, labels, registry=registry)

    verdict = gauge("verdict", "0 pass, 1 warn, 2 fail, 3 inconclusive.", *_OF_A_GPU)
    finding = gauge("finding", "1 for each diagnosis that stands.", *_OF_A_GPU, "diagnosis")
    checked_at = gauge("last_check_timestamp_seconds", "When the GPU was last checked.", *_OF_A_GPU)
    change = gauge("change_ratio", "The change against its baseline, at equal temperature.", *_OF_A_GPU, "metric")
    errors = gauge("memory_errors", "Lifetime ECC errors and row remaps.", *_OF_A_GPU, "kind")
    values = [gauge(_NAMES[metric.key], f"The {metric.label}.", *_OF_A_GPU) for metric in METRICS]
    for gpu in assessment.gpus:
        night = gpu.night
        own = night.gpu, night.name, night.host, str(night.simulated).lower()
        verdict.labels(*own).set(gpu.verdict.status)
        checked_at.labels(*own).set(night.at)
        for each in gpu.findings:
            finding.labels(*own, each.diagnosis.value).set(1)
        for kind, count in night.errors.items():
            errors.labels(*own, kind).set(count)
        # The figures of an unusable night would pass for the GPU's.
        for column, metric in enumerate(METRICS) if gpu.current_deviations else ():
            if value := night.values.get(metric.key):
                values[column].labels(*own).set(value.value)
            if (share := change_tonight(gpu, column)) is not None:
                change.labels(*own, metric.key).set(share)
    nodes = gauge("node_checked", "Whether the node's job of `fleet` finished.", "host", "state")
    for node in assessment.nodes:
        nodes.labels(node.name, node.state).set(node.state == "done")
    gauge("errors", "Failures of powerbench's own, such as a history that it cannot write.").set(len(assessment.errors))
    gauge("overall_verdict", "The verdict on all GPUs, as the exit status gives it.").set(assessment.verdict.status)
    gauge("damaged_entries", "Entries of the history that are damaged.").set(len(assessment.damaged))
    return generate_latest(registry)


def with_deadline(metrics: bytes, deadline: float) -> bytes:
    """The last check's metrics, with the time by which the check that now begins should have replaced them."""
    # The deadline of a check that never ended stays, or one that is killed again and again would never be late.
    if _DEADLINE.encode() in metrics:
        return metrics
    registry = CollectorRegistry()
    Gauge(_DEADLINE, "When the check that has begun should have ended.", registry=registry).set(round(deadline))
    return metrics + generate_latest(registry)
