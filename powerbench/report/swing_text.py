"""Writes how a recording's power swings, in sentences, as a table and for --json."""

from dataclasses import fields
from typing import Any

from powerbench.core.formats import quantity
from powerbench.report import text
from powerbench.results.records import RunResult
from powerbench.results.swings.pooling import NONE_DOMINANT
from powerbench.results.swings.values import Swing

SWING_KEYS = tuple(field.name for field in fields(Swing) if field.name != "spectrum")
_MOST_GPUS = 64
_MOSTLY_COVERED = 0.9


def swing_document(swing: Swing) -> dict[str, Any]:
    """Describe one swing for --json, without its spectrum."""
    return {key: getattr(swing, key) for key in SWING_KEYS}


def document(result: RunResult) -> dict[str, Any] | None:
    """Describe the swings of each GPU and of their sum for --json. With one GPU, the sum is that GPU."""
    swings = result.swings
    if swings is None or swings.overall is None:
        return None
    devices = [{"id": gpu, **swing_document(swing)} for gpu, swing in swings.devices.items()]
    return {"devices": devices, "total": swing_document(swings.overall)}


def frequency_text(swing: Swing) -> str:
    """Write a dominant frequency, with a warning if it may be an alias, or `-` if there is none."""
    if swing.apparent_frequency_hz is None:
        return "-"
    return _hertz(swing.apparent_frequency_hz) + ("" if swing.frequency_hz else ", or an alias")


def swings_table(result: RunResult) -> text.Table:
    """Return a table with a row for the sum of a recording's GPUs and for each. It has no rows if none has a swing."""
    swings = result.swings
    named = [] if swings is None else [(f"GPU {gpu}", swing) for gpu, swing in swings.devices.items()][:_MOST_GPUS]
    if swings is not None and swings.total is not None:
        named.insert(0, ("sum", swings.total))
    rows = [
        (
            name,
            quantity(swing.peak_w, "W"),
            quantity(swing.swing_w, "W"),
            quantity(swing.typical_swing_w, "W"),
            quantity(swing.rise_w_per_s, "W/s"),
            quantity(swing.fall_w_per_s, "W/s"),
            quantity(swing.ramp_s, "s"),
            frequency_text(swing),
            quantity(swing.amplitude_w, "W"),
        )
        for name, swing in named
    ]
    header = ("", "peak", "swing", "typical swing", "rise", "fall", "over", "frequency", "amplitude")
    return text.Table(header, rows if any(swing.peak_w is not None for _, swing in named) else [])


def sentences(result: RunResult) -> list[str]:
    """Say how the power of all of a recording's GPUs together swings, or why that is not known."""
    swings = result.swings
    if swings is None or (swing := swings.overall) is None:
        return []
    subject = "the GPUs' summed power" if swings.total else "power"
    if swing.peak_w is None:
        has_energy = any(total.power_w is not None for total in result.totals)
        return [f"How {subject} swings is not known, because {swing.reason}."] if has_energy else []
    sentence = (
        f"As read every {quantity(swing.period_s, 's')}, {subject} swings between {quantity(swing.trough_w, 'W')} "
        f"and {quantity(swing.peak_w, 'W')}"
    )
    if swing.ramp_s:
        rise_w, fall_w = (swing.ramp_s * (rate or 0.0) for rate in (swing.rise_w_per_s, swing.fall_w_per_s))
        sentence += (
            f". Within {quantity(swing.ramp_s, 's')} it rises by up to {quantity(rise_w, 'W')}, and falls by up to "
            f"{quantity(fall_w, 'W')}"
        )
    found = [f"{sentence}.", _frequency_sentence(swing)]
    if (swing.covered_s or 0.0) < _MOSTLY_COVERED * result.total.duration_s:
        whole = quantity(result.total.duration_s, "s")
        found.append(f"That is of only {quantity(swing.covered_s, 's')} of the {whole}: the rest has no fast readings.")
    if len(swings.devices) > _MOST_GPUS:
        found.append(f"The table of swings has {_MOST_GPUS} of {len(swings.devices):,} GPUs, and --json has them all.")
    return found


def _frequency_sentence(swing: Swing) -> str:
    """State a dominant frequency, or that it may be an alias, or why there is none."""
    amplitude = quantity(swing.amplitude_w, "W")
    if swing.frequency_hz:
        period = quantity(1 / swing.frequency_hz, "s")
        return f"It oscillates at {_hertz(swing.frequency_hz)}, or once in {period}, by {amplitude} either way."
    if swing.apparent_frequency_hz:
        return (
            f"The readings oscillate at {_hertz(swing.apparent_frequency_hz)}, by {amplitude} either way. That may be "
            f"an alias of a faster loop, because {swing.reason}."
        )
    if swing.reason == NONE_DOMINANT and swing.lowest_hz and swing.highest_hz:
        return f"No single frequency from {_hertz(swing.lowest_hz)} to {_hertz(swing.highest_hz)} is dominant."
    return f"Its frequency is not known, because {swing.reason}."


def _hertz(frequency_hz: float) -> str:
    """Write a frequency to three digits and with no prefix, as in `0.935 Hz`."""
    return f"{float(f'{frequency_hz:.3g}'):g} Hz"
