"""A cell of the idle workload: one state in which no kernel runs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from powerbench.core.cell import Axes, Cell, Stage, Traits
from powerbench.core.setting import Setting

IdleState = Literal["no-context", "context", "hot"]
LABELS: dict[IdleState, str] = {
    "no-context": "idle, no context",
    "context": "idle, context held",
    "hot": "idle, just after load",
}


class IdleCell(Cell, frozen=True, tag="idle"):
    """The device at rest, in one of the three idle states."""

    experiment: IdleState

    @cached_property
    def traits(self) -> Traits:
        if self.experiment == "hot":
            return Traits(stage=Stage.HOT)
        return Traits(stage=Stage.COLD, rounds=1, holds_context=self.experiment == "context")

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload="idle", experiment=self.experiment)

    def label(self, numbered: bool = False) -> str:
        return LABELS[self.experiment]
