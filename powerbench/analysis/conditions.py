"""The state of the GPU and of the sampler during a window."""

import numpy as np

from powerbench.records.clock import NS
from powerbench.records.flags import Flag
from powerbench.records.trace import Channel, Floats, Trace

IDLE_REASON = 0x1
_POWER_CAP_REASON = 0x4
_THERMAL_REASONS = 0x8 | 0x20 | 0x40 | 0x80
_STALE_NS = 2 * NS


def recent(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> Floats:
    """A polled channel's readings in a window; with none, the last before it or the first just after."""
    series = trace[channel]
    if len(inside := series.between(start_ns, end_ns)):
        return inside.values
    if len(before := series.between(start_ns - _STALE_NS, end_ns)):
        return before.values[-1:]
    return series.between(end_ns, end_ns + NS // 2).values[:1]


def mean(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> float | None:
    values = recent(trace, channel, start_ns, end_ns)
    return float(values.mean()) if len(values) else None


def sampler_flags(trace: Trace, start_ns: int, end_ns: int) -> set[Flag]:
    flags = set()
    stalls = trace[Channel.STALL_S]
    if np.any((stalls.t_ns > start_ns) & (stalls.t_ns - stalls.values * NS < end_ns)):
        flags.add(Flag.SAMPLER_STALLED)
    for died_ns in trace[Channel.SAMPLER_DIED].t_ns:
        # A resumed run has a new sampler, whose readings show that the old death is past.
        revived = any(len(series.between(died_ns + 1, start_ns)) for series in trace.series.values())
        if died_ns < end_ns and not revived:
            flags.add(Flag.SAMPLER_DIED)
    return flags


def throttle_flags(trace: Trace, start_ns: int, end_ns: int, peak_w: float | None, limit_w: float | None) -> set[Flag]:
    """The power-cap reason is also set far below the limit, so it counts only near the limit."""
    flags = set()
    reasons = recent(trace, Channel.EVENT_REASONS, start_ns, end_ns).astype(np.int64)
    if np.any(reasons & _THERMAL_REASONS):
        flags.add(Flag.THERMALLY_THROTTLED)
    cap_reason = bool(np.any(reasons & _POWER_CAP_REASON))
    near_limit = 0.93 if cap_reason else 0.99
    if cap_reason if peak_w is None or limit_w is None else peak_w >= near_limit * limit_w:
        flags.add(Flag.POWER_CAPPED)
    return flags


def most_processes(trace: Trace, start_ns: int, end_ns: int) -> int:
    return int(recent(trace, Channel.PROCESSES, start_ns, end_ns).max(initial=0))
