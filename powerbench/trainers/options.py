"""The arguments that both callbacks take."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from powerbench.core.errors import PowerbenchError
from powerbench.meter.targets import Devices, device_names
from powerbench.trainers.work import CountFunction, count_batch

INTERVAL_S = 5.0
"""A window and its result take about 5 ms of the CPU, which is 0.1% of this."""


@dataclass(frozen=True)
class CallbackOptions:
    """What the user asked of a callback. It can be pickled if `count` can."""

    out: Path | None
    device: Devices
    count: CountFunction
    interval_s: float

    @classmethod
    def checked(
        cls, out: str | os.PathLike[str] | None, device: Devices, count: CountFunction | None, interval_s: float
    ) -> Self:
        """Return the options, or raise a PowerbenchError now for what would otherwise fail in training."""
        device_names(device)
        if not (count is None or callable(count)):
            raise PowerbenchError(f"count must be a function of a batch, not {count!r}")
        if not (isinstance(interval_s, int | float) and 0 < interval_s < math.inf):
            raise PowerbenchError(f"interval_s must be a number of seconds above 0, not {interval_s!r}")
        return cls(None if out is None else Path(out), device, count or count_batch, interval_s)
