"""The marks of one trial, at rest or under load, and the wait for its power to settle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from powerbench.campaign.lengths import Lengths
from powerbench.campaign.order import PlannedTrial
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.run import Trial

_PATIENCE_S = 4.0
"""How much longer than planned a trial waits to settle, before it is measured anyway and flagged."""


@dataclass(frozen=True)
class TrialTimer:
    """Knows how long one trial lasts, and when its measurement may begin."""

    planned: PlannedTrial
    clock: Clock
    lengths: Lengths
    trailing_s: float
    """How long a load runs on after its measurement, or the sensor would blur what follows into it."""
    is_steady: Callable[[int, int], bool] = lambda start_ns, end_ns: True
    """Tells whether power was steady over a span."""

    def rest(self, meanwhile: Callable[[], None], chore: Callable[[], object] | None = None) -> Trial:
        """Measure the idle device. `meanwhile` is done before the measurement begins, and `chore` may run into it."""
        clock = self.clock
        settle_s, count_s = self.lengths
        began_ns = clock.now_ns()
        meanwhile()
        until_ns = max(clock.now_ns(), began_ns + round(settle_s * NS)) + round(count_s * NS)
        if chore:
            chore()
        clock.sleep((until_ns - clock.now_ns()) / NS)
        while True:
            end_ns = clock.now_ns()
            start_ns = end_ns - round(count_s * NS)
            if self.may_measure(began_ns, start_ns, end_ns):
                return _trial(self.planned, began_ns, start_ns, end_ns, ops=0, busy_ns=0)
            clock.sleep(count_s / 2)

    def may_measure(self, began_ns: int, start_ns: int, end_ns: int) -> bool:
        """Whether power was steady from `start_ns` to `end_ns`, or the trial has waited too long for that."""
        out_of_patience = (start_ns - began_ns) / NS >= self.lengths.settle_s + _PATIENCE_S
        return out_of_patience or self.is_steady(start_ns, end_ns)


def loaded_trial(planned: PlannedTrial, first: Span, measured: Sequence[Span], ops: int) -> Trial:
    """Return the trial whose load began with the batch `first`, and whose `ops` ran in the `measured` batches."""
    busy_ns = sum(span.end_ns - span.start_ns for span in measured)
    return _trial(planned, first.start_ns, measured[0].start_ns, measured[-1].end_ns, ops, busy_ns)


def _trial(planned: PlannedTrial, began_ns: int, start_ns: int, end_ns: int, ops: int, busy_ns: int) -> Trial:
    """Return the record of a planned trial that has run, with these times and ops."""
    return Trial(
        round=planned.round,
        cell=planned.cell,
        seed=planned.seed,
        began_ns=began_ns,
        start_ns=start_ns,
        end_ns=end_ns,
        ops=ops,
        busy_ns=busy_ns,
        repeat=planned.repeat,
    )
