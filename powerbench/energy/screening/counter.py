"""Finds where an energy counter froze, leapt or was reset, so that no reading is subtracted across that."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.flags import Flag
from powerbench.core.trace import Bools, Channel, Floats, Ints
from powerbench.energy.screening.flagged_spans import FlaggedSpans
from powerbench.energy.screening.frozen import frozen_readings, long_holds
from powerbench.energy.screening.limits import most_energy_j
from powerbench.energy.screening.screen import ScreenedTrace

_HOLD_S, _HOLD_PERIODS = 0.8, 5
"""Even an idle card draws power, so a counter that stands still for longer than both of these is frozen."""
_LONGEST_EXCURSION_S = 5.0
"""A rise and a fall this close may undo each other. A long window is totalled this far behind the newest reading."""


@dataclass(frozen=True)
class CounterReadings:
    """The usable readings of an energy counter, with the times at which each was asked for and answered."""

    asked_s: Floats
    answered_s: Floats
    energy_j: Floats
    epoch: Ints
    """Readings can be subtracted only within one epoch. A reset or a freeze starts a new one."""
    faults: list[FlaggedSpans]


def usable_counter(screened: ScreenedTrace, period_s: float) -> CounterReadings:
    """Return a trace's counter without its frozen readings, split into epochs. It updates every `period_s`."""
    answered_s, energy_j = screened.readings(Channel.COUNTER_J)
    call_s = screened.trace[Channel.COUNTER_CALL_S].values
    if len(call_s) != len(energy_j):
        call_s = np.zeros(len(energy_j))
    holds = long_holds(answered_s, energy_j, max(_HOLD_S, _HOLD_PERIODS * period_s))
    frozen, freezes = frozen_readings(answered_s, *holds)

    rise_j = np.diff(energy_j)
    changed = np.append(True, rise_j != 0)[: len(energy_j)]
    last_change_s = np.maximum.accumulate(np.where(changed, answered_s, -np.inf))
    longest_s = answered_s[1:] - last_change_s[:-1] + 2 * period_s + call_s[:-1]
    jumped = (rise_j < 0) | (rise_j > most_energy_j(screened.limit_w, longest_s))
    jumped |= _rises_that_falls_undo(answered_s, rise_j)
    resets = FlaggedSpans(Flag.COUNTER_RESET, answered_s[:-1][jumped] - period_s, answered_s[1:][jumped])

    epoch = np.cumsum(np.append(False, jumped)[: len(energy_j)] | frozen)
    return CounterReadings(
        asked_s=(answered_s - call_s)[~frozen],
        answered_s=answered_s[~frozen],
        energy_j=energy_j[~frozen],
        epoch=epoch[~frozen],
        faults=[freezes, resets, *screened.faults.get(Channel.COUNTER_J, ())],
    )


def _rises_that_falls_undo(t_s: Floats, rise_j: Floats) -> Bools:
    """Return which of the steps between a counter's readings are the rising half of a leap or a dip that returns.

    That half is the nearest rise to a fall that is at least as large. The fall shows it false under any limit.
    """
    undone = np.zeros(len(rise_j), bool)
    for fall in np.flatnonzero(rise_j < 0).tolist():
        first, end = np.searchsorted(t_s[:-1], (t_s[fall] - _LONGEST_EXCURSION_S, t_s[fall] + _LONGEST_EXCURSION_S))
        large = first + np.flatnonzero(rise_j[first:end] >= -rise_j[fall])
        if len(large):
            undone[large[np.abs(large - fall).argmin()]] = True
    return undone
