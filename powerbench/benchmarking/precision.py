"""Tells how many rounds the user's cells need for the precision that was asked, and which cells fell short of it."""

from collections.abc import Iterator, Sequence

from powerbench.benchmarking import paired
from powerbench.benchmarking.cell import BenchCell
from powerbench.results.records import TrialResult
from powerbench.stats.stopping import falls_short, trials_needed


def rounds_needed(trials: Sequence[TrialResult]) -> int:
    """Return the rounds that the least steady comparison needs to reach its precision."""
    needed = [trials_needed(ratios, cell.options.precision) for cell, ratios in _log_ratios_by_cell(trials)]
    return max(needed, default=0)


def short_of_precision(trials: Sequence[TrialResult]) -> set[BenchCell]:
    """Return the cells whose run ended before their interval was as tight as was asked."""
    return {cell for cell, ratios in _log_ratios_by_cell(trials) if falls_short(ratios, cell.options.precision)}


def _log_ratios_by_cell(trials: Sequence[TrialResult]) -> Iterator[tuple[BenchCell, list[float]]]:
    """Yield each cell with the log ratios that `precision` applies to: its energy over its baseline's, or its own.

    With no sensor they are of time. A cell that is only a baseline is left out.
    """
    by_label = paired.rounds_by_label(trials)
    baseline_labels = {rounds.cell.against for rounds in by_label.values()}
    for label, rounds in by_label.items():
        baseline = by_label.get(rounds.cell.against or "")
        if baseline is None and label in baseline_labels:
            continue
        if rounds.energy_j:
            yield rounds.cell, paired.log_ratios(rounds.energy_j, baseline.energy_j if baseline else None)
        else:
            yield rounds.cell, paired.log_ratios(rounds.time_s, baseline.time_s if baseline else None)
