"""Tells which replays stay well under the power limit with no pauses.

Pauses halve a replay's signal, cool the chip, and make bursts that beat against the sensor's samples.
"""

import math
from collections.abc import Mapping

from powerbench.campaign.monitor import Monitor
from powerbench.profiler.players import Job

_NEAR = 0.85
"""Of the power limit. One short turn is only a rough measure."""


def with_headroom(jobs: Mapping[int, Job], seconds: float, monitor: Monitor, limit_w: float) -> set[int]:
    """Runs each job for so long, and judges its second half. One whose power is unknown has no headroom."""
    windows = {}
    for at, job in jobs.items():
        ops, batch_s = job.batch
        waits = [job.submit(ops) for _ in range(math.ceil(seconds / batch_s))]
        spans = [wait() for wait in waits]
        windows[at] = (spans[0].start_ns + spans[-1].end_ns) // 2, spans[-1].end_ns
    if not windows:
        return set()
    monitor.catch_up(max(end_ns for _, end_ns in windows.values()))
    estimator = monitor.estimator()
    return {at for at, window in windows.items() if (estimator.energy(*window).power_w or math.inf) < _NEAR * limit_w}
