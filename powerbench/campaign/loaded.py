"""The jobs that a run holds on its device."""

from collections.abc import Hashable
from typing import Any

from powerbench.backends.program import Backend
from powerbench.backends.protocol import Job
from powerbench.campaign.footprint import MOST_SPENT_BYTES
from powerbench.campaign.work import Work
from powerbench.core.cell import Cell

_MOST_SPENT = 200


def op_key(cell: Cell) -> Hashable:
    """Equal for cells that differ in their data alone."""
    return cell if cell.traits.family is None else (cell.tag, cell.traits.code, cell.traits.family)


class LoadedJobs:
    """Keeps finished jobs, to take new inputs or to be closed later, since freeing memory waits for the device.

    All of them fit in half of the device's memory, unless one alone is larger.
    """

    def __init__(self, backend: Backend, memory_bytes: int | None) -> None:
        self._backend = backend
        self._room_bytes = (memory_bytes or 4 << 30) // 2
        self._jobs: dict[Job, Cell] = {}
        self._finished: list[Job] = []

    def fits(self, cell: Cell) -> bool:
        """Whether it can be loaded with nothing closed first."""
        if cell.traits.stays_loaded and self._spare(cell):
            return True
        spent = [self._jobs[job].traits.device_bytes for job in self._spent()]
        return self._has_room(cell) and sum(spent) <= MOST_SPENT_BYTES and len(spent) < _MOST_SPENT

    def make_room(self, cell: Cell) -> None:
        """Closes the jobs that take no new inputs, and others until it fits. The device must be idle."""
        for job in self._spent():
            self._close(job)
        while self._finished and not self.fits(cell):
            self._close(self._finished[0])

    def take(self, cell: Cell, work: Work[Any]) -> Job:
        if cell.traits.stays_loaded and (job := self._spare(cell)):
            self._finished.remove(job)
            work.refill(job)
            return job
        loaded: Job = self._backend.load(work)
        self._jobs[loaded] = cell
        return loaded

    def give_back(self, job: Job) -> None:
        self._finished.append(job)

    def close(self) -> None:
        while self._jobs:
            self._jobs.popitem()[0].close()

    def _spare(self, cell: Cell) -> Job | None:
        return next((job for job in self._finished if op_key(self._jobs[job]) == op_key(cell)), None)

    def _spent(self) -> list[Job]:
        return [job for job in self._finished if not self._jobs[job].traits.stays_loaded]

    def _has_room(self, cell: Cell) -> bool:
        return sum(each.traits.device_bytes for each in (cell, *self._jobs.values())) <= self._room_bytes

    def _close(self, job: Job) -> None:
        self._finished.remove(job)
        del self._jobs[job]
        job.close()
