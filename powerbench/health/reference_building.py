"""Makes references from the healthy cards of a history."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.trace import Floats
from powerbench.health.diagnosis.assess import assess
from powerbench.health.diagnosis.baseline import MOST_NIGHTS, fitted_slopes
from powerbench.health.diagnosis.faults import comparable_nights
from powerbench.health.diagnosis.normal import compare
from powerbench.health.diagnosis.robust import median, robust_sd
from powerbench.health.diagnosis.shifts import expected_slopes, log_values
from powerbench.health.history import History
from powerbench.health.nights import Night
from powerbench.health.reference.stored import (
    MOST_PER_C,
    Kind,
    Reference,
    References,
    ReferenceValue,
    describe,
    kind_of,
)
from powerbench.health.verdicts import METRICS, GpuHealth

_WIDEST_SPREAD = 3.0
"""The spread, over that of healthy cards, from which a reference would call a faulty card normal."""


@dataclass(frozen=True)
class _CardChecks:
    """The checks that one card adds to a reference. Arrays are by metric and night, and values are logarithms."""

    latest: Night
    values: Floats
    temps_c: Floats
    slopes: Floats
    """What a degree adds to each metric."""


def build(history: History) -> tuple[list[Reference], list[str]]:
    """Make a reference for each model, limit and work in a history. Also return notes on what is left out or odd."""
    assessment = assess(history)
    shipped = References()
    notes = [*assessment.errors, *(f"Damaged: {problem}" for problem in assessment.damaged)]
    by_kind: dict[Kind, list[_CardChecks]] = {}
    for health in assessment.gpus:
        if health.verdict.is_bad:
            notes.append(f"{health.night.gpu} is left out: {', '.join(health.diagnoses)}")
            continue
        card = _quiet_checks(history, health)
        if card is None:
            notes.append(f"{health.night.gpu} is left out: it has no measured check")
            continue
        by_kind.setdefault(kind_of(card.latest), []).append(card)
        if compare(card.latest, shipped).is_normal is False:
            notes.append(f"{health.night.gpu} is counted, though it is outside the shipped reference")

    references = []
    for cards in sorted(by_kind.values(), key=lambda cards: describe(cards[0].latest)):
        reference = _reference_from(cards)
        too_wide = _why_too_wide(reference)
        if too_wide:
            notes.insert(0, f"{describe(reference)} is left out: {too_wide}. Use a history of its healthy cards alone")
        else:
            references.append(reference)
    if not references:
        why = f": {notes[0]}" if notes else ""
        raise PowerbenchError(f"{history.path} has no checks of healthy GPUs to make a reference from{why}")
    return references, notes


def _quiet_checks(history: History, health: GpuHealth) -> _CardChecks | None:
    """Return a card's latest checks at its present limit that raised no alarm, or None if it has none."""
    deviations = health.deviations
    if deviations is None:
        return None
    quiet_times_s = set(deviations.times_s[~deviations.alarm.any(axis=1)].tolist())
    quiet = [
        night
        for night in comparable_nights(history.read(health.night.gpu))
        if night.at in quiet_times_s and Flag.THERMALLY_THROTTLED not in night.flags
    ]
    if not quiet:
        return None
    nights = [night for night in quiet if kind_of(night) == kind_of(quiet[-1])][-MOST_NIGHTS:]
    values, temps_c = log_values(nights)
    if np.isnan(values).all():
        return None
    slopes = fitted_slopes(values, temps_c, expected_slopes(nights[-1]))
    return _CardChecks(latest=nights[-1], values=values, temps_c=temps_c, slopes=slopes)


def _reference_from(cards: Sequence[_CardChecks]) -> Reference:
    """Make the reference for cards of one model, limit and work, with each metric that any of them measured."""
    values = {}
    for row, metric in enumerate(METRICS):
        measured = [card for card in cards if not np.isnan(card.values[row]).all()]
        if measured:
            values[metric.key] = _reference_value(measured, row)
    night = cards[0].latest
    return Reference(
        name=night.name, limit_w=night.limit_w, setup=night.setup, simulated=night.simulated, figures=values
    )


def _reference_value(cards: Sequence[_CardChecks], row: int) -> ReferenceValue:
    """Summarize one metric by medians over the cards, in which each counts once however many checks it has."""
    temp_c = round(float(median(np.array([median(card.temps_c[row]) for card in cards]))), 1)
    per_c = float(median(np.array([card.slopes[row] for card in cards])).clip(-MOST_PER_C, MOST_PER_C))
    checks_by_card = [card.values[row] - per_c * np.nan_to_num(card.temps_c[row] - temp_c) for card in cards]
    levels = np.array([median(checks) for checks in checks_by_card])
    between_cards = float(robust_sd(levels))
    between_nights = float(median(np.array([robust_sd(checks) for checks in checks_by_card])))
    return ReferenceValue(
        value=float(f"{math.exp(median(levels)):.5g}"),
        temp_c=None if math.isnan(temp_c) else temp_c,
        # Adding 0 turns -0.0 into 0.0.
        per_c=round(per_c, 5) + 0.0,
        spread=round(math.hypot(between_cards, between_nights), 4),
        cards=len(cards),
        checks=sum(int(np.count_nonzero(~np.isnan(checks))) for checks in checks_by_card),
    )


def _why_too_wide(reference: Reference) -> str | None:
    """Name a metric in which a reference's cards differ far more than healthy ones do, or return None."""
    for metric in METRICS:
        value = reference.figures.get(metric.key)
        if value and value.spread > _WIDEST_SPREAD * metric.between_cards:
            return f"its checks differ by {value.spread:.0%} in {metric.label}"
    return None
