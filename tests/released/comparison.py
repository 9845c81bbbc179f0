"""Compares a JSON document with what a release gave. More may be there now, but nothing may be missing.

Names, stored values, counts, times and conclusions such as verdicts must be the same. Values that are estimated from
readings may move, so that an estimator can improve: within the released interval if they had one, and else within the
tolerances below.
"""

import math
import re

ANY = "*"
"""Stands for a value that is free to change, under a key that must stay."""
MAY_GROW = {"flags", "spellings", "choices", "bases", "names"}
MAY_GROW_IN_ORDER = {"columns"}

ROUNDING = 1e-6
"""Exact values were pinned to nine digits, and the last of those depend on the order of a sum."""
ESTIMATE_TOLERANCE = 0.02
"""For an estimate with no interval. Nine in ten of the released intervals from an H100 are narrower than ±2%."""
SCATTER_FACTOR = 2
"""For an interval's width or a standard deviation. That of four trials is itself known only to 0.57 to 3.7 times."""
RANK_TOLERANCE = 1
"""For a rank correlation. A sweep may have three cells, and then two close ones that swap move it by up to 1."""
HISTORY_TOLERANCE = 0.004
"""For a night's change against its baseline. It is the least noise that `check` assumes of a night."""

ESTIMATES = re.compile(
    r"(_j|_kwh|power_w|\.sm_mhz|\.temp_c|_active|\.share|\.run_share|\.(power|energy)\.[ab]|\.(joules_per|per_joule)\.\w+)$"
)
"""The places of energies and powers, of what is proportional to them, and of the means of other readings."""
CHANGES = re.compile(r"\.(effect|unexplained_share|(power|energy)\.change)$")
"""The places of differences between two estimates, as a share of one. They may be near 0."""
SCATTERS = re.compile(r"(_sd|_fits\[\d+\]\.error)$")
RANKS = re.compile(r"\.(trend_correlation|correlations\.\w+)$")
INTERVALS = re.compile(r"_ci(_[wj])?$")


def differences(released, now, place="", beside=None):
    """Yield each way in which `now` lacks or changes what was released. `beside` is the object around `released`."""
    key = place.rpartition(".")[2]
    both_lists = isinstance(released, list) and isinstance(now, list)
    if released == ANY:
        return
    if isinstance(released, dict) and isinstance(now, dict):
        for name, value in released.items():
            if name in now:
                yield from differences(value, now[name], f"{place}.{name}", beside=released)
            else:
                yield f"{place}.{name} is gone"
    elif both_lists and key in MAY_GROW:
        yield from (f"{place} lost {item!r}" for item in released if item not in now)
    elif both_lists and key in MAY_GROW_IN_ORDER:
        if [item for item in now if item in released] != released:
            yield f"{place} was {released}, and is {now}"
    elif both_lists and len(released) == len(now) == 2 and INTERVALS.search(key):
        if not similar_intervals(released, now):
            yield f"{place} was {released}, and is {now}"
    elif both_lists and len(released) == len(now):
        for index, pair in enumerate(zip(released, now, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif isinstance(released, float) and type(now) in (int, float):
        low, high = allowed_range(released, place, beside or {})
        if not (low <= now <= high or math.isclose(released, now, rel_tol=ROUNDING, abs_tol=1e-15)):
            yield f"{place} was {released}, and is {now}, outside {low:.6g} to {high:.6g}"
    elif released != now:
        yield f"{place} was {released!r:.200}, and is {now!r:.200}"


def similar_intervals(released, now):
    """Whether an interval's middle is inside the released one, and its width is within a factor of that one's."""
    if not all(type(end) in (int, float) for end in now):
        return False
    slack = ROUNDING * max(map(abs, released))
    width, new_width = released[1] - released[0], now[1] - now[0]
    is_in_place = released[0] - slack <= sum(now) / 2 <= released[1] + slack
    return is_in_place and width / SCATTER_FACTOR - slack <= new_width <= width * SCATTER_FACTOR + slack


def allowed_range(value, place, beside):
    """Return the least and the most that a released number may now be."""
    key = place.rpartition(".")[2]
    interval = interval_of(key, beside)
    if interval is not None:
        return interval
    if ".metrics." in place:
        # A history stores its nights' values, so only their changes are derived.
        return around(value, HISTORY_TOLERANCE if key == "change" else 0)
    if key == "dynamic_energy_per_op_j":
        # It is a difference, and as uncertain as the energy that idle was taken from.
        return around(value, relative_tolerance(beside) * beside["energy_per_op_j"])
    if ESTIMATES.search(place):
        return around(value, relative_tolerance(beside) * abs(value))
    if CHANGES.search(place):
        return around(value, ESTIMATE_TOLERANCE)
    if SCATTERS.search(place):
        return value / SCATTER_FACTOR, value * SCATTER_FACTOR
    if RANKS.search(place):
        return around(value, RANK_TOLERANCE)
    if key == "aicc":
        # Only the order that it gives the laws means anything, and that order is held.
        return -math.inf, math.inf
    return value, value


def interval_of(key, beside):
    """Return the released interval of a key, as `effect_ci` is of `effect` and `power_ci_w` of `power_w`, or None."""
    stem, _, unit = key.rpartition("_")
    intervals = (beside.get(f"{key}_ci"), beside.get(f"{stem}_ci_{unit}"))
    return next((interval for interval in intervals if isinstance(interval, list)), None)


def relative_tolerance(beside):
    """Return the share by which an estimate with no interval may move: as far as the energy beside it, or 2%."""
    shares = [ESTIMATE_TOLERANCE]
    for key in ("energy_j", "energy_per_op_j"):
        interval = interval_of(key, beside)
        if interval is not None and beside[key]:
            shares.append((interval[1] - interval[0]) / 2 / abs(beside[key]))
    return max(shares)


def around(value, tolerance):
    return value - tolerance, value + tolerance
