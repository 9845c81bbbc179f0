"""Gives the sums of a restarted job the time of all its attempts.

A sum over devices takes the time of the device that ran longest. That is too short if attempts ran on different GPUs.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.trace import Ints
from powerbench.core.window_table import MeasuredWindows
from powerbench.results.records import RunResult, WindowTotal
from powerbench.store.stored_run import StoredRun


def with_time_of_all_attempts(stored: StoredRun, result: RunResult) -> RunResult:
    """Return a job's results with the time in which any of the devices counted, for the run, its nodes and windows."""
    if not stored.joins_attempts:
        return result
    nodes = {
        name: _lasting(total, _recorded_s(stored, {index for index, node in enumerate(stored.nodes) if node == name}))
        for name, total in result.nodes.items()
    }
    measured = result.measured
    if measured is not None:
        measured = replace(
            measured, totals=tuple(_with_open_time(total, measured.windows) for total in measured.totals)
        )
    wall_s = result.wall_s and _recorded_s(stored, range(len(stored.nodes)))
    return replace(result, wall_s=wall_s, nodes=nodes, measured=measured)


def _with_open_time(total: WindowTotal, windows: MeasuredWindows) -> WindowTotal:
    """Return the total of one name's windows, with the time in which any of them was open."""
    open_s = _covered_s(windows.start_ns[total.rows], windows.end_ns[total.rows])
    return replace(total, energy=_lasting(total.energy, open_s))


def _lasting(energy: Energy, duration_s: float) -> Energy:
    """Return a sum with another duration. One whose duration is unknown is left as it is."""
    return replace(energy, duration_s=duration_s) if energy.duration_s else energy


def _recorded_s(stored: StoredRun, devices: Collection[int]) -> float:
    """Return the seconds in which any of these devices was recorded."""
    spans_ns = np.array([(span.start_ns, span.end_ns) for span in stored.wholes if span.device in devices], np.int64)
    return _covered_s(spans_ns[:, 0], spans_ns[:, 1])


def _covered_s(start_ns: Ints, end_ns: Ints) -> float:
    """Return the seconds that lie in at least one of some spans."""
    order = np.argsort(start_ns)
    start_ns = start_ns[order]
    reached_ns = np.maximum.accumulate(end_ns[order])
    new_from_ns = np.maximum(start_ns, np.append(start_ns[:1], reached_ns[:-1]))
    return float((reached_ns - new_from_ns).sum()) / NS
