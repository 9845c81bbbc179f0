"""The energy of many windows together, on one device. docs/method.md explains the interval.

Windows that lie close together make one cluster, which the estimator measures as it would any window. The timeline then
tells what part of each cluster lies in the windows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.response import Response
from powerbench.core.trace import Floats, Ints
from powerbench.energy.allowances import WORTH_A_FLAG
from powerbench.energy.windows.accumulator import EnergyCurve
from powerbench.energy.windows.totals import in_series, worst_timings_and_tolerance

_HIDDEN_SIGMA = 0.4
"""A change of power that the sensor is too slow to see has this standard error, as a share of the most it can be."""
_SHARED_ERROR = 0.5
"""All clusters may have this share of their errors in common."""
_CLUSTER_GAP = 3
"""Windows make one cluster if they are within this many of the sensor's shortest windows of each other."""


class ManyWindows:
    """Merges windows into spans in which any is open, and groups those into clusters.

    There are at most `most_clusters`, and one more for each time in `breaks_ns`, which no cluster reaches across.
    """

    def __init__(
        self, start_ns: Ints, end_ns: Ints, response: Response, most_clusters: int, breaks_ns: Sequence[int] = ()
    ) -> None:
        order = np.argsort(start_ns, kind="stable")
        start_ns, end_ns = start_ns[order], np.maximum.accumulate(end_ns[order])
        apart = start_ns[1:] > end_ns[:-1]
        self._start_ns, self._end_ns = start_ns[np.append(True, apart)], end_ns[np.append(apart, True)]
        self._response = response
        gaps_ns = self._start_ns[1:] - self._end_ns[:-1]
        widest = np.argsort(-gaps_ns, kind="stable")[: most_clusters - 1]
        after_wide_gap = widest[gaps_ns[widest] > _CLUSTER_GAP * response.shortest_s * NS] + 1
        after_break = np.searchsorted(self._start_ns, breaks_ns)
        self._firsts = np.union1d(np.append(0, after_wide_gap), after_break[after_break < len(self._start_ns)])
        self._lasts = np.append(self._firsts[1:], len(self._start_ns)) - 1

    @property
    def spans_ns(self) -> tuple[Ints, Ints]:
        """The starts and the ends of the spans in which any window is open."""
        return self._start_ns, self._end_ns

    @property
    def clusters(self) -> list[tuple[int, int]]:
        """The start and end of each cluster in nanoseconds, for the estimator to measure."""
        return list(zip(self._start_ns[self._firsts].tolist(), self._end_ns[self._lasts].tolist(), strict=True))

    def gains(self, curve: EnergyCurve, cluster_energies: Sequence[Energy], start_ns: Ints) -> Floats:
        """Return, for the windows that start at these times, the factor from the curve to their cluster's joules.

        It is NaN in a cluster that has no joules.
        """
        joules = np.array([np.nan if energy.energy_j is None else energy.energy_j for energy in cluster_energies])
        starts_ns = self._start_ns[self._firsts]
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = joules / (curve.at(self._end_ns[self._lasts]) - curve.at(starts_ns))
        cluster = np.searchsorted(starts_ns, start_ns, "right") - 1
        return np.asarray(np.where(np.isfinite(gains), gains, np.nan)[cluster])

    def seen_j(self, curve: EnergyCurve, cluster_energies: Sequence[Energy]) -> float:
        """Return the joules inside the windows, leaving out any cluster that was not measured."""
        spans_j = curve.at(self._end_ns) - curve.at(self._start_ns)
        return float(np.nansum(spans_j * self.gains(curve, cluster_energies, self._start_ns)))

    def energy(self, curve: EnergyCurve, cluster_energies: Sequence[Energy], limit_w: float | None) -> Energy:
        """Return the energy of the time in which any of the windows was open, given the energy of each cluster."""
        spans_s, start_j, end_j = (self._end_ns - self._start_ns) / NS, curve.at(self._start_ns), curve.at(self._end_ns)
        gains = self.gains(curve, cluster_energies, self._start_ns)
        inside_s, inside_j = (
            np.add.reduceat(amounts, self._firsts) for amounts in (spans_s, (end_j - start_j) * gains)
        )
        parts = [
            replace(energy, duration_s=seconds, energy_j=None if math.isnan(joules) else joules)
            for energy, seconds, joules in zip(cluster_energies, inside_s.tolist(), inside_j.tolist(), strict=True)
        ]
        total = in_series(parts)
        if total.energy_j is None:
            return total
        seen = [energy for energy in parts if energy.energy_j is not None]
        short_j = sum(energy.independent_sigma_j for energy in seen if Flag.WINDOW_TOO_SHORT in energy.flags)
        sigmas_j = [energy.independent_sigma_j for energy in seen if Flag.WINDOW_TOO_SHORT not in energy.flags]
        hidden_j, blurred_j = self._gap_errors_j(
            spans_s, start_j, end_j, max(total.peak_power_w or 0.0, limit_w or 0.0)
        )
        sigma_j = math.hypot(
            *sigmas_j, _SHARED_ERROR * sum(sigmas_j), short_j + hidden_j, blurred_j, total.shared_sigma_j
        )
        flags = set(total.flags) - {Flag.WINDOW_TOO_SHORT}
        if short_j + hidden_j > WORTH_A_FLAG * total.energy_j:
            flags.add(Flag.WINDOW_TOO_SHORT)
        # A cluster's peak and conditions may come from between the windows, so they are left out.
        return Energy(
            duration_s=total.duration_s,
            energy_j=total.energy_j,
            sigma_j=sigma_j,
            shared_sigma_j=total.shared_sigma_j,
            method=total.method,
            flags=in_order(flags),
            idled=total.idled,
            **worst_timings_and_tolerance(seen),
        )

    def _gap_errors_j(self, spans_s: Floats, start_j: Floats, end_j: Floats, most_w: float) -> tuple[float, float]:
        """Return the standard errors at gaps inside clusters: from what the sensor misses, and from what it blurs."""
        inner = np.setdiff1d(np.arange(len(spans_s) - 1), self._lasts, assume_unique=True)
        gaps_s, error_s = (self._start_ns[inner + 1] - self._end_ns[inner]) / NS, self._response.edge_error_s
        least_s = np.minimum(gaps_s, (spans_s[inner] + spans_s[inner + 1]) / 2)
        hidden_j = _HIDDEN_SIGMA * most_w * least_s / (1 + (least_s / self._response.shortest_s) ** 4)
        steps_w = np.abs((end_j - start_j)[inner] / spans_s[inner] - (start_j[inner + 1] - end_j[inner]) / gaps_s)
        reach_s = np.minimum(least_s, error_s)
        blurred_j = math.hypot((steps_w * reach_s).sum(), _HIDDEN_SIGMA * most_w * math.sqrt(2 * (reach_s**2).sum()))
        return float(hidden_j.sum()), blurred_j
