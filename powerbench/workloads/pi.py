"""π from the share of random points in the unit square that fall inside the circle."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.pi_numpy import count_inside
from powerbench.backends.protocol import Backend, Job
from powerbench.records.errors import WrongResultError
from powerbench.records.plan import PiCell
from powerbench.records.run import Outcome
from powerbench.records.work import PiWork

_CHECKED_ITEMS = 64
_IMPLAUSIBLE_ERRORS = 7


class Pi:
    def __init__(self, cell: PiCell, seed: int) -> None:
        self.work = PiWork(cell.samples, cell.groups, cell.group_size, seed)

    def load(self, backend: Backend) -> Job:
        return backend.pi(self.work)

    def check(self, output: NDArray[Any]) -> Outcome:
        """Sampled items must match NumPy exactly, and the estimate must be plausible."""
        work = self.work
        sampled = np.random.default_rng(work.seed).integers(work.items, size=_CHECKED_ITEMS)
        items = np.append(sampled, np.array([0, work.items - 1, output.argmax(), output.argmin()]))
        expected = count_inside(work, items)
        for at in np.flatnonzero(output[items] != expected)[:1]:
            raise WrongResultError(
                f"Pi's work item {items[at]} counted {output[items[at]]}, where the reference counts {expected[at]}"
            )
        inside = int(output.sum(dtype=np.uint64))
        estimate = 4 * inside / work.samples
        standard_error = math.sqrt(math.pi * (4 - math.pi) / work.samples)
        if abs(estimate - math.pi) > _IMPLAUSIBLE_ERRORS * standard_error:
            raise WrongResultError(f"Pi gave {estimate:.7f}, which is implausible for {work.samples} points")
        return Outcome(inside=inside)
