"""The jobs that a run holds on its device."""

from collections.abc import Hashable
from typing import Any

from powerbench.backends.program import Backend
from powerbench.backends.protocol import Job
from powerbench.campaign.work import Work
from powerbench.core.cell import Cell

_MOST_SPENT_JOBS = 200
_MOST_SPENT_BYTES = 1 << 30
"""Spent jobs are left open until there are that many, or they hold this much, since closing one pauses the device."""
_ASSUMED_MEMORY_BYTES = 4 << 30
"""A device that does not tell its memory is taken to have this much."""


def op_key(cell: Cell) -> Hashable:
    """Return a key that is equal for cells that run the same op, and differ only in their data."""
    return cell if cell.traits.family is None else (cell.tag, cell.traits.code, cell.traits.family)


class LoadedJobs:
    """Keeps finished jobs, to take new inputs or to be closed later, since freeing memory waits for the device.

    A finished job that can take no new inputs is spent. All jobs fit in half of the device's memory, unless one alone
    is larger.
    """

    def __init__(self, backend: Backend, memory_bytes: int | None) -> None:
        self._backend = backend
        self._room_bytes = (memory_bytes or _ASSUMED_MEMORY_BYTES) // 2
        self._cell_of: dict[Job, Cell] = {}
        """This has every job that is open, finished or not."""
        self._finished: list[Job] = []

    def fits(self, cell: Cell) -> bool:
        """Return whether a cell's job can be put on the device without closing another first."""
        if self._reusable_job(cell):
            return True
        spent_bytes = [self._cell_of[job].traits.device_bytes for job in self._spent_jobs()]
        return self._has_room(cell) and sum(spent_bytes) <= _MOST_SPENT_BYTES and len(spent_bytes) < _MOST_SPENT_JOBS

    def make_room(self, cell: Cell) -> None:
        """Close the finished jobs that take no new inputs, and others until a cell fits. The device must be idle."""
        for job in self._spent_jobs():
            self._close_finished(job)
        while self._finished and not self.fits(cell):
            self._close_finished(self._finished[0])

    def take(self, cell: Cell, work: Work[Any]) -> Job:
        """Return a job that holds a trial's work: a finished one of the same op, refilled, or a newly loaded one."""
        if reused := self._reusable_job(cell):
            self._finished.remove(reused)
            work.refill(reused)
            return reused
        loaded: Job = self._backend.load(work)
        self._cell_of[loaded] = cell
        return loaded

    def give_back(self, job: Job) -> None:
        """Mark a job as finished, so that it may be refilled or closed."""
        self._finished.append(job)

    def close(self) -> None:
        """Close every job, finished or not, which frees its memory on the device."""
        while self._cell_of:
            job, _ = self._cell_of.popitem()
            job.close()

    def _reusable_job(self, cell: Cell) -> Job | None:
        """Return a finished job of the same op that can take a cell's inputs, or None if there is none."""
        if not cell.traits.stays_loaded:
            return None
        return next((job for job in self._finished if op_key(self._cell_of[job]) == op_key(cell)), None)

    def _spent_jobs(self) -> list[Job]:
        """Return the finished jobs that can take no new inputs, and only wait to be closed."""
        return [job for job in self._finished if not self._cell_of[job].traits.stays_loaded]

    def _has_room(self, cell: Cell) -> bool:
        """Return whether a new job for a cell fits in the memory budget, beside all the open jobs."""
        used_bytes = sum(loaded.traits.device_bytes for loaded in self._cell_of.values())
        return used_bytes + cell.traits.device_bytes <= self._room_bytes

    def _close_finished(self, job: Job) -> None:
        """Close one finished job, and forget it."""
        self._finished.remove(job)
        del self._cell_of[job]
        job.close()
