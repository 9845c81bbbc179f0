"""The simulated chip: its true power, and the smoothed power that its sensor sees."""

import math
from bisect import bisect_right
from typing import NamedTuple

from powerbench.core.clock import NS, Clock
from powerbench.core.device import Source
from powerbench.sim.spec import SimSpec

# An H100 idles at these figures without a context, and with one.
ASLEEP_W, AWAKE_W = 72.0, 123.0
ASLEEP_MHZ, AWAKE_MHZ = 345.0, 1980.0
_AMBIENT_C = 30.0
"""Leakage adds no power at this temperature."""
_WARMING_S = 8.0
"""The chip's temperature follows its power with this time constant."""
_IDLE_STEP_S = 0.25
"""Idle power is worked out anew this often, as the chip cools."""
_BEGAN_S = -10.0
"""The chip has been asleep since this time, so that averages have a past to reach into."""


class ChipState(NamedTuple):
    """The state of the simulated chip at the start of a time of constant power."""

    start_s: float
    power_w: float
    energy_j: float
    smoothed_w: float
    temp_c: float
    mhz: float
    capped: bool
    memory_w: float = 0.0
    """The part of its power that work adds in the memory."""
    memory_j: float = 0.0


class SimGpu:
    """A simulated GPU, whose true power is known for the last `memory_s`. Times are in seconds since it was made."""

    def __init__(self, spec: SimSpec, clock: Clock, memory_s: float = 60.0) -> None:
        self.spec = spec
        self.clock = clock
        self.origin_ns = clock.now_ns()
        self.contexts = 0
        self._memory_s = memory_s
        self._smoothing_s = spec.responses[Source.BUFFER].smoothing_s
        self._states = [
            ChipState(
                start_s=_BEGAN_S,
                power_w=ASLEEP_W,
                energy_j=0.0,
                smoothed_w=ASLEEP_W,
                temp_c=spec.inlet_c,
                mhz=ASLEEP_MHZ,
                capped=False,
            )
        ]
        self._starts_s = [_BEGAN_S]
        self._busy_until_s = 0.0

    def now_s(self) -> float:
        """Return the seconds since the GPU was made."""
        return (self.clock.now_ns() - self.origin_ns) / NS

    def to_ns(self, t_s: float) -> int:
        """Convert seconds since the GPU was made to the clock's nanoseconds."""
        return self.origin_ns + round(t_s * NS)

    def hold_contexts(self, count: int) -> None:
        """Set the number of open contexts. With any, the GPU idles awake, at a higher power."""
        self._idle_until(self.now_s())
        self.contexts = count
        self._idle_from(max(self.now_s(), self._busy_until_s))

    def work(self, seconds: float, dynamic_w: float, memory_share: float = 0.0) -> tuple[float, float]:
        """Queue work that takes `seconds` at full clock and adds `dynamic_w`, and return its start and end.

        Work that would pass the power limit runs at a lower clock, and takes longer. The memory draws `memory_share`
        of the added power.
        """
        self._idle_until(self.now_s())
        start_s = max(self.now_s(), self._busy_until_s)
        idle_w = self._idle_w(start_s)
        limit_w = self.spec.limit_w
        dynamic_w *= self.spec.load_gain
        seconds /= self.spec.clock_gain
        if idle_w + dynamic_w > limit_w and seconds < self.spec.swing_s / 4:
            limit_w += self.spec.swing_w * math.sin(math.tau * start_s / self.spec.swing_s)
        # Dynamic power goes with about the square of the clock, once the voltage follows it down.
        slowed = min(math.sqrt(max(limit_w - idle_w, 1.0) / dynamic_w), 1.0) if dynamic_w else 1.0
        added_w = dynamic_w * slowed**2
        self._append(start_s, idle_w + added_w, AWAKE_MHZ * slowed, capped=slowed < 1, memory_w=memory_share * added_w)
        self._busy_until_s = start_s + seconds / slowed
        self._idle_from(self._busy_until_s)
        return start_s, self._busy_until_s

    def piece(self, t_s: float) -> ChipState:
        """Return the chip's state at the start of the time of constant power that holds `t_s`."""
        if t_s > self._starts_s[-1] + _IDLE_STEP_S:
            self._idle_until(min(t_s, self.now_s()))
        return self._states[max(bisect_right(self._starts_s, t_s) - 1, 0)]

    def energy_j(self, t_s: float) -> float:
        """Return the true energy drawn up to a time, against which estimates are judged."""
        state = self.piece(t_s)
        return state.energy_j + state.power_w * (t_s - state.start_s)

    def memory_energy_j(self, t_s: float) -> float:
        """Return the energy that work has added in the memory up to a time."""
        state = self.piece(t_s)
        return state.memory_j + state.memory_w * (t_s - state.start_s)

    def smoothed_w(self, t_s: float) -> float:
        """Return the power at a time as the sensor sees it, after the chip's exponential smoothing."""
        return self._smoothed_w(self.piece(t_s), t_s)

    def smoothed_energy_j(self, t_s: float) -> float:
        """Return the integral of the smoothed power up to a time, which is what the energy counter shows."""
        return self.energy_j(t_s) - self._smoothing_s * self.smoothed_w(t_s)

    def _smoothed_w(self, state: ChipState, t_s: float) -> float:
        """Return the smoothed power at a time, given the state in force then."""
        left = math.exp(-max(t_s - state.start_s, 0.0) / self._smoothing_s)
        return state.power_w + (state.smoothed_w - state.power_w) * left

    def _temp_c(self, t_s: float) -> float:
        """Return the temperature at a time, if the latest power lasts until then."""
        last = self._states[-1]
        final_c = self.spec.inlet_c + self.spec.c_per_w * (last.power_w - ASLEEP_W)
        return final_c + (last.temp_c - final_c) * math.exp((last.start_s - t_s) / _WARMING_S)

    def _idle_w(self, t_s: float) -> float:
        """Return the idle power at a time, with leakage, drift and any background pulses."""
        leak_w = self.spec.heating_w_per_c * (self._temp_c(t_s) - _AMBIENT_C) + self.spec.drift_w_per_s * t_s
        pulse_w = self.spec.pulse_w if int(max(t_s, 0)) % 2 else 0.0
        return (AWAKE_W if self.contexts else ASLEEP_W) + leak_w + self.spec.extra_idle_w + pulse_w

    def _idle_from(self, start_s: float) -> None:
        """Make the GPU idle from a time on."""
        self._append(start_s, self._idle_w(start_s), AWAKE_MHZ if self.contexts else ASLEEP_MHZ, capped=False)

    def _idle_until(self, t_s: float) -> None:
        """Extend the idle time up to `t_s` in short steps, so that its power follows the temperature."""
        while self._starts_s[-1] + _IDLE_STEP_S < t_s:
            self._idle_from(self._starts_s[-1] + _IDLE_STEP_S)

    def _append(self, start_s: float, power_w: float, mhz: float, capped: bool, memory_w: float = 0.0) -> None:
        """Start a new time of constant power, and forget those that are too old."""
        last = self._states[-1]
        state = ChipState(
            start_s=start_s,
            power_w=power_w,
            energy_j=last.energy_j + last.power_w * (start_s - last.start_s),
            smoothed_w=self._smoothed_w(last, start_s),
            temp_c=self._temp_c(start_s),
            mhz=mhz,
            capped=capped,
            memory_w=memory_w,
            memory_j=last.memory_j + last.memory_w * (start_s - last.start_s),
        )
        self._states.append(state)
        self._starts_s.append(start_s)
        if self._starts_s[0] < self.now_s() - 2 * self._memory_s:
            stale = max(bisect_right(self._starts_s, min(self.now_s(), start_s) - self._memory_s) - 1, 0)
            del self._states[:stale], self._starts_s[:stale]
