"""Writes any stored run as text, as `show` and `print` give it."""

from powerbench.report.cost import NO_RATES, Rates
from powerbench.report.meter_text import render_recording
from powerbench.report.plan_text import render_run
from powerbench.results.records import RunResult


def render_result(result: RunResult, rates: Rates = NO_RATES) -> str:
    """Return the findings and tables of a run. `rates` put a price on a recording's total."""
    plan = result.manifest.plan
    return render_recording(result, rates) if plan is None else render_run(result, plan)
