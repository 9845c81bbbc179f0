"""How an op runs throughout a plan, and the short measurements by which that was chosen."""

from dataclasses import dataclass
from typing import Any, Literal

Regime = Literal["uncapped", "full"]
"""An op runs on so little of the chip that it stays below the power limit, or on all of it."""


@dataclass(frozen=True)
class Probe:
    """A short measurement of one input on one part of the chip, taken in the search for a Setting."""

    sms: int | None
    """The multiprocessors that it ran on, or None for the whole chip."""
    cell: str
    """The label of the cell whose inputs it ran on."""
    power_w: float | None
    sm_mhz: float | None
    temp_c: float | None
    time_per_op_s: float
    limited: bool
    """Whether the GPU reached its cap, reported heat, or lowered its clock."""


@dataclass(frozen=True)
class Setting:
    """The part of the chip that one op runs on throughout a plan, as found by measuring before its first trial."""

    op: dict[str, Any]
    """The op that it is for, in its workload's own terms."""
    regime: Regime
    """This is `full` also where `uncapped` was asked for and no part of the chip would do."""
    sms: int | None
    """The multiprocessors that the op was granted, or None for the whole chip."""
    period_s: float | None = None
    """The period with which power oscillates at the cap."""
    probes: tuple[Probe, ...] = ()
    sms_hint: int | None = None
    """The multiprocessors that its library is asked to keep to, where the driver cannot confine it to any."""
