"""A resolved plan: what a run measures, with nothing left to defaults."""

from msgspec import Struct

from powerbench.core.cell import Cell, Stage


class Plan(Struct, frozen=True, kw_only=True):
    name: str
    seed: int
    rounds: int
    settle_s: float
    count_s: float
    cells: tuple[Cell, ...]
    phases: bool = False
    """Whether every op is timed on the host too, as Pi's always is."""
    recompile: bool = False
    """Whether each trial of Pi builds its kernel anew."""
    first_round: int = 0
    """For a shard: its rounds have the inputs and the order of the whole plan's, from this one on."""
    rest_s: tuple[float, float] | None = None
    """For cells at rest, where loads are short: seconds to settle, and the least to count in all their trials."""

    def steps(self) -> list[tuple[int, int, int]]:
        """Every trial as (round, cell index, repeat), in no particular order."""
        return [
            (number, index, repeat)
            for index, cell in enumerate(self.cells)
            for number in range(cell.traits.rounds or self.rounds)
            for repeat in range(cell.traits.repeats)
        ]

    @property
    def trials(self) -> int:
        return sum(map(self.trials_of, self.cells))

    def trials_of(self, cell: Cell) -> int:
        return (cell.traits.rounds or self.rounds) * cell.traits.repeats

    def lengths_s(self, cell: Cell) -> tuple[float, float]:
        """Seconds to settle and to count."""
        settle_s, count_s = self.settle_s, self.count_s
        if self.rest_s is not None and cell.traits.stage is not Stage.LOAD:
            settle_s, count_s = self.rest_s[0], max(count_s, self.rest_s[1] / self.trials_of(cell))
        return settle_s, cell.traits.count_s or count_s
