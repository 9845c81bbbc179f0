"""The energy of many windows together, on one device. docs/method.md explains the interval.

Windows that lie close together make one stretch, which the estimator measures as it would any window. The timeline then
tells what part of each stretch lies in the windows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.response import Response
from powerbench.core.trace import Floats, Ints
from powerbench.energy.allowances import WORTH_A_FLAG
from powerbench.energy.windows.accumulator import EnergyCurve
from powerbench.energy.windows.totals import in_series, least_sure

_HIDDEN = 0.4
"""The standard error of a change of power that the sensor is too slow to see, as a share of the most it can be."""
_ALIKE = 0.5
"""The part of each stretch's error that all of them may have in common."""


class ManyWindows:
    """Some windows' time, as spans in which any is open, and as at most `most` stretches of those."""

    def __init__(self, start_ns: Ints, end_ns: Ints, response: Response, most: int) -> None:
        order = np.argsort(start_ns, kind="stable")
        start_ns, end_ns = start_ns[order], np.maximum.accumulate(end_ns[order])
        apart = start_ns[1:] > end_ns[:-1]
        self._start_ns, self._end_ns = start_ns[np.append(True, apart)], end_ns[np.append(apart, True)]
        self._response = response
        gaps_ns = self._start_ns[1:] - self._end_ns[:-1]
        widest = np.argsort(-gaps_ns, kind="stable")[: most - 1]
        self._firsts = np.append(0, np.sort(widest[gaps_ns[widest] > 3 * response.shortest_s * NS]) + 1)
        self._lasts = np.append(self._firsts[1:], len(self._start_ns)) - 1

    @property
    def stretches(self) -> list[tuple[int, int]]:
        return list(zip(self._start_ns[self._firsts].tolist(), self._end_ns[self._lasts].tolist(), strict=True))

    def gains(self, curve: EnergyCurve, found: Sequence[Energy], start_ns: Ints) -> Floats:
        """For the windows that start at these times, what takes the curve to their stretch's own figure, or NaN."""
        joules = np.array([np.nan if each.energy_j is None else each.energy_j for each in found])
        starts_ns = self._start_ns[self._firsts]
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = joules / (curve.at(self._end_ns[self._lasts]) - curve.at(starts_ns))
        return np.asarray(
            np.where(np.isfinite(gains), gains, np.nan)[np.searchsorted(starts_ns, start_ns, "right") - 1]
        )

    def seen_j(self, curve: EnergyCurve, found: Sequence[Energy]) -> float:
        """The energy of the spans in stretches that have a figure."""
        spans_j = curve.at(self._end_ns) - curve.at(self._start_ns)
        return float(np.nansum(spans_j * self.gains(curve, found, self._start_ns)))

    def energy(self, curve: EnergyCurve, found: Sequence[Energy], limit_w: float | None) -> Energy:
        """The total, from each stretch's energy."""
        spans_s, start_j, end_j = (self._end_ns - self._start_ns) / NS, curve.at(self._start_ns), curve.at(self._end_ns)
        gains = self.gains(curve, found, self._start_ns)
        inside_s, inside_j = (np.add.reduceat(each, self._firsts) for each in (spans_s, (end_j - start_j) * gains))
        parts = [
            replace(each, duration_s=seconds, energy_j=None if math.isnan(joules) else joules)
            for each, seconds, joules in zip(found, inside_s.tolist(), inside_j.tolist(), strict=True)
        ]
        total = in_series(parts)
        if total.energy_j is None:
            return total
        seen = [each for each in parts if each.energy_j is not None]
        short_j = sum(each.independent_sigma_j for each in seen if Flag.WINDOW_TOO_SHORT in each.flags)
        sigmas_j = [each.independent_sigma_j for each in seen if Flag.WINDOW_TOO_SHORT not in each.flags]
        hidden_j, blurred_j = self._gap_errors_j(
            spans_s, start_j, end_j, max(total.peak_power_w or 0.0, limit_w or 0.0)
        )
        sigma_j = math.hypot(*sigmas_j, _ALIKE * sum(sigmas_j), short_j + hidden_j, blurred_j, total.shared_sigma_j)
        flags = set(total.flags) - {Flag.WINDOW_TOO_SHORT}
        if short_j + hidden_j > WORTH_A_FLAG * total.energy_j:
            flags.add(Flag.WINDOW_TOO_SHORT)
        # A stretch's peak and conditions may come from between the windows.
        energy = Energy(total.duration_s, total.energy_j, sigma_j, total.method, **least_sure(seen))
        return replace(energy, shared_sigma_j=total.shared_sigma_j).flagged(*flags)

    def _gap_errors_j(self, spans_s: Floats, start_j: Floats, end_j: Floats, most_w: float) -> tuple[float, float]:
        """What may be misplaced at the gaps inside stretches: unseen by the sensor, and blurred by it."""
        inner = np.setdiff1d(np.arange(len(spans_s) - 1), self._lasts, assume_unique=True)
        gaps_s, error_s = (self._start_ns[inner + 1] - self._end_ns[inner]) / NS, self._response.edge_error_s
        least_s = np.minimum(gaps_s, (spans_s[inner] + spans_s[inner + 1]) / 2)
        hidden_j = _HIDDEN * most_w * least_s / (1 + (least_s / self._response.shortest_s) ** 4)
        steps_w = np.abs((end_j - start_j)[inner] / spans_s[inner] - (start_j[inner + 1] - end_j[inner]) / gaps_s)
        reach_s = np.minimum(least_s, error_s)
        blurred_j = math.hypot((steps_w * reach_s).sum(), _HIDDEN * most_w * math.sqrt(2 * (reach_s**2).sum()))
        return float(hidden_j.sum()), blurred_j
