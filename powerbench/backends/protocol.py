"""Defines the job that every backend runs. All of its methods raise DeviceError when the device fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from powerbench.core.clock import Span


class Closable(Protocol):
    """Anything that holds resources until it is closed."""

    def close(self) -> None:
        """Release what it holds."""


class Job(Closable, Protocol):
    """One op, loaded on the device, that can run any number of times."""

    compile_s: float
    """The time that loading it spent on compiling, which is next to nothing if the backend had the code already."""

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue `ops` repeats, and return a function that waits for them and tells when they ran."""

    def output(self) -> NDArray[Any]:
        """Return the op's latest output, as an array on the host."""

    def transfer(self) -> None:
        """Copy the inputs to the device and the output back once more, and do nothing else."""


AnyJob = TypeVar("AnyJob", bound=Job, covariant=True)
AnyClosable = TypeVar("AnyClosable", bound=Closable)


def sm_counts(multiprocessors: int) -> Sequence[int]:
    """Return the sizes of part to ask for: steps of 8, or of 2 on a small chip. A driver may round up."""
    step = 8 if multiprocessors > 40 else 2
    return range(step, multiprocessors, step)


@contextmanager
def closed_on_failure(held: AnyClosable) -> Iterator[AnyClosable]:
    """Close `held` if the block raises, and otherwise leave it open."""
    try:
        yield held
    except BaseException:
        held.close()
        raise
