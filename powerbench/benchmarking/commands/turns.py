"""Has shell commands take turns in a session, by the rounds that the user's ops follow too."""

import math
from dataclasses import replace
from typing import cast

import msgspec

from powerbench.benchmarking.commands.cell import CommandCell
from powerbench.benchmarking.commands.named_files import named_files, unchanged
from powerbench.benchmarking.commands.shell import CommandFailedError, FinishedRun, reads_marks, run_once
from powerbench.benchmarking.rigs import OpRaisedError
from powerbench.benchmarking.rounds import Rounds
from powerbench.campaign.lengths import Lengths
from powerbench.campaign.session import Progress, Session
from powerbench.campaign.turns import Turn, Turns
from powerbench.core.clock import NS, Span
from powerbench.core.flags import in_order
from powerbench.sim.gpu import SimGpu

_SIM_ADDED_W = 150.0
"""A command adds this much to the simulated GPU's power for as long as it runs."""


class CommandOp:
    """One cell's command, which can take turns. On a simulated GPU, each run is played there once it is over."""

    bits = None

    def __init__(self, session: Session, index: int, sim: SimGpu | None) -> None:
        self._session = session
        self._index = index
        self._sim = sim
        self._last_run_s = 0.0

    @property
    def _cell(self) -> CommandCell:
        """The command's cell, as the plan now has it."""
        return cast(CommandCell, self._session.plan.cells[self._index])

    def take_turn(self, _turns: Turns, lengths: Lengths) -> Turn:
        """Pause, and run the command. One that is too short for the sensor is repeated, unless its marks are read."""
        self._session.checker.store_due()
        self._session.clock.sleep(lengths.settle_s)
        runs = [self.run()]
        # The first run alone fixes their number, or a turn would tend to end with a long one.
        if not reads_marks(self._cell):
            runs += [self.run() for _ in range(math.ceil(lengths.count_s / runs[0].whole.seconds) - 1)]
        return Turn(first=runs[0].whole, measured=[run.measured for run in runs], ops=len(runs))

    def turn_s(self, _turns: Turns, lengths: Lengths) -> float:
        """Return about how long a turn takes."""
        return lengths.settle_s + max(self._last_run_s, lengths.count_s)

    def wait(self) -> None:
        """Do nothing, since a command that has ended has no work queued."""

    def run(self) -> FinishedRun:
        """Run the command once, and return when it ran on the session's clock. Raise OpRaisedError if it fails."""
        cell = self._cell
        files = named_files(cell) if cell.files is None else cell.files
        try:
            run = run_once(cell)
            counts = _counts_of(cell, run)
        except CommandFailedError as error:
            raise OpRaisedError(error) from error
        self._store_cell(
            msgspec.structs.replace(
                cell,
                counts=counts,
                files=unchanged(files) if cell.files is None else files,
                flags=in_order((*cell.flags, *run.flags)),
                marks_note=cell.marks_note or run.marks_note,
            )
        )
        self._last_run_s = run.whole.seconds
        return run if self._sim is None else _played(run, self._sim)

    def _store_cell(self, cell: CommandCell) -> None:
        """Store what a run has taught about the cell, if that is anything new."""
        plan = self._session.plan
        if cell != plan.cells[self._index]:
            cells = (*plan.cells[: self._index], cell, *plan.cells[self._index + 1 :])
            self._session.revise(msgspec.structs.replace(plan, cells=cells))


class CommandRounds(Rounds):
    """Warms commands up, and measures them in shuffled rounds."""

    def __init__(self, session: Session, sim: SimGpu | None, progress: Progress) -> None:
        cells = cast(tuple[CommandCell, ...], session.plan.cells)
        self._commands = [CommandOp(session, index, sim) for index in range(len(cells))]
        self._options = cells[0].command_options
        super().__init__(session, dict(zip((cell.label() for cell in cells), self._commands, strict=True)), progress)

    def run(self) -> None:
        """Give each command its warm-up runs, which the time limit leaves out, and then measure."""
        for index in list(self._ops):
            with self._recording_failure(index):
                for _ in range(self._options.warmup):
                    doing = f"warming up {self._cells[index].label()}"
                    self._progress(len(self._session.done), self._session.plan.trials, doing, None)
                    self._commands[index].run()
        self._start_time_limit()
        super().run()

    def _suitable_lengths(self) -> Lengths:
        """Return the plan's lengths. A probe could not change how long a command takes."""
        return self._lengths

    def _choose_lengths(self) -> None:
        if self._options.runs is None:
            super()._choose_lengths()

    def _cut_rounds(self, coming_round: int) -> None:
        if self._options.runs is None:
            super()._cut_rounds(coming_round)


def _counts_of(cell: CommandCell, run: FinishedRun) -> tuple[tuple[str, float], ...]:
    """Return the work of one run. Raise CommandFailedError if an earlier run counted another amount."""
    unit = cell.options.per
    if unit is None or run.count is None:
        return ()
    earlier = dict(cell.counts).get(unit, run.count)
    if not math.isclose(run.count, earlier):
        raise CommandFailedError(
            f"it counted {earlier:.10g} {unit} in one run and {run.count:.10g} in another, and --per needs the same "
            "work in each."
        )
    return ((unit, earlier),)


def _played(run: FinishedRun, gpu: SimGpu) -> FinishedRun:
    """Keep a simulated GPU busy for as long as a run took on the host, and return the run on that GPU's clock."""
    start_s, end_s = gpu.work(run.whole.seconds, _SIM_ADDED_W)
    gpu.clock.sleep(end_s - gpu.now_s())

    def on_gpu(span: Span) -> Span:
        """Return a span of the run on the GPU's clock, on which work at the power cap takes longer."""
        slowed = (end_s - start_s) / run.whole.seconds
        edges_s = (start_s + slowed * (t_ns - run.whole.start_ns) / NS for t_ns in (span.start_ns, span.end_ns))
        return Span(*map(gpu.to_ns, edges_s))

    return replace(run, whole=on_gpu(run.whole), measured=on_gpu(run.measured))
