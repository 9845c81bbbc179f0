"""The values that describe how power swings. Their field names are the keys of --json."""

from dataclasses import dataclass, field

from powerbench.core.trace import Floats


@dataclass(frozen=True)
class Spectrum:
    """The amplitude of power at each frequency that the sensor resolves."""

    frequency_hz: Floats
    amplitude_w: Floats


@dataclass(frozen=True, kw_only=True)
class Swing:
    """How the power of one GPU, or the sum of several, moved as their sensors read it. What is unknown is None."""

    covered_s: float | None = None
    """The time that has fast readings, which is all that the other values describe."""
    period_s: float | None = None
    """The time between two readings."""
    peak_w: float | None = None
    trough_w: float | None = None
    swing_w: float | None = None
    """The peak less the trough."""
    typical_swing_w: float | None = None
    """The median of the same difference within each ten seconds."""
    ramp_s: float | None = None
    """The time over which a rise or a fall is taken."""
    rise_w_per_s: float | None = None
    fall_w_per_s: float | None = None
    lowest_hz: float | None = None
    highest_hz: float | None = None
    """With `lowest_hz`, the range in which a dominant frequency was sought."""
    apparent_frequency_hz: float | None = None
    """The frequency that stands out in the readings. It may be an alias of a faster loop."""
    frequency_hz: float | None = None
    """The same frequency, only if the energy counter confirms that power has it."""
    amplitude_w: float | None = None
    """How far the readings move either way at that frequency, as a root mean square over the time."""
    reason: str | None = None
    """Why `frequency_hz` is None, or all of the values are, in words that follow "because"."""
    spectrum: Spectrum | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Swings:
    """How the power of a recording's GPUs swung."""

    devices: dict[str, Swing]
    """By the GPU's id."""
    total: Swing | None
    """That of their sum, or None unless there are several."""

    @property
    def overall(self) -> Swing | None:
        """The swing of all GPUs together, even if there is only one. It is None if there is no GPU."""
        return self.total or next(iter(self.devices.values()), None)
