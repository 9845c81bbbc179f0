"""The state of the GPU and of the sampler during a window."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel, Floats, Trace

_AnyEnergy = TypeVar("_AnyEnergy", bound=Energy)
IDLE_REASON = 0x1
_POWER_CAP_REASON = 0x4
_THERMAL_REASONS = 0x8 | 0x20 | 0x40 | 0x80
_STALE_NS = 2 * NS
ACTIVITIES = (Channel.SM_ACTIVE, Channel.TENSOR_ACTIVE, Channel.MEMORY_ACTIVE)


def recent(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> Floats:
    """A polled channel's readings in a window; with none, the last before it or the first just after."""
    if not len(series := trace[channel]):
        return series.values
    if len(inside := series.between(start_ns, end_ns)):
        return inside.values
    if len(before := series.between(start_ns - _STALE_NS, end_ns)):
        return before.values[-1:]
    return series.between(end_ns, end_ns + NS // 2).values[:1]


def mean(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> float | None:
    values = recent(trace, channel, start_ns, end_ns)
    return float(values.sum()) / len(values) if len(values) else None


def _activity(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> float | None:
    """The mean of an activity over a window. Each reading tells of the time before it, so the first is left out."""
    if len(inside := trace[channel].between(start_ns, end_ns)) < 2:
        return None
    weights = np.diff(inside.t_ns)
    return float(np.average(inside.values[1:], weights=weights)) if weights.any() else None


def with_conditions(energy: _AnyEnergy, trace: Trace, start_ns: int, end_ns: int) -> _AnyEnergy:
    """`energy` with the window's mean clock, temperature and activities."""
    sm, tensor, memory = (_activity(trace, channel, start_ns, end_ns) for channel in ACTIVITIES)
    sm_mhz, temp_c = (mean(trace, channel, start_ns, end_ns) for channel in (Channel.SM_MHZ, Channel.TEMP_C))
    return replace(energy, sm_mhz=sm_mhz, temp_c=temp_c, sm_active=sm, tensor_active=tensor, memory_active=memory)


def sampler_flags(trace: Trace, start_ns: int, end_ns: int) -> set[Flag]:
    """The flags for the sampler's stalls and death."""
    flags = set()
    for channel, flag in ((Channel.STALL_S, Flag.SAMPLER_STALLED), (Channel.DCGMI_SILENT_S, Flag.DCGMI_STALLED)):
        stalls = trace[channel]
        if len(stalls) and np.any((stalls.t_ns > start_ns) & (stalls.t_ns - stalls.values * NS < end_ns)):
            flags.add(flag)
    for died_ns in trace[Channel.SAMPLER_DIED].t_ns:
        # A resumed run has a new sampler, whose readings show that the old death is past.
        revived = any(len(series.between(died_ns + 1, start_ns)) for series in trace.series.values())
        if died_ns < end_ns and not revived:
            flags.add(Flag.SAMPLER_DIED)
    return flags


def throttle_flags(trace: Trace, start_ns: int, end_ns: int, peak_w: float | None, limit_w: float | None) -> set[Flag]:
    """The flags for heat and the power cap. The driver also reports the cap far below the limit, which is ignored."""
    flags = set()
    reasons = int(np.bitwise_or.reduce(recent(trace, Channel.EVENT_REASONS, start_ns, end_ns).astype(np.int64)))
    if reasons & _THERMAL_REASONS:
        flags.add(Flag.THERMALLY_THROTTLED)
    cap_reason = bool(reasons & _POWER_CAP_REASON)
    near_limit = 0.93 if cap_reason else 0.99
    if cap_reason if peak_w is None or limit_w is None else peak_w >= near_limit * limit_w:
        flags.add(Flag.POWER_CAPPED)
    return flags


def most_processes(trace: Trace, start_ns: int, end_ns: int) -> int:
    return int(recent(trace, Channel.PROCESSES, start_ns, end_ns).max(initial=0))
