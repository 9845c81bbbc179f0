"""Totals the energy in a monitoring history by the values of its labels, such as pods or jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.imported import Imported, LabelSpan
from powerbench.energy.windows import OVERLAPS_BELOW, LogEstimator, in_parallel, shares_j
from powerbench.results.damage import energy_after_damage
from powerbench.results.records import LabelTotal
from powerbench.store.stored_run import StoredRun


def label_totals(stored: StoredRun, imported: Imported, gpus: Sequence[LogEstimator]) -> tuple[LabelTotal, ...]:
    """Return the energy of each value of the labels, costliest first. Together they are the energy of all the GPUs."""
    spans_by_device = defaultdict(list)
    for span in imported.label_spans:
        spans_by_device[span.device].append(span)
    by_name: dict[str, dict[str, Energy]] = defaultdict(dict)
    for device, spans in sorted(spans_by_device.items()):
        for name, energy in _shares_of_gpu(stored, device, gpus[device], spans):
            by_name[name][stored.manifest.ids[device]] = energy
    totals = [_total(name, devices) for name, devices in by_name.items()]
    return tuple(sorted(totals, key=lambda total: (-(total.energy.energy_j or 0.0), total.name or "")))


def _shares_of_gpu(
    stored: StoredRun, device: int, gpu: LogEstimator, spans: Sequence[LabelSpan]
) -> Iterator[tuple[str, Energy]]:
    """Yield each name's energy on one GPU. Names that hold it at the same time divide each moment evenly."""
    edges_ns = np.array([(span.start_ns, span.end_ns) for span in spans], np.int64)
    t_ns = np.unique(edges_ns)
    edges_j = gpu.cumulative_j(t_ns, 0.0)[np.searchsorted(t_ns, edges_ns)]
    whole_j = edges_j[:, 1] - edges_j[:, 0]
    share_j = shares_j(np.full(len(spans), -1), edges_ns, edges_j)
    rows_by_name = defaultdict(list)
    for row, span in enumerate(spans):
        rows_by_name[span.name].append(row)
    for name, rows in rows_by_name.items():
        energy = gpu.scraped_energy(edges_ns[rows, 0], edges_ns[rows, 1])
        if energy.energy_j and share_j[rows].sum() < OVERLAPS_BELOW * whole_j[rows].sum():
            energy = replace(energy, energy_j=float(share_j[rows].sum())).flagged(Flag.OVERLAPPING)
        if any(spans[row].on_mig_instance for row in rows):
            energy = energy.flagged(Flag.SHARED_CARD)
        span_ns = int(edges_ns[rows].min()), int(edges_ns[rows].max())
        yield name, energy_after_damage(stored.damage, energy, device, *span_ns)


def _total(name: str, devices: dict[str, Energy]) -> LabelTotal:
    """Return the sum of one name's energies on its GPUs."""
    # A span that lies wholly in an outage has no joules, and must not take them from the sum.
    summed = [energy for energy in devices.values() if energy.duration_s or Flag.DAMAGED in energy.flags]
    energy = in_parallel(summed) if summed else Energy(0.0)
    if any(part.sigma_j is None for part in summed):
        energy = replace(energy, sigma_j=None)
    flags = (flag for part in devices.values() for flag in part.flags)
    gpu_s = sum(part.duration_s for part in summed)
    return LabelTotal(name or None, tuple(devices), gpu_s, energy.flagged(*flags))
