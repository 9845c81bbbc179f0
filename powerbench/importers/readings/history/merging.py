"""Makes one set of readings of all the series of one GPU.

A GPU gets a new series whenever a label changes, as when a pod starts. It has several at once if it is divided into MIG
instances, is shared by pods, or is scraped twice. They all tell the power of the whole card, so they are never added.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.imported import STALE_S
from powerbench.core.trace import Bools, Channel, Floats
from powerbench.importers.columns.power import HIGHEST_GPU_W
from powerbench.importers.readings.history.series import LabelledSeries


def without_stale_readings(gpu_series: Sequence[LabelledSeries]) -> list[LabelledSeries]:
    """Return a GPU's series without the readings that only repeat an earlier one.

    The exporter repeats its readings until it collects again, and a range query repeats the last scrape at every step.
    A GPU always draws power, so a count that repeats is stale. A power that repeats may be true. It is stale if the
    count beside it is, or once another series has told a newer and different power.
    """
    counters = [series for series in gpu_series if series.channel == Channel.COUNTER_J]
    powers = [series for series in gpu_series if series.channel == Channel.LOGGED_W]
    # A card with no counter reports a constant, which says nothing of its power.
    is_counting = any(np.ptp(series.values) for series in counters)
    stale_counts_s = {series.labels: series.t_s[_repeats(series)] for series in counters if is_counting}
    fresh_t_s, fresh_w = _by_time([_subset(series, ~_repeats(series)) for series in powers])
    kept = [_subset(series, ~_repeats(series)) for series in counters]
    for series in powers:
        fresh = np.searchsorted(fresh_t_s, series.t_s).clip(0, len(fresh_t_s) - 1)
        is_contradicted = (fresh_t_s[fresh] == series.t_s) & (fresh_w[fresh] != series.values)
        has_stale_count = np.isin(series.t_s, stale_counts_s.get(series.labels, ()))
        is_stale = (_repeats(series) & has_stale_count) | _repeats_since(series, is_contradicted)
        kept.append(_subset(series, ~is_stale))
    return kept


def merged_readings(gpu_series: Sequence[LabelledSeries], channel: Channel) -> tuple[Floats, Floats]:
    """Return the times and values of one channel over all of a GPU's series, with one reading for each moment."""
    t_s, values = _by_time([series for series in gpu_series if series.channel == channel])
    if channel != Channel.COUNTER_J or len(t_s) < 2:
        return t_s, values
    # Of two exporters, one may tell an older count than the other just did. A reset falls much further.
    falls_j = -np.diff(values)
    is_reset = (falls_j > np.minimum(values[:-1] / 2, HIGHEST_GPU_W * STALE_S)) | (np.diff(t_s) > STALE_S)
    highest_j = np.concatenate([np.maximum.accumulate(run) for run in np.split(values, np.flatnonzero(is_reset) + 1)])
    is_new = np.append(True, is_reset | (np.diff(highest_j) > 0))
    return t_s[is_new], values[is_new]


def _repeats(series: LabelledSeries) -> Bools:
    """Return which of a series' readings have the value of the one before."""
    return np.append(False, np.diff(series.values) == 0)


def _repeats_since(series: LabelledSeries, is_contradicted: Bools) -> Bools:
    """Return which readings repeat a power that another series has contradicted since it last changed."""
    positions = np.arange(len(series.t_s))
    repeats = _repeats(series)
    last_change = np.maximum.accumulate(np.where(repeats, 0, positions))
    return np.asarray(np.maximum.accumulate(np.where(repeats & is_contradicted, positions, 0)) > last_change)


def _subset(series: LabelledSeries, keep: Bools) -> LabelledSeries:
    """Return the readings of a series for which `keep` is True."""
    return replace(series, t_s=series.t_s[keep], values=series.values[keep])


def _by_time(all_series: Sequence[LabelledSeries]) -> tuple[Floats, Floats]:
    """Return the times and values of several series in order, with the first value at each time."""
    if not all_series:
        return np.empty(0), np.empty(0)
    t_s, firsts = np.unique(np.concatenate([series.t_s for series in all_series]), return_index=True)
    return t_s, np.concatenate([series.values for series in all_series])[firsts]
