"""Idle as a workload."""

from collections.abc import Sequence

from powerbench.campaign.workload import Workload
from powerbench.workloads.idle.cell import LABELS, IdleCell, IdleState


class IdleWorkload(Workload[IdleCell]):
    """Measures the idle states that a plan's `idle` key lists. It loads nothing on the device."""

    entry_type = IdleState

    def cells(self, entries: Sequence[IdleState], *_: object) -> list[IdleCell]:
        return [IdleCell(experiment=state) for state in LABELS if state in entries]

    def work(self, cell: IdleCell, seed: int) -> None:
        return None
