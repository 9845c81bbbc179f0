"""One of the user's ops, and the steps that make it ready to be measured: its first call and its warm-up."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.checking import FirstCall
from powerbench.benchmarking.floors import counted_demand
from powerbench.core.bits import Bits
from powerbench.core.flags import Flag, in_order
from powerbench.usercode import arrays, inputs
from powerbench.usercode.benchmarks import PATTERN, Case, Op, WatchedOp
from powerbench.usercode.deferred import refuse_deferred_work
from powerbench.usercode.jobs import OpJob
from powerbench.usercode.outputs import parts_of
from powerbench.usercode.sites import Site, Sites
from powerbench.usercode.watchdog import require_repeatable, warning_if_slow

LONGEST_CALL_S = 10.0
"""An op whose call takes longer is too slow to repeat, unless `max_s` is over ten times as long as that call."""
_LEAST_ROTATED_BYTES = 128 << 20
"""Rotated inputs take at least this much in all, or twice the cache if that is more."""
_MOST_COPIES = 256


@dataclass(eq=False)
class Variant:
    """One of the user's ops, with its cell and all that is learned of it while it is made ready to be measured."""

    cell: BenchCell
    case: Case
    op: Op
    job: OpJob = field(init=False)
    site: Site = field(init=False)
    sim_cost: tuple[float, float] | None = None
    """The seconds and the added watts that it states for the simulated GPU, if it does."""
    given_addresses: set[object] = field(default_factory=set)
    """The addresses of the arrays that it referred to before its first call."""
    held: list[Any] = field(default_factory=list)
    """The arrays that it refers to after that call."""
    changing_addresses: set[object] = field(default_factory=set)
    """The addresses of those that went on changing as it was warmed up."""
    input_arrays: list[Any] = field(default_factory=list)
    """The arrays that it holds and does not return, or all that it holds if it returns every one."""
    bits: Bits | None = None
    first_call: FirstCall = field(default_factory=FirstCall)
    first_call_cpu_s: float = 0.0
    _changes: inputs.ArrayWatcher = field(init=False)
    _output_bytes: int = 0

    @property
    def is_called(self) -> bool:
        """Whether it has had its first call."""
        return hasattr(self, "site")

    def release(self) -> None:
        """Let go of the op and of all that it holds. Its cell, its case and its site stay."""
        for name in ("op", "job", "_changes"):
            vars(self).pop(name, None)
        self.held, self.input_arrays, self.first_call = [], [], FirstCall()

    def flag(self, *flags: Flag) -> None:
        """Add flags to its cell."""
        self.cell = replace(self.cell, flags=in_order((*self.cell.flags, *flags)))

    def call(self) -> object:
        """Call the op once on an idle device, and return its output once all its work has ended."""
        self.job.wait()
        output = self.op()
        self.site.wait(output)
        return output

    def call_first_time(self, sites: Sites) -> object:
        """Call the op for the first time, and return its output. Note where it runs and which arrays it uses."""
        self.given_addresses = set(map(arrays.address, arrays.arrays_in(arrays.reachable(self.op))))
        with warning_if_slow(self.cell.label(), self._call_limit_s):
            began_s = time.thread_time()
            output = self.op()
            self.first_call_cpu_s = time.thread_time() - began_s
            refuse_deferred_work(output)
            held = arrays.reachable(self.op)
            returned = arrays.reachable(parts_of(output) or output)
            site = sites.of(held + returned)
            site.wait(output)
        self.site = site
        self.sim_cost = getattr(self.op, "sim_cost", None)
        self.job = OpJob([self.op], site)
        self.held = arrays.arrays_in(held)
        self._changes = inputs.ArrayWatcher(self.held)
        held_addresses = set(map(arrays.address, self.held))
        new_arrays = [array for array in arrays.arrays_in(returned) if arrays.address(array) not in held_addresses]
        self._output_bytes = _resident_bytes(new_arrays, site)
        output_addresses = set(map(arrays.address, arrays.arrays_in(returned)))
        not_returned = [array for array in self.held if arrays.address(array) not in output_addresses]
        self.input_arrays = not_returned or self.held
        self.bits = inputs.bits_of(self.input_arrays) if PATTERN in self.case.arguments else None
        self._note_demand(arrays.arrays_in(returned))
        if isinstance(self.op, WatchedOp):
            self.op.tell_first_output(output)
        return output

    def warm_up(self) -> None:
        """Repeat the op until it can be measured: size its batch, rotate or capture it if asked, and set its flags."""
        job, site, options = self.job, self.site, self.cell.options
        require_repeatable(self.cell.label(), lambda: job.submit(1)(), self._call_limit_s)
        self.changing_addresses = self._changes.changed_addresses()
        copies = [self.op]
        input_bytes = _resident_bytes(self.held, site)
        if options.rotate and input_bytes:
            copies, input_bytes = self._copies_to_rotate(input_bytes)
            job = self.job = OpJob(copies, site)
        job.size_batch()
        in_graph = options.graph and site.context is not None
        if in_graph:
            job.capture(self.held)
        job.find_stream()
        waits_for_python = site.is_on_gpu and job.waits_for_host()
        if waits_for_python:
            self.flag(Flag.WAITS_FOR_PYTHON)
        if input_bytes > 0 and input_bytes + self._output_bytes <= site.cache_bytes:
            self.flag(Flag.INPUTS_IN_CACHE)
        self.changing_addresses |= self._changes.changed_addresses()
        eager_timing = "host" if job.stream is None else "events"
        self.cell = replace(
            self.cell, timing="graph" if in_graph else eager_timing, copies=len(copies), paced_by_host=waits_for_python
        )

    def _note_demand(self, returned: Sequence[Any]) -> None:
        """Give its cell the work that its counts stand for, on the arrays that it holds and that a call returned."""
        site = self.site
        inputs, outputs = (_resident(of_op, site) for of_op in (self.input_arrays, returned))
        all_bytes = _resident_bytes([*self.held, *outputs], site)
        demand = counted_demand(self.cell.counts, inputs, outputs, _resident_bytes(outputs, site), all_bytes)
        self.cell = replace(self.cell, demand=demand)

    @property
    def _call_limit_s(self) -> float:
        """The longest that one call may take."""
        return max(LONGEST_CALL_S, (self.cell.options.max_s or 0.0) / 10)

    def _copies_to_rotate(self, input_bytes: int) -> tuple[list[Op], int]:
        """Set the op up so many times that the cache cannot hold all its inputs. Return those ops, and their bytes."""
        site = self.site
        wanted_bytes = max(2 * site.cache_bytes, _LEAST_ROTATED_BYTES)
        count = min(math.ceil(wanted_bytes / input_bytes), _MOST_COPIES)
        copies = [self.op]
        held = list(self.held)
        for _ in range(count - 1):
            op = self.case.set_up().variants[self.cell.variant]
            with warning_if_slow(self.cell.label(), self._call_limit_s):
                site.wait(op())
            copies.append(op)
            held += arrays.arrays_in(arrays.reachable(op))
        return copies, _resident_bytes(held, site)


def _resident(held: Sequence[Any], site: Site) -> list[Any]:
    """Return those of some arrays that are in the memory where the op runs."""
    return [array for array in held if arrays.is_on_host(array) == (site.backend == "cpu")]


def _resident_bytes(held: Sequence[Any], site: Site) -> int:
    """Return the bytes of those arrays that are in the memory where the op runs. Views of one array count once."""
    bytes_by_address: dict[object, int] = {}
    for array in _resident(held, site):
        address = arrays.address(array)
        bytes_by_address[address] = max(arrays.size_bytes(array), bytes_by_address.get(address, 0))
    return sum(bytes_by_address.values())
