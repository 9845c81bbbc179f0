"""A resolved plan: what a run measures, with nothing left to defaults."""

from typing import Literal

from msgspec import Struct

from powerbench.records.work import Dtype, Unit

IdleState = Literal["no-context", "context", "hot"]
IDLE_STATES: tuple[IdleState, ...] = ("no-context", "context", "hot")


class _Cell(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="workload"):
    """One thing to measure."""


class IdleCell(_Cell, frozen=True, tag="idle"):
    experiment: IdleState


class PiCell(_Cell, frozen=True, tag="pi"):
    samples: int
    groups: int
    group_size: int


class GemmCell(_Cell, frozen=True, tag="gemm"):
    experiment: str
    parameter: float | None
    dtype: Dtype
    unit: Unit
    size: int
    sms: int | None = None


Cell = IdleCell | PiCell | GemmCell


class Plan(Struct, frozen=True, kw_only=True):
    name: str
    seed: int
    rounds: int
    settle_s: float
    count_s: float
    cells: tuple[Cell, ...]

    def steps(self) -> list[tuple[int, int]]:
        """Every trial as (round, cell index), in no particular order. A cold idle state is seen only once."""
        return [
            (number, index)
            for index, cell in enumerate(self.cells)
            for number in range(1 if isinstance(cell, IdleCell) and cell.experiment != "hot" else self.rounds)
        ]

    def least_s(self) -> float:
        """How long the trials take if each settles at once."""
        return len(self.steps()) * (self.settle_s + self.count_s)
