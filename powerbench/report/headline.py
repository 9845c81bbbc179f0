"""Picks the few values with which a recording's page opens: its energy by the unit, in all, and in money and carbon."""

from typing import NamedTuple

from powerbench.core.counts import chosen_unit
from powerbench.core.formats import half_width, quantity, shortened
from powerbench.report import documents
from powerbench.report.cost import LARGE_KWH, NO_RATES, Rates, mass, three_digits
from powerbench.results.recordings import command_of
from powerbench.results.records import RunResult
from powerbench.stats.intervals import Interval

_MOST_UNIT_VALUES, _MOST_OF_FIRST_UNIT = 4, 2


class KeyValue(NamedTuple):
    """A value with its unit, and the words that say what it is."""

    value: str
    meaning: str


class _PricedEnergy(NamedTuple):
    """The energy that `show` puts a price on: that of a command's mean run, or else of the whole recording."""

    energy_j: float | None
    energy_ci_j: Interval | None
    duration_s: float | None
    runs: int


def key_values(result: RunResult, rates: Rates) -> list[KeyValue]:
    """Return the values that answer what a recording cost. The run of a plan has none."""
    if result.manifest.plan is not None:
        return []
    values = _unit_values(result)
    energy_j, energy_ci_j, duration_s, runs = _priced_energy(result)
    if energy_j is None:
        return values
    scope = f"a run, as the mean of {runs}" if runs > 1 else "in all"
    during = f", in {quantity(duration_s, 's')}" if duration_s else ""
    values.append(KeyValue(quantity(energy_j, "J", half_width(energy_ci_j)), scope + during))
    cost = rates.document(energy_j)
    if rates != NO_RATES or cost["energy_kwh"] >= LARGE_KWH:
        facility = f", or {three_digits(cost['facility_kwh'])} kWh at a PUE of {rates.pue:g}" if rates.pue else ""
        values.append(KeyValue(f"{three_digits(cost['energy_kwh'])} kWh", ("a run" if runs > 1 else scope) + facility))
    with_pue = ", with that PUE" if rates.pue else ""
    if cost["money"] is not None:
        values.append(KeyValue(three_digits(cost["money"]), f"in money, at {rates.price_per_kwh:g} a kWh{with_pue}"))
    if cost["co2e_g"] is not None:
        values.append(KeyValue(f"{mass(cost['co2e_g'])} CO₂e", f"at {rates.co2e_g_per_kwh:g} g a kWh{with_pue}"))
    return values


def cost_findings(result: RunResult, rates: Rates) -> list[str]:
    """Return what `show` says of a recording's cost, as one finding. There is none unless a rate is given."""
    if result.manifest.plan is not None or rates == NO_RATES:
        return []
    priced = _priced_energy(result)
    sentences = rates.sentences(priced.energy_j, "For one run" if priced.runs > 1 else "For the whole run")
    return [" ".join(sentences)]


def _priced_energy(result: RunResult) -> _PricedEnergy:
    """Return the energy of a command's mean run, or else that of the whole recording."""
    if (executed := command_of(result)) is None:
        total = result.total
        return _PricedEnergy(total.energy_j, total.energy_ci_j, total.duration_s, runs=1)
    mean = documents.command(executed, NO_RATES)
    return _PricedEnergy(mean["energy_j"], mean["energy_ci_j"], mean["duration_s"], len(executed.counted))


def _unit_values(result: RunResult) -> list[KeyValue]:
    """Return the energy of one of each unit of work, in the costliest windows that count it."""
    first = chosen_unit(result.units, result.per)
    values = []
    for unit in sorted(result.units, key=lambda unit: unit != first):
        counting = [total for total in result.window_totals if unit in total.costs and total.costs[unit].energy_j]
        counting.sort(key=lambda total: -(total.share_j or 0.0))
        for total in counting[: _MOST_OF_FIRST_UNIT if unit == first else 1]:
            cost = total.costs[unit]
            meaning = f"for each of {cost.count_text()} in “{shortened(total.path[-1], 30)}”"
            values.append(KeyValue(cost.energy_text(), meaning))
    return values[:_MOST_UNIT_VALUES]
