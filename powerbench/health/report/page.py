"""Renders the page that shows a fleet at a glance, and each GPU's trends."""

import math
from dataclasses import dataclass

import numpy as np

from powerbench.core.formats import day
from powerbench.core.trace import Series
from powerbench.health.report import references
from powerbench.health.report import text as health_text
from powerbench.health.verdicts import METRICS, Assessment, Deviations, GpuHealth
from powerbench.report.pages.rendering import render
from powerbench.stats.thinning import thinned

# A sparkline's picture, in the units of its viewBox in health.html.
_WIDTH = 200
_HEIGHT = 50
_SIDE_MARGIN = 4
_LINE_HEADROOM = 1.15
"""A sparkline's scale is at least this multiple of its largest change."""
_BAND_HEADROOM = 1.5
"""It is also at least this multiple of the alarm limit."""
_LEAST_SCALE = 0.01

_MOST_DETAILED_GPUS = 100
"""In a larger fleet, the GPUs with no finding get coarse lines, which keeps the page small."""
_FINE_SLICES = 100
_COARSE_SLICES = 12


@dataclass(frozen=True)
class _Sparkline:
    """A small plot, in the units of its picture. Matplotlib would take minutes over a fleet's thousands."""

    label: str
    value: str
    scale: str
    """The change at its top and bottom edges."""
    line: str
    """The points of an SVG polyline."""
    band: tuple[int, int] | None
    """The top and the height of the range that raises no alarm."""
    alarms: list[tuple[int, int]]


def page(assessment: Assessment) -> str:
    """Return the HTML page of an assessment."""
    hosts: dict[str, list[tuple[int, GpuHealth]]] = {}
    for index, gpu in enumerate(assessment.gpus):
        hosts.setdefault(gpu.night.host, []).append((index, gpu))
    is_small_fleet = len(assessment.gpus) <= _MOST_DETAILED_GPUS
    return render(
        "health/report/health.html",
        title="GPU health",
        assessment=assessment,
        summary=health_text.summary(assessment),
        simulated=assessment.simulated,
        hosts=dict(sorted(hosts.items())),
        nodes=health_text.nodes_table(assessment.unchecked, "node"),
        sparks=lambda gpu: _sparklines(gpu, _FINE_SLICES if gpu.findings or is_small_fleet else _COARSE_SLICES),
        beside_reference=lambda gpu: references.table([gpu], lambda _: "this GPU"),
        label=health_text.label,
        day=day,
    )


def _sparklines(gpu: GpuHealth, slices: int) -> list[_Sparkline]:
    """Return a sparkline for each metric of a GPU that has a baseline, with its nights thinned to `slices` groups."""
    deviations = gpu.deviations
    if deviations is None:
        return []
    columns = [column for column in range(len(METRICS)) if not np.isnan(deviations.change[:, column]).all()]
    return [_sparkline(gpu, deviations, column, slices) for column in columns]


def _sparkline(gpu: GpuHealth, deviations: Deviations, column: int, slices: int) -> _Sparkline:
    """Plot one metric's change against the baseline, night by night, with its alarms and its limit."""
    changes = np.expm1(deviations.change[:, column].astype(float))
    known_nights = np.flatnonzero(~np.isnan(changes))
    drawn = thinned(Series(known_nights, changes[known_nights]), slices)
    drawn_nights = drawn.t_ns
    limit = float(deviations.limit[column])
    scale = float(np.nanmax([_LINE_HEADROOM * np.abs(drawn.values).max(), _BAND_HEADROOM * limit, _LEAST_SCALE]))
    xs = np.round(_SIDE_MARGIN + (_WIDTH - 2 * _SIDE_MARGIN) * drawn_nights / max(len(changes) - 1, 1))
    ys = np.round(_HEIGHT / 2 * (1 - drawn.values / scale))
    points = list(zip(xs.astype(int).tolist(), ys.astype(int).tolist(), strict=True))
    half_band = 0 if math.isnan(limit) else round(_HEIGHT / 2 * limit / scale)
    return _Sparkline(
        label=METRICS[column].label,
        value=health_text.value_with_change(gpu, column) or "not measured",
        scale=f"±{scale:.1%}",
        line=" ".join(f"{x},{y}" for x, y in points),
        band=(_HEIGHT // 2 - half_band, 2 * half_band) if half_band else None,
        alarms=[points[index] for index in np.flatnonzero(deviations.alarm[drawn_nights, column]).tolist()],
    )
