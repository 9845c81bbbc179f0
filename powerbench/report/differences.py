"""Finds the facts of the hardware and the method in which two runs differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from powerbench.core.formats import listing
from powerbench.report.facts import PROVENANCE, hardware_facts, run_facts
from powerbench.results.records import RunResult

_ALWAYS_LISTED = ("UUID", "driver", "power limit", "sensor", "regime", "method")
"""These facts are listed even if only one run tells them."""


@dataclass(frozen=True)
class Difference:
    """A fact of the hardware or the method in which two runs differ. The field names are keys of --json."""

    what: str
    a: str | None
    b: str | None


def differing_facts(a: RunResult, b: RunResult) -> list[Difference]:
    """List each fact of the hardware or the method that has one value in run A and another in run B."""
    facts_a, facts_b = run_facts(a), run_facts(b)
    hardware_a, hardware_b = hardware_facts(a), hardware_facts(b)
    both_have_several_devices = len(a.manifest.devices) > 1 and len(b.manifest.devices) > 1
    differences = []
    for name in facts_a | facts_b:
        if name in hardware_a and both_have_several_devices:
            if hardware_a[name] != hardware_b[name]:
                only_in_a = _differing_values(hardware_a[name], hardware_b[name])
                only_in_b = _differing_values(hardware_b[name], hardware_a[name])
                differences.append(Difference(name, only_in_a, only_in_b))
        elif name not in PROVENANCE and facts_a.get(name) != facts_b.get(name):
            is_told_by_both = name in facts_a and name in facts_b
            if is_told_by_both or name in _ALWAYS_LISTED:
                differences.append(Difference(name, facts_a.get(name), facts_b.get(name)))
    return differences


def _differing_values(values: Sequence[str | None], others: Sequence[str | None]) -> str | None:
    """Write out the values that `others` does not have at the same index, or return None if there are none."""
    differing = [
        value for index, value in enumerate(values) if value and (index >= len(others) or others[index] != value)
    ]
    return listing(differing) or None
