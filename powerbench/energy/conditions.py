"""Describes the state of the GPU and of the sampler during a window."""

from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import AnyEnergy, Energy
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel, Floats, Trace

# These are bits of NVML's clock event reasons.
IDLE_REASON = 0x1
_POWER_CAP_REASON = 0x4
_THERMAL_REASONS = 0x8 | 0x20 | 0x40 | 0x80
"""These stand for a hardware slowdown, two kinds of thermal slowdown, and the power brake."""

_AT_LIMIT, _AT_LIMIT_WITH_REASON = 0.99, 0.93
"""A card is capped if its peak reaches the first share of its limit, or the second while the driver says so.

The driver's word alone is not enough: an H100 has reported the cap at 348 W of its 700.
"""
_VALID_BEFORE_NS, _VALID_AFTER_NS = 2 * NS, NS // 2
"""A window with no reading of its own takes one from this long before it, or else from this long after it."""

_MOST_IDLE_ACTIVITY = {Channel.SM_ACTIVE: 0.0001, Channel.MEMORY_ACTIVE: 0.001, Channel.ENGINE_ACTIVE: 0.001}
"""An idle H100 reads under 0.00005 for its multiprocessors and its memory. One busy multiprocessor of 132 reads 0.008.

A loop of tiny kernels keeps one busy for so little of the time that a run stores 0. Only the engine shows those.
"""
_SURELY_WORKING = 0.6
"""No idle card draws this share of its power limit. Small ones that hold a context may come near a half."""
_NEAR_IDLE = 0.25
"""The driver's word that a card idles is believed up to this share of its limit. An H100 has said so at 18%."""
_PLAINLY_IDLE = 0.12
"""Power alone shows idleness up to this share of the limit. An H100 draws 10 to 12% with no context, 18% with one."""
_RISE_SHARE, _LEAST_RISE_W = 0.2, 10.0
"""Work between two polls shows as a rise in power of both this share and these watts. Idle power moves by 2%."""
_POWER_CHANNELS = (Channel.SAMPLE_W, Channel.INSTANT_W, Channel.LOGGED_W, Channel.AVERAGE_W)
"""These are in order of how well they show a short rise."""


