"""The energy and the share of each window on one device. Live windows, stored ones and a log's marks all come here."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import LoggedEnergy
from powerbench.core.trace import Ints
from powerbench.core.window_table import MeasuredWindows
from powerbench.energy.allowances import WORTH_A_FLAG
from powerbench.energy.timeline.burst import BURST_SUFFIX
from powerbench.energy.windows.accumulator import EnergyCurve
from powerbench.energy.windows.phases.fit import PhasePowers
from powerbench.energy.windows.phases.resolved import ResolvedPhases
from powerbench.energy.windows.shares import share_fractions

_PHASES_METHOD = "+phases"
OVERLAPS_BELOW = 1 - 1e-6
"""A window that keeps a smaller fraction of its energy overlaps another. The rest is rounding."""


def empty_curve(windows: MeasuredWindows) -> EnergyCurve:
    """Return a curve with a place for the joules at every mark of some windows."""
    marks_ns = np.sort(np.append(windows.start_ns, windows.end_ns))
    return EnergyCurve(marks_ns[np.append(True, np.diff(marks_ns) > 0)])


class DeviceWindows:
    """Divides the energy on a device's curve among its windows, after refining the curve by the phases that repeat.

    `earlier` is a fit of the phases to fewer of the same readings. Without `fit_phases`, the curve stays as it is.
    """

    def __init__(
        self,
        windows: MeasuredWindows,
        curve: EnergyCurve,
        limit_w: float | None,
        *,
        fit_phases: bool = True,
        earlier: PhasePowers | None = None,
    ) -> None:
        self.curve = curve
        self.phases: ResolvedPhases | None = None
        if fit_phases and (samples := curve.samples) is not None and len(samples.t_ns):
            # Only the windows of the processes that use the GPU tell what it is doing.
            claim = windows.claim
            rows = np.flatnonzero(claim == claim.max())
            name = np.array([zlib.crc32(ascii(label.path).encode()) for label in windows.labels])[windows.label[rows]]
            self.phases = ResolvedPhases(samples, name, windows.start_ns[rows], windows.end_ns[rows], limit_w, earlier)
            self.phases.refine(curve)
        self.energy_j = curve.at(windows.end_ns) - curve.at(windows.start_ns)
        """Each window's joules on the curve."""
        self.fraction = share_fractions(windows, curve)
        """The fraction of those that is its share."""

    def single(self, estimate: Energy, start_ns: int, end_ns: int) -> Energy:
        """Return one window's energy by its fitted phases, if that is surer than the estimator's `estimate` of it."""
        # The fit of a lone burst draws on rapid polls of the counter, which the samples do not hold.
        is_resolved_burst = estimate.method.endswith(BURST_SUFFIX) and Flag.WINDOW_TOO_SHORT not in estimate.flags
        if self.phases is None or is_resolved_burst:
            return estimate
        sigma_j = self.phases.single_sigma_j(start_ns, end_ns)
        # The fit has dealt with the sensor's lag, and with the aliasing of its phases. Other allowances still hold.
        keeps_allowance = not {Flag.SENSOR_GAP, Flag.SOURCES_DISAGREE}.isdisjoint(estimate.flags)
        allowance = _relative_allowance([estimate]) if keeps_allowance else 0.0
        return self._surer(estimate, np.array([start_ns]), np.array([end_ns]), sigma_j, allowance)

    def summed(self, estimate: Energy, start_ns: Ints, end_ns: Ints, clusters: Sequence[Energy]) -> Energy:
        """Return the energy in spans that lie apart by their fitted phases, if that is surer than `estimate`.

        `clusters` are the estimator's energies of the stretches that hold the spans, whose allowances carry over.
        """
        sigma_j = self.phases.sum_sigma_j(start_ns, end_ns) if self.phases else None
        energy = self._surer(estimate, start_ns, end_ns, sigma_j, _relative_allowance(clusters))
        if energy is estimate:
            return estimate
        return replace(energy, flags=in_order(set(energy.flags) - {Flag.WINDOW_TOO_SHORT}))

    def _surer(self, estimate: Energy, start_ns: Ints, end_ns: Ints, sigma_j: float | None, allowance: float) -> Energy:
        """Return the curve's energy in some spans, with the standard error `sigma_j`, or else the surer `estimate`.

        `allowance` is a further standard error, as a share of the energy.
        """
        if sigma_j is None or self.phases is None or not estimate.energy_j:
            return estimate
        is_too_short = Flag.WINDOW_TOO_SHORT in estimate.flags
        if estimate.sigma_j is not None and not is_too_short and estimate.independent_sigma_j <= sigma_j:
            return estimate
        energy_j = float(np.sum(self.curve.at(end_ns) - self.curve.at(start_ns)))
        shared_sigma_j = allowance * energy_j
        flags = set(estimate.flags) - {Flag.TIMINGS_ASSUMED}
        if allowance <= WORTH_A_FLAG:
            flags.discard(Flag.ALIASING)
        if isinstance(estimate, LoggedEnergy):
            estimate = replace(estimate, mean_w=energy_j / estimate.duration_s)
        return replace(
            estimate,
            energy_j=energy_j,
            sigma_j=math.hypot(sigma_j, shared_sigma_j),
            shared_sigma_j=shared_sigma_j,
            method=estimate.method.split(", ")[0].removesuffix(BURST_SUFFIX) + _PHASES_METHOD,
            flags=in_order(flags | ({Flag.TIMINGS_ASSUMED} if self.phases.assumes_timings else set())),
        )


def _relative_allowance(energies: Sequence[Energy]) -> float:
    """Return the standard error that allowances have added to some energies, as a share of their sum."""
    total_j = sum(energy.energy_j or 0.0 for energy in energies)
    return sum(energy.shared_sigma_j for energy in energies) / total_j if total_j else 0.0
