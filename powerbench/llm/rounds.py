"""Runs the trials of `llm` in a session: the idle server, a first round that may add cells, and shuffled rounds.

Every decision is made from the stored trials alone, so a resumed run goes on as it would have.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import cast

from msgspec.structs import replace

from powerbench.campaign.lengths import Lengths
from powerbench.campaign.monitor import Monitor
from powerbench.campaign.order import PlannedTrial, trial_order
from powerbench.campaign.rig import SensedDevice
from powerbench.campaign.session import Progress, Session
from powerbench.core.run import Failure, Outcome, Trial
from powerbench.llm.background import run_to_end
from powerbench.llm.caveats import log_costs
from powerbench.llm.cell import LlmCell
from powerbench.llm.client import Client, get
from powerbench.llm.load import Load
from powerbench.llm.prices import mixes
from powerbench.llm.prompts import Prompt, PromptFile, made_prompts
from powerbench.llm.time_left import time_left
from powerbench.llm.work import MOST_FAILED_SHARE, has_failed, requests_of
from powerbench.results.cells import by_cell
from powerbench.results.derive import derive
from powerbench.stats.stopping import PILOT_TRIALS, trials_needed
from powerbench.store.reader import open_run

_HIGHEST_CLIMB = 512
_LEAST_GAIN = 1.1
"""The climb ends at the first level whose throughput is not this many times that of the level before."""
_NEAR_BEST = 0.8
"""Mixes run at the lowest level with this share of the best throughput, since higher ones mostly queue."""
_MOST_ROUNDS = 1000


class LoadRounds:
    """Measures the trials that a session's run does not have yet."""

    def __init__(
        self, session: Session, other_devices: Sequence[SensedDevice], prompts: PromptFile | None, progress: Progress
    ) -> None:
        self._session = session
        self._prompts = prompts
        self._progress = progress
        self._options = self._cells[0].options
        self._trials = {trial.step: trial for trial in session.writer.trials}
        self._needed_rounds: int | None = None
        self._other_monitors = [
            Monitor(device, session.writer.manifest.models[index], session.writer, keep_s=0.0, index=index)
            for index, device in enumerate(other_devices, start=1)
        ]

    @property
    def _cells(self) -> Sequence[LlmCell]:
        """The cells of the plan as it stands."""
        return cast(Sequence[LlmCell], self._session.plan.cells)

    def run(self) -> None:
        """Measure to the end, and record the levels that failed."""
        session = self._session
        samplers = session.keep_open(ExitStack())
        for monitor in self._other_monitors:
            monitor.start(samplers)
        self._measure_due(rounds=1)
        while added := self._next_level() or self._price_mixes():
            session.revise(replace(session.plan, cells=(*self._cells, *added)))
            self._measure_due(rounds=1)
        self._measure_due(session.plan.rounds)
        while self._wants_another_round():
            session.revise(replace(session.plan, rounds=session.plan.rounds + 1))
            self._measure_due(session.plan.rounds)
        session.writer.revise(failures=tuple(self._failures()))

    def _measure_due(self, rounds: int) -> None:
        """Measure and store the missing trials of the first so many rounds."""
        for planned in trial_order(self._session.plan):
            if planned.round < rounds and planned.key not in self._trials:
                self._measure(planned)

    def _measure(self, planned: PlannedTrial) -> None:
        """Measure and store one trial. Raise PowerbenchError if the server has gone, so that the run can be resumed."""
        session = self._session
        cell = self._cells[planned.cell]
        left = time_left(session.plan, self._options, self._trials, self._needed_rounds or PILOT_TRIALS)
        self._progress(len(self._trials), session.plan.trials, cell.label(), left)
        lengths = Lengths(*session.plan.lengths_s(cell))

        async def run_load() -> Trial:
            client = Client(self._options, cell.server, session.clock)
            trial = await Load(client, cell, self._prompts_of(cell, planned), planned).run(lengths)
            if any(request.failure for request in requests_of([trial])):
                await get(f"{self._options.url}/models")
            return trial

        trial = run_to_end(run_load())
        for monitor in self._other_monitors:
            monitor.catch_up(trial.end_ns)
        session.add(trial, lambda: Outcome(own=trial.own))
        session.checker.store()
        self._trials[trial.step] = trial

    def _prompts_of(self, cell: LlmCell, planned: PlannedTrial) -> Iterator[Prompt]:
        """Return the endless prompts of one trial."""
        if self._prompts is not None:
            return self._prompts.shuffled(planned.seed)
        return made_prompts(cell.input_tokens or 0, cell.output_tokens or 0, cell.server)

    def _first_throughputs(self) -> dict[LlmCell, float]:
        """Return each level's output tokens a second in the first round, which are 0 if it failed there."""
        firsts = {cell: self._trials[0, index, 0] for index, cell in enumerate(self._cells) if cell.role == "level"}
        return {cell: 0.0 if has_failed([trial]) else trial.ops / trial.busy_ns * 1e9 for cell, trial in firsts.items()}

    def _next_level(self) -> list[LlmCell]:
        """Return the level with twice the highest concurrency so far, or none if the run climbs no further."""
        highest = self._cells[-1]
        if not self._options.climbs or highest.role != "level" or (highest.concurrency or 0) >= _HIGHEST_CLIMB:
            return []
        *_, before, last = 0.0, *self._first_throughputs().values()
        return [replace(highest, concurrency=2 * (highest.concurrency or 0))] if last > _LEAST_GAIN * before else []

    def _price_mixes(self) -> list[LlmCell]:
        """Return the mixes that a price list needs, or none if none was asked for or the plan has them."""
        throughputs = {cell: value for cell, value in self._first_throughputs().items() if cell.concurrency and value}
        if not self._options.prices or not throughputs or self._cells[-1].role == "mix":
            return []
        best = max(throughputs.values())
        return mixes(next(cell for cell, value in throughputs.items() if value >= _NEAR_BEST * best))

    def _wants_another_round(self) -> bool:
        """Whether the stopping rule asks for another round, and that fits in the time limit."""
        rounds = self._session.plan.rounds
        spent_s = sum(trial.own["took_s"] or 0.0 for trial in self._trials.values())
        if self._options.rounds or rounds >= _MOST_ROUNDS or spent_s * (rounds + 1) / rounds > self._options.max_s:
            return False
        if len(list(self._failures())) == len(self._cells) - 1:
            return False
        if rounds < PILOT_TRIALS:
            return True
        if self._needed_rounds is None:
            results = by_cell(derive(open_run(self._session.writer.path)).trials).values()
            self._needed_rounds = max(trials_needed(log_costs(trials), self._options.precision) for trials in results)
        return rounds < self._needed_rounds

    def _failures(self) -> Iterator[Failure]:
        """Yield a failure for each cell that gets no figure. It names no cell's index, so that its trials are kept."""
        for index, cell in enumerate(self._cells):
            trials = [trial for trial in self._trials.values() if trial.cell == index]
            if cell.role != "idle" and has_failed(trials):
                reason = f"Over {MOST_FAILED_SHARE:.0%} of its requests failed, or a trial yielded no token."
                yield Failure(cell.label(), message=reason, reason=reason)