def recent_values(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> Floats:
    """Return a polled channel's values in a window, or if it has none, the last before it or the first just after."""
    series = trace[channel]
    if len(series) == 0:
        return series.values
    inside = series.between(start_ns, end_ns)
    if len(inside):
        return inside.values
    before = series.between(start_ns - _VALID_BEFORE_NS, end_ns)
    if len(before):
        return before.values[-1:]
    return series.between(end_ns, end_ns + _VALID_AFTER_NS).values[:1]


def recent_mean(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> float | None:
    """Return the mean of a polled channel in a window or just beside it, or None if it has no reading there."""
    values = recent_values(trace, channel, start_ns, end_ns)
    return float(values.sum()) / len(values) if len(values) else None


def most_processes(trace: Trace, start_ns: int, end_ns: int) -> int:
    """Return the largest number of processes that held a context on the GPU during a window, or 0 if unknown."""
    return int(recent_values(trace, Channel.PROCESSES, start_ns, end_ns).max(initial=0))


def with_conditions(
    energy: AnyEnergy, trace: Trace, start_ns: int, end_ns: int, limit_w: float | None = None
) -> AnyEnergy:
    """Return a copy of `energy` with its window's mean clock, temperature and activities, and whether the GPU idled.

    Without `limit_w`, the power limit is taken from the readings.
    """
    limit_w = limit_w or recent_mean(trace, Channel.POWER_LIMIT_W, start_ns, end_ns)
    return replace(
        energy,
        idled=_has_idled(energy, trace, start_ns, end_ns, limit_w),
        sm_mhz=recent_mean(trace, Channel.SM_MHZ, start_ns, end_ns),
        temp_c=recent_mean(trace, Channel.TEMP_C, start_ns, end_ns),
        sm_active=_mean_activity(trace, Channel.SM_ACTIVE, start_ns, end_ns),
        tensor_active=_mean_activity(trace, Channel.TENSOR_ACTIVE, start_ns, end_ns),
        memory_active=_mean_activity(trace, Channel.MEMORY_ACTIVE, start_ns, end_ns),
    )


def sampler_flags(trace: Trace, start_ns: int, end_ns: int) -> set[Flag]:
    """Return the flags of a window during which the sampler or dcgmi stalled, or before whose end the sampler died."""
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


def throttle_flags(
    trace: Trace, start_ns: int, end_ns: int, *, peak_w: float | None = None, limit_w: float | None = None
) -> set[Flag]:
    """Return the flags of a window in which heat or the power limit slowed the GPU down.

    Without both `peak_w` and `limit_w`, only the driver's word tells whether it was at its limit.
    """
    all_reasons = recent_values(trace, Channel.EVENT_REASONS, start_ns, end_ns).astype(np.int64)
    reasons = int(np.bitwise_or.reduce(all_reasons))
    flags = set()
    if reasons & _THERMAL_REASONS:
        flags.add(Flag.THERMALLY_THROTTLED)
    capped = bool(reasons & _POWER_CAP_REASON)
    if peak_w is not None and limit_w is not None:
        capped = peak_w >= (_AT_LIMIT_WITH_REASON if capped else _AT_LIMIT) * limit_w
    if capped:
        flags.add(Flag.POWER_CAPPED)
    return flags


def _mean_activity(trace: Trace, channel: Channel, start_ns: int, end_ns: int) -> float | None:
    """Return the share of a window in which a part of the chip was busy, or None with fewer than two readings."""
    inside = trace[channel].between(start_ns, end_ns)
    if len(inside) < 2:
        return None
    # Each reading tells of the time before it, so the first is left out.
    weights = np.diff(inside.t_ns)
    return float(np.average(inside.values[1:], weights=weights)) if weights.any() else None


def _has_idled(energy: Energy, trace: Trace, start_ns: int, end_ns: int, limit_w: float | None) -> bool | None:
    """Return True if a GPU did no work in a window, False if it did some, and None if its readings cannot tell.

    `energy` is the window's, with its peak power and flags, and `limit_w` is the GPU's power limit. Calling a GPU
    idle invites the user to leave it out of a total, so any doubt gives None.
    """
    peak_w = energy.peak_power_w
    if peak_w and limit_w and peak_w > _SURELY_WORKING * limit_w:
        return False
    activity_ns = trace[Channel.SM_ACTIVE].between(start_ns, end_ns).t_ns
    # Each reading of activity tells of the time before it, so the first may show work from before the window.
    if len(activity_ns) and _was_active(trace, int(activity_ns[0]) + 1, end_ns):
        return False
    if not peak_w or {Flag.SENSOR_GAP, Flag.SAMPLER_DIED}.intersection(energy.flags):
        return None

    if len(activity_ns):
        seems_idle = not _was_active(trace, start_ns, end_ns)
        unwatched_from_ns = int(activity_ns[-1])
    else:
        seems_idle = bool(limit_w and _seems_unused(trace, start_ns, end_ns, peak_w / limit_w))
        unwatched_from_ns = start_ns
    return True if seems_idle and not _power_rises(trace, unwatched_from_ns, end_ns) else None


def _was_active(trace: Trace, start_ns: int, end_ns: int) -> bool:
    """Return whether any reading between two times shows that a kernel ran, or that the memory had work."""
    return any(
        np.any(trace[channel].between(start_ns, end_ns).values > most) for channel, most in _MOST_IDLE_ACTIVITY.items()
    )


def _seems_unused(trace: Trace, start_ns: int, end_ns: int, peak_share: float) -> bool:
    """Return whether a GPU that tells no activity seems unused, given its peak power as a share of its limit.

    In a container NVML may list no process on a busy card, so an empty list is needed but never enough.
    """
    if most_processes(trace, start_ns, end_ns):
        return False
    reasons = recent_values(trace, Channel.EVENT_REASONS, start_ns, end_ns).astype(np.int64)
    if len(reasons):
        return bool(np.all(reasons & IDLE_REASON)) and peak_share <= _NEAR_IDLE
    return peak_share <= _PLAINLY_IDLE


def _power_rises(trace: Trace, start_ns: int, end_ns: int) -> bool:
    """Return whether power clearly rises between two times, above the lowest that it has been since the first."""
    for channel in _POWER_CHANNELS:
        power_w = trace[channel].between(start_ns, end_ns).values
        if len(power_w):
            lowest_w = np.minimum.accumulate(power_w)
            return bool(np.any(power_w - lowest_w > np.maximum(_RISE_SHARE * lowest_w, _LEAST_RISE_W)))
    return False
