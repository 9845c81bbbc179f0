"""Notices when cells that are set up together would not measure what each would alone."""

from collections.abc import Sequence

from powerbench.benchmarking.cell import Isolation
from powerbench.usercode import host_memory, memory
from powerbench.usercode.benchmarks import PATTERN, Case
from powerbench.usercode.compiler_cache import CompilerWatch

_MOST_OF_HOST = 1 / 4
"""The share of the host's free memory that set-ups may hold while another is made. A host that runs out kills the
process, so this leaves room for a set-up that is three times as large as all before it."""


class Crowding:
    """Watches memory and the compiler as a run's ops are set up together."""

    def __init__(self, compiler: CompilerWatch) -> None:
        self._compiler = compiler
        self._most_used_bytes = host_memory.used_host_bytes() + _MOST_OF_HOST * host_memory.free_host_bytes()
        self._cases: list[Case] = []
        self._is_short_of_memory = False

    def admits(self, case: Case) -> bool:
        """Note that a case is to be set up, and return whether the host has room for it beside the earlier ones."""
        self._is_short_of_memory |= bool(self._cases) and host_memory.used_host_bytes() > self._most_used_bytes
        self._cases.append(case)
        return not self._is_short_of_memory

    def note_error(self, error: BaseException) -> None:
        """Note what a set-up or an op raised. If it ran out of memory beside other set-ups, it may fit alone."""
        self._is_short_of_memory |= len(self._cases) > 1 and memory.is_out_of_memory(error)

    def cause_to_isolate(self, compiled_cases: Sequence[Case]) -> Isolation | None:
        """Return why the cells must be isolated, or None if they need not be, by all that has been set up so far."""
        if self._is_short_of_memory:
            return "memory"
        # A graph of dynamic shapes serves later cells with no sign of it, and was tuned for the first shape.
        return "compiler" if self._compiler.is_contended or any(map(_is_in_sweep, compiled_cases)) else None


def _is_in_sweep(case: Case) -> bool:
    """Whether a case's benchmark has others that differ in more than the pattern of their inputs."""
    return any(len(values) > 1 for axis, values in case.benchmark.axes.items() if axis != PATTERN)
