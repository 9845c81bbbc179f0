"""How long one trial settles and counts, and its marks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from powerbench.campaign.order import Step
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.run import Trial

_PATIENCE_S = 4.0
"""How much longer than planned a trial waits to settle, before it is counted anyway and flagged."""


@dataclass(frozen=True)
class TrialTimer:
    """Times one trial, at rest or under load."""

    step: Step
    clock: Clock
    settle_s: float
    count_s: float
    overrun_s: float
    """How long a load runs on after the count, or the sensor would blur what follows into the count."""
    is_settled: Callable[[int, int], bool]

    def rest(self, meanwhile: Callable[[], None], chore: Callable[[], object] | None = None) -> Trial:
        """`meanwhile` is done before the count begins, and `chore` may run on into it."""
        clock, began_ns = self.clock, self.clock.now_ns()
        meanwhile()
        until_ns = max(clock.now_ns(), began_ns + round(self.settle_s * NS)) + round(self.count_s * NS)
        if chore:
            chore()
        clock.sleep((until_ns - clock.now_ns()) / NS)
        while True:
            end_ns = clock.now_ns()
            start_ns = end_ns - round(self.count_s * NS)
            if self.is_ready(began_ns, start_ns, end_ns):
                return self._trial(began_ns, start_ns, end_ns)
            clock.sleep(self.count_s / 2)

    def counted(self, earliest: Span, spans: Sequence[Span], ops: int) -> Trial:
        """The trial whose load began with `earliest`, and whose ops ran in `spans`."""
        busy_ns = sum(span.end_ns - span.start_ns for span in spans)
        return self._trial(earliest.start_ns, spans[0].start_ns, spans[-1].end_ns, ops, busy_ns)

    def is_ready(self, began_ns: int, start_ns: int, end_ns: int) -> bool:
        out_of_patience = (start_ns - began_ns) / NS >= self.settle_s + _PATIENCE_S
        return out_of_patience or self.is_settled(start_ns, end_ns)

    def _trial(self, began_ns: int, start_ns: int, end_ns: int, ops: int = 0, busy_ns: int = 0) -> Trial:
        step = self.step
        return Trial(step.round, step.cell, step.seed, began_ns, start_ns, end_ns, ops, busy_ns, step.repeat)
