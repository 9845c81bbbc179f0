"""What one trial of a workload runs, and how its output is checked."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from powerbench.backends.program import Program
from powerbench.backends.protocol import AnyJob, Job
from powerbench.core.run import Outcome


class Work(Program[AnyJob]):
    """One trial's op and inputs, and the check of its output."""

    def refill(self, job: Any) -> None:
        """Put these inputs in a finished job of the same family. Cells whose job `stays_loaded` need it."""
        raise NotImplementedError

    def reader(self, job: Job) -> Callable[[], NDArray[Any]]:
        """Return a function that gives the job's output. It is asked for as soon as a trial's last op is queued."""
        return job.output

    @abstractmethod
    def check(self, output: NDArray[Any]) -> Outcome:
        """Raise WrongResultError unless `output` is right. This runs in another thread, beside the next trial."""
