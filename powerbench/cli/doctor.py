"""`powerbench doctor` finds what keeps this machine from measuring."""

from powerbench.cli.common import JsonOption, json_or_text


def doctor(as_json: JsonOption = False) -> None:
    """Say what is missing for measuring, and how to get it."""
    from dataclasses import asdict

    from powerbench.health.doctor import diagnose, render_checks

    findings = diagnose()
    print(json_or_text(as_json, lambda: {"findings": list(map(asdict, findings))}, lambda: render_checks(findings)))
