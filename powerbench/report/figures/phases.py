"""Plots where a recording's energy went: by phase, or by the labels of a monitoring history."""

from collections.abc import Sequence

from powerbench.core.formats import printable, shortened
from powerbench.report import history_text
from powerbench.report.figures.bars import Bar, Bars, bar_panel
from powerbench.results.charts import PlotGroup, SeriesStyle
from powerbench.results.phase_shares import PhaseShare, phase_shares
from powerbench.results.recordings import command_of
from powerbench.results.records import LoadedRun, RunResult

_MOST_BARS = 12
_FIRST_COLOUR, _COLOURS = 1, 5
"""The palette's first colour is that of the trace's line, and its last is the grey of all that has no colour."""
GREY = _FIRST_COLOUR + _COLOURS
_LONGEST_NAME = 30


def named_phases(result: RunResult) -> dict[str, PhaseShare]:
    """Return a recording's phases, the costliest first, each under a short name of its own."""
    phases = phase_shares(result)
    last_names = [phase.total.path[-1] for phase in phases if phase.total]
    named: dict[str, PhaseShare] = {}
    for phase in phases:
        name = "outside any window"
        if phase.total is not None:
            path = phase.total.path
            name = " / ".join(path[-2:] if last_names.count(path[-1]) > 1 else path[-1:])
            name = shortened(printable(f"rest of {name}" if phase.inner else name), _LONGEST_NAME)
        named[f"{len(named) + 1}. {name}" if name in named else name] = phase
    return named


def phase_styles(phases: dict[str, PhaseShare]) -> list[SeriesStyle]:
    """Give a colour to each of the costliest phases that are windows."""
    names = [name for name, phase in phases.items() if phase.total is not None][:_COLOURS]
    return [SeriesStyle(name, number) for number, name in enumerate(names, _FIRST_COLOUR)]


def phases_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make bar plots of the energy of each phase of some recordings, and of each value of a history's labels."""
    by_phase: Bars = {}
    by_label: Bars = {}
    colours = None
    for number, run in enumerate(runs):
        style, phases = SeriesStyle(run.label, number), named_phases(run.result)
        if phases:
            by_phase[style] = _with_rest(
                [(name, (phase.energy_j, phase.energy_ci_j)) for name, phase in phases.items()]
            )
        if phases and len(runs) == 1:
            colours = dict.fromkeys(by_phase[style], SeriesStyle("", GREY).colour)
            colours |= {phase_style.label: phase_style.colour for phase_style in phase_styles(phases)}
        labelled = [
            (history_text.shown_name(run.result, total), (total.energy.energy_j, total.energy.energy_ci_j))
            for total in run.result.label_totals
            if total.energy.energy_j
        ]
        if labelled:
            by_label[style] = _with_rest(labelled)
    panels = []
    if by_label:
        panels.append(bar_panel("label-energy", "Energy, by label", by_label, "energy", "J"))
    if by_phase:
        panels.append(bar_panel("phase-energy", "Energy, by phase", by_phase, "energy", "J", colours))
    styles = list(dict.fromkeys([*by_label, *by_phase]))
    caption = "No joule is in two bars. Whiskers are 95% intervals, and a bar for a rest has none."
    if any((executed := command_of(run.result)) and len(executed.runs) > 1 for run in runs):
        caption += " The runs of a command are added up."
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup("phases", "Where the energy went", caption, panels, styles, simulated)


def _with_rest(bars: Sequence[tuple[str, Bar]]) -> dict[str, Bar]:
    """Return the first bars by name, and then one that sums all others."""
    if len(bars) <= _MOST_BARS:
        return dict(bars)
    shown, others = bars[: _MOST_BARS - 1], bars[_MOST_BARS - 1 :]
    return dict(shown) | {f"{len(others):,} others": (sum(value or 0.0 for _, (value, _) in others), None)}
