"""Has the user's ops take turns, for as many rounds as their precision needs and their time allows."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Protocol, cast

from msgspec.structs import replace

from powerbench.benchmarking import precision
from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.rigs import OpRaisedError, ReadyOp
from powerbench.campaign.lengths import SETTLE_AFTER_PAUSE_S, USUAL_CAP_PERIOD_S, Lengths
from powerbench.campaign.order import trial_order
from powerbench.campaign.session import Progress, Session
from powerbench.campaign.turns import Turn, Turns
from powerbench.core.bits import Bits
from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.process_state import own_path
from powerbench.core.run import Outcome
from powerbench.results.derive import derive
from powerbench.stats.stopping import LEAST_TRIALS, PILOT_TRIALS
from powerbench.store.reader import open_run
from powerbench.usercode.errors import failure_of, log_failure

_ALIKE_FACTOR = 1.03
"""Ops whose clocks are within this factor need no more time to settle than the sensor does. At the cap, their power
must be within it too."""
_KERNELS_ALIKE_FACTOR = 1.1
"""Below the cap, the power of different kernels must be within this factor."""
_FOR_UNLIKE_OPS = Lengths(settle_s=SETTLE_AFTER_PAUSE_S, count_s=0.25)
"""After settling for so long, a longer measurement costs little more."""
_MOST_FOR_CAP_PERIOD = 1 / 3
"""The share of the time left that may go to measuring the period of power at the cap."""


class TurnTaker(Protocol):
    """Something of the user's that can be measured in turns: an op, or a command."""

    @property
    def bits(self) -> Bits | None:
        """The bit metrics of its inputs, if it has a pattern."""

    @property
    def wait(self) -> Callable[[], None]:
        """Waits for all the work that it has queued."""

    def take_turn(self, turns: Turns, lengths: Lengths, /) -> Turn:
        """Run for one turn. Raise OpRaisedError if the user's code fails."""

    def turn_s(self, turns: Turns, lengths: Lengths, /) -> float:
        """Return about how long a turn takes."""


class Rounds:
    """Measures the user's ops in shuffled rounds, for one run of `bench`. `ops` are by their cells' labels."""

    def __init__(self, session: Session, ops: Mapping[str, TurnTaker], progress: Progress) -> None:
        self._session = session
        self._turns = Turns(session)
        self._progress = progress
        self._cells = cast(Sequence[BenchCell], session.plan.cells)
        failed = {failure.cell for failure in session.writer.manifest.failures}
        self._ops = {index: ops[cell.label()] for index, cell in enumerate(self._cells) if index not in failed}
        """The ops that have not failed, by their cells' indices."""
        # SciPy takes long to load, and would otherwise do so while the device waits after the pilot.
        import_module("scipy.special")
        self._start_time_limit()
        self._is_pilot_done = False
        self._first_round: dict[int, Turn] = {}
        """The probes that were as good as trials, and serve as the first round, by their cells' indices."""

    def run(self) -> None:
        """Choose the turns' lengths, unless the run is resumed, and measure every trial that it still needs."""
        session = self._session
        current_round = -1
        remaining = [planned for planned in trial_order(session.plan) if planned.key not in session.done]
        if not session.done:
            self._choose_lengths()
        for done, planned in enumerate(remaining, start=len(session.done)):
            if planned.round > current_round:
                current_round = planned.round
                self._cut_rounds(current_round)
            if planned.round >= session.plan.rounds:
                break
            if planned.cell not in self._ops:
                continue
            self._progress(done, session.plan.trials, self._cells[planned.cell].label(), None)
            turn = self._first_round.pop(planned.cell, None) or self._take_turn(planned.cell, self._lengths)
            if turn:
                session.add(turn.trial(planned), partial(Outcome, bits=self._ops[planned.cell].bits))
        self._turns.finish()

    def _start_time_limit(self) -> None:
        """Count the run's time limit from now."""
        limit_s = self._cells[0].options.time_limit_s(len(self._cells))
        self._deadline_ns = self._session.clock.now_ns() + round(limit_s * NS)

    @property
    def _lengths(self) -> Lengths:
        """How long each turn settles and is measured, by the plan as it now stands."""
        return Lengths(self._session.plan.settle_s, self._session.plan.count_s)

    @property
    def _left_s(self) -> float:
        """The seconds until the run's time limit. It is negative once that has passed."""
        return (self._deadline_ns - self._session.clock.now_ns()) / NS

    def _choose_lengths(self) -> None:
        """Probe each op, and store in the plan how long a turn must be, and how many rounds then fit in the time."""
        plan = self._session.plan
        lengths = self._suitable_lengths()
        rounds_in_time = max(self._rounds_left(lengths) + bool(self._first_round), LEAST_TRIALS)
        self._session.revise(
            replace(plan, settle_s=lengths.settle_s, count_s=lengths.count_s, rounds=min(rounds_in_time, plan.rounds))
        )

    def _suitable_lengths(self) -> Lengths:
        """Return the lengths of turn that the ops need."""
        if not self._session.target.sensor:
            return self._lengths
        if self._cells[0].isolation:
            # A probe would cost another set-up of each op, so the lengths are those that suit any op.
            return self._lengths.after_pause().at_cap(USUAL_CAP_PERIOD_S)
        return self._probe_below_cap(self._lengths)

    def _probe_below_cap(self, lengths: Lengths) -> Lengths:
        """Give each op a short turn, and return the lengths of turn that they need.

        If one reaches the power cap, the probing starts again with the lengths for that.
        """
        energies = []
        for index, turn in self._probes(lengths):
            estimator = self._session.monitor.estimator()
            if turn.reached_cap(estimator):
                return self._probe_at_cap(lengths, self._cap_period_s(index))
            energies.append(turn.energy(estimator))
        is_one_kernel = len({cell.kernel for cell in self._cells}) == 1
        if _are_alike(energies, math.inf if is_one_kernel else _KERNELS_ALIKE_FACTOR):
            return lengths
        return lengths.at_least(_FOR_UNLIKE_OPS)

    def _probe_at_cap(self, lengths: Lengths, period_s: float) -> Lengths:
        """Return lengths of turn that are whole periods of power at the cap, by probing each op with those.

        Only unlike ops need to settle, since the power controller then starts anew.
        """
        at_cap = lengths.at_cap(period_s)
        for_alike_ops = at_cap._replace(settle_s=lengths.settle_s)
        turns = {}
        energies = []
        for index, turn in self._probes(for_alike_ops):
            turns[index] = turn
            energies.append(turn.energy(self._session.monitor.estimator()))
            if not _are_alike(energies, _ALIKE_FACTOR):
                return at_cap
        self._first_round = turns
        return for_alike_ops

    def _cap_period_s(self, index: int) -> float:
        """Measure the period at which power oscillates while one op holds it at the cap, or return the usual one."""
        period_s = None
        with self._recording_failure(index):
            period_s = self._turns.cap_period_s(cast(ReadyOp, self._ops[index]), _MOST_FOR_CAP_PERIOD * self._left_s)
        return period_s or USUAL_CAP_PERIOD_S

    def _probes(self, lengths: Lengths) -> Iterator[tuple[int, Turn]]:
        """Give each op a turn as a probe, in the order of the first round, and yield it with its cell's index."""
        plan = self._session.plan
        for planned in trial_order(replace(plan, rounds=1)):
            if planned.cell in self._ops:
                self._progress(0, plan.trials, f"probing {self._cells[planned.cell].label()}", None)
                if turn := self._take_turn(planned.cell, lengths):
                    yield planned.cell, turn

    def _cut_rounds(self, coming_round: int) -> None:
        """Lower the plan's number of rounds, as one begins, to what the pilot needs and the time allows.

        Only the pilot and the clock end a run, never how its result looks.
        """
        session = self._session
        plan = session.plan
        rounds = plan.rounds if self._rounds_left(self._lengths) > 0 else coming_round
        if rounds > coming_round >= PILOT_TRIALS and not self._is_pilot_done:
            self._is_pilot_done = True
            session.checker.store()
            pilot = derive(open_run(own_path(session.writer.path)))
            rounds = min(rounds, precision.rounds_needed(pilot.trials))
        rounds_begun = max((trial.round + 1 for trial in session.writer.trials), default=0)
        rounds = max(rounds, LEAST_TRIALS, coming_round, rounds_begun)
        if rounds < plan.rounds:
            session.revise(replace(plan, rounds=rounds))

    def _rounds_left(self, lengths: Lengths) -> int:
        """Return how many more rounds of turns with these lengths fit before the time limit."""
        round_s = sum(op.turn_s(self._turns, lengths) for op in self._ops.values())
        return int(self._left_s / round_s) if round_s else 0

    def _take_turn(self, index: int, lengths: Lengths) -> Turn | None:
        """Run the op with this index for one turn, and return when it ran. Return None if the op raised."""
        with self._recording_failure(index):
            return self._ops[index].take_turn(self._turns, lengths)
        return None

    @contextmanager
    def _recording_failure(self, index: int) -> Iterator[None]:
        """Store what an op raises in the block as its failure. Its turns end, and the other ops go on."""
        try:
            yield
        except OpRaisedError as raised:
            # A kernel's fault shows in whichever op calls next. If the device is lost, this raises and blames none.
            self._ops[index].wait()
            failure = failure_of(self._cells[index].label(), raised.error, index)
            log_failure(failure)
            writer = self._session.writer
            writer.revise(failures=(*writer.manifest.failures, failure))
            del self._ops[index]


def _are_alike(energies: Sequence[Energy], power_factor: float) -> bool:
    """Whether probes ran at about one clock, and at powers within `power_factor` of one another."""
    clocks_agree = _max_over_min(energy.sm_mhz for energy in energies) <= _ALIKE_FACTOR
    return clocks_agree and _max_over_min(energy.power_w for energy in energies) <= power_factor


def _max_over_min(values: Iterable[float | None]) -> float:
    """Return the highest known value divided by the lowest, or 1 if none is known."""
    known = [value for value in values if value]
    return max(known) / min(known) if known else 1.0
