"""Gets the user's ops ready to be measured: sets them up, compiles, checks and warms them, and notes what fails."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

from msgspec.structs import replace

from powerbench.benchmarking.cell import BenchCell, BenchOptions
from powerbench.benchmarking.checking import FirstCall, OutputCheck
from powerbench.core.bits import Bits
from powerbench.core.counts import require_counted, with_first
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import listing
from powerbench.core.run import Failure
from powerbench.usercode import arrays, inputs
from powerbench.usercode.benchmarks import MOST_CELLS, PATTERN, Benchmark, Case, Op, too_many_cells
from powerbench.usercode.errors import failure_of, log_failure
from powerbench.usercode.jobs import OpJob
from powerbench.usercode.outputs import parts_of
from powerbench.usercode.sites import Site, Sites
from powerbench.usercode.watchdog import require_repeatable, warning_if_slow

LONGEST_CALL_S = 10.0
"""An op whose call takes longer is too slow to repeat, unless `max_s` is over ten times as long as that call."""
_LEAST_ROTATED_BYTES = 128 << 20
"""Rotated inputs take at least this much in all, or twice the cache if that is more."""
_MOST_COPIES = 256
_MOST_UNCHECKED = 20


@dataclass
class Variant:
    """One of the user's ops, with its cell and all that is learned of it while it is made ready to be measured."""

    cell: BenchCell
    case: Case
    op: Op
    job: OpJob = field(init=False)
    changes: inputs.ArrayWatcher = field(init=False)
    held: list[Any] = field(default_factory=list)
    """The arrays that it refers to."""
    output_bytes: int = 0
    bits: Bits | None = None
    input_arrays: list[Any] = field(default_factory=list)
    """The arrays that it holds and does not return, or all that it holds if it returns every one."""
    first_call: FirstCall = field(default_factory=FirstCall)

    @property
    def names(self) -> tuple[str, str, str]:
        """The names by which the user can make it the baseline: its variant's, its benchmark's, and the two joined."""
        return self.cell.variant, self.cell.benchmark, self.cell.name


class Variants:
    """Makes a run's ops ready to be measured, and keeps those that are ready apart from those that failed.

    `tell` is told what is being set up, and ops whose labels are in `left_out` are skipped.
    """

    def __init__(
        self,
        benchmarks: Sequence[Benchmark],
        options: BenchOptions,
        tell: Callable[[str], None],
        left_out: Collection[str] = (),
    ) -> None:
        self.ready: list[Variant] = []
        self.failures: list[Failure] = []
        self._last_error: BaseException | None = None
        self._failures_logged = 0
        self._changed_addresses: set[object] = set()
        """The addresses of the arrays that change as an op repeats."""
        self._benchmarks = benchmarks
        self._options = options
        self._tell = tell
        self._left_out = left_out
        self._call_limit_s = max(LONGEST_CALL_S, (options.max_s or 0.0) / 10)
        self._sites = Sites()

    def prepare(self) -> None:
        """Set up, check and warm every op, into `ready` or `failures`. Raise PowerbenchError if none is left."""
        baseline = self._options.baseline
        names: dict[str, None] = {}
        first_label_of_kernel: dict[str, str] = {}
        for cases in _rival_cases(self._benchmarks, baseline):
            self._log_failures()
            self._tell(cases[0].label.strip())
            rivals = [variant for case in cases if case.label not in self._left_out for variant in self._set_up(case)]
            count = len(self.ready) + len(self.failures) + len(rivals)
            if count > MOST_CELLS:
                raise too_many_cells("the run", count)
            rivals.sort(key=lambda variant: baseline not in variant.names)
            names |= dict.fromkeys(name for variant in rivals for name in variant.names)
            _assign_baselines(rivals, first_label_of_kernel)
            rivals = [variant for variant in rivals if variant.cell.label() not in self._left_out]
            self.ready += self._make_ready(rivals)
        if self.failures and not self.ready:
            self._log_failures(skip_last=1)
            last = self.failures[-1]
            raise PowerbenchError(f"no op can be measured. {last.label} failed: {last.message}") from self._last_error
        self._log_failures()
        if baseline is not None and baseline not in names and not (self.failures or self._left_out):
            raise PowerbenchError(f"the baseline {baseline[:60]!r} is none of these: {listing(filter(None, names))}")
        units = dict.fromkeys(unit for variant in self.ready for unit, _ in variant.cell.counts)
        require_counted(self._options.per, units)
        self._flag_changed_inputs()
        labels = [variant.cell.label() for variant in self.ready]
        if len(set(labels)) < len(labels):
            raise PowerbenchError(f"several ops are called {max(labels, key=labels.count)}. Give each its own name.")

    def _flag_changed_inputs(self) -> None:
        """Flag each ready op that holds an array which changes as ops repeat, even if another op changes it."""
        for variant in self.ready:
            if self._changed_addresses.intersection(map(arrays.address, variant.held)):
                variant.cell = replace(variant.cell, flags=(*variant.cell.flags, Flag.INPUTS_CHANGE))

    def close(self) -> None:
        """Release what was opened on the devices that the ops run on."""
        self._sites.close()

    def _log_failures(self, skip_last: int = 0) -> None:
        """Log the failures that have not been logged yet, apart from the last `skip_last`."""
        for failure in self.failures[self._failures_logged : len(self.failures) - skip_last]:
            log_failure(failure)
        self._failures_logged = len(self.failures)

    @contextmanager
    def _recording_failure(self, label: str) -> Iterator[None]:
        """Record what the block raises as the failure of the op `label`, so that the other ops can go on.

        Raise DeviceError if it broke the CUDA context.
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            self.failures.append(failure_of(label, error))
            self._last_error = error
            try:
                self._sites.wait()
            except DeviceError as lost:
                self._log_failures()
                raise DeviceError(
                    f"{label} broke the CUDA context, so this process can run no other op. Mend it, or leave it out. "
                    f"{lost}"
                ) from error

    def _set_up(self, case: Case) -> list[Variant]:
        """Run a benchmark's set-up for one case, and return a variant for each of its ops, or none if that fails."""
        with self._recording_failure(case.label):
            ops, counts = case.set_up()
            variants = []
            for name, op in ops.items():
                cell = BenchCell(
                    benchmark=case.benchmark.name,
                    variant=name,
                    values=tuple(case.values.items()),
                    options=self._options,
                    counts=with_first(counts[name], self._options.per),
                )
                variants.append(Variant(cell, case, op))
            return variants
        return []

    def _make_ready(self, rivals: Sequence[Variant]) -> list[Variant]:
        """Call, warm and check ops that are compared with one another. Return those that did not fail.

        Every op has its first call before any repeats, which may change the inputs that they share.
        """
        tolerance = None if self._options.check is True else self._options.check
        check: OutputCheck | None = None
        called = []
        for variant in rivals:
            with self._recording_failure(variant.cell.label()):
                held_before = arrays.arrays_in(arrays.reachable(variant.op)) if check else []
                saved = check.save_possible_outputs(held_before) if check else []
                output = self._call_first_time(variant)
                if check is not None:
                    known = set(map(arrays.address, held_before))
                    new_arrays = [array for array in variant.held if arrays.address(array) not in known]
                    variant.first_call = check.inspect_first_call(output, saved, new_arrays)
                elif variant is rivals[0] and len(rivals) > 1 and self._options.check is not False:
                    check = OutputCheck(variant.cell.label(), output, tolerance)
                called.append(variant)
        warm = [variant for variant in called if self._try_warm_up(variant)]
        has_baseline = bool(warm) and warm[0] is rivals[0]
        return self._check_outputs(check, warm) if check is not None and has_baseline else warm

    def _call_first_time(self, variant: Variant) -> object:
        """Call an op for the first time, and return its output. Note where it runs and which arrays it uses."""
        with warning_if_slow(variant.cell.label(), self._call_limit_s):
            output = variant.op()
            _refuse_deferred_work(output)
            held = arrays.reachable(variant.op)
            returned = arrays.reachable(parts_of(output) or output)
            site = self._sites.of(held + returned)
            site.wait(output)
        variant.job = OpJob([variant.op], site)
        variant.held = arrays.arrays_in(held)
        variant.changes = inputs.ArrayWatcher(variant.held)
        held_addresses = set(map(arrays.address, variant.held))
        new_arrays = [array for array in arrays.arrays_in(returned) if arrays.address(array) not in held_addresses]
        variant.output_bytes = _resident_bytes(new_arrays, site)
        output_addresses = set(map(arrays.address, arrays.arrays_in(returned)))
        not_returned = [array for array in variant.held if arrays.address(array) not in output_addresses]
        variant.input_arrays = not_returned or variant.held
        variant.bits = inputs.bits_of(variant.input_arrays) if PATTERN in variant.case.arguments else None
        return output

    def _check_outputs(self, check: OutputCheck, warm: Sequence[Variant]) -> list[Variant]:
        """Check the warm variants' outputs against that of the first, and return the variants that did not fail."""
        baseline, *variants = warm
        passed = []
        with self._recording_failure(baseline.cell.label()):
            check.call_baseline_again(baseline.job.checked_call)
            passed.append(baseline)
        if not passed:
            return variants
        for variant in variants:
            with self._recording_failure(variant.cell.label()):
                unchecked = check.check(variant.job.checked_call, variant.first_call)
                variant.cell = replace(variant.cell, checked=True, unchecked=tuple(unchecked[:_MOST_UNCHECKED]))
                passed.append(variant)
        return passed

    def _try_warm_up(self, variant: Variant) -> bool:
        """Warm an op up, and return whether that worked. If it did not, its failure is recorded."""
        with self._recording_failure(variant.cell.label()):
            self._warm_up(variant)
            return True
        return False

    def _warm_up(self, variant: Variant) -> None:
        """Repeat an op until it can be measured: size its batch, rotate or capture it if asked, and set its flags."""
        job = variant.job
        site = job.site
        require_repeatable(variant.cell.label(), lambda: job.submit(1)(), self._call_limit_s)
        self._changed_addresses |= variant.changes.changed_addresses()
        copies = [variant.op]
        input_bytes = _resident_bytes(variant.held, site)
        if self._options.rotate and input_bytes:
            copies, input_bytes = self._copies_to_rotate(variant, input_bytes)
            job = variant.job = OpJob(copies, site)
        job.size_batch()
        in_graph = self._options.graph and site.context is not None
        if in_graph:
            job.capture(variant.held)
        job.find_stream()
        waits_for_python = site.is_on_gpu and job.waits_for_host()
        flags = [Flag.WAITS_FOR_PYTHON] if waits_for_python else []
        if input_bytes > 0 and input_bytes + variant.output_bytes <= site.cache_bytes:
            flags.append(Flag.INPUTS_IN_CACHE)
        self._changed_addresses |= variant.changes.changed_addresses()
        eager_timing = "host" if job.stream is None else "events"
        variant.cell = replace(
            variant.cell,
            timing="graph" if in_graph else eager_timing,
            copies=len(copies),
            paced_by_host=waits_for_python,
            flags=tuple(flags),
        )

    def _copies_to_rotate(self, variant: Variant, input_bytes: int) -> tuple[list[Op], int]:
        """Set an op up so many times that the cache cannot hold all its inputs. Return those ops, and their bytes."""
        site = variant.job.site
        wanted_bytes = max(2 * site.cache_bytes, _LEAST_ROTATED_BYTES)
        count = min(math.ceil(wanted_bytes / input_bytes), _MOST_COPIES)
        copies = [variant.op]
        held = list(variant.held)
        for _ in range(count - 1):
            op = variant.case.set_up().variants[variant.cell.variant]
            with warning_if_slow(variant.cell.label(), self._call_limit_s):
                site.wait(op())
            copies.append(op)
            held += arrays.arrays_in(arrays.reachable(op))
        return copies, _resident_bytes(held, site)


def _rival_cases(benchmarks: Sequence[Benchmark], baseline: str | None) -> list[list[Case]]:
    """Group the benchmarks' cases into the sets whose ops are compared with one another.

    Each case stands alone, unless the baseline is a benchmark: its cases then join those with the same values.
    """
    cases = [case for benchmark in benchmarks for case in benchmark.cases()]
    if len(cases) > MOST_CELLS:
        raise too_many_cells("the run", len(cases))
    baseline_values = {frozenset(case.values.items()) for case in cases if case.benchmark.name == baseline}
    groups: dict[object, list[Case]] = {}
    for index, case in enumerate(cases):
        values = frozenset(case.values.items())
        groups.setdefault(values if values in baseline_values else index, []).append(case)
    return list(groups.values())


def _assign_baselines(rivals: Sequence[Variant], first_label_of_kernel: dict[str, str]) -> None:
    """Set each rival against the first of them, and that one against the same op on the first pattern that it ran.

    `first_label_of_kernel` remembers those first patterns from one set of rivals to the next.
    """
    for variant in rivals:
        label = variant.cell.label()
        first = rivals[0].cell.label()
        against = first_label_of_kernel.setdefault(variant.cell.kernel, label) if label == first else first
        variant.cell = replace(variant.cell, first=first, against=None if against == label else against)


def _refuse_deferred_work(output: object) -> None:
    """Raise PowerbenchError if an op returned a function, a coroutine or a generator, whose work has not run yet."""
    if isinstance(output, FunctionType | partial):
        raise PowerbenchError("it returns a function. If it sets that op up, put @powerbench.benchmark above it.")
    if inspect.iscoroutine(output) or inspect.isgenerator(output):
        output.close()
        raise PowerbenchError(f"it returns a {type(output).__name__}, whose work has not run. Give a plain function.")


def _resident_bytes(held: Sequence[Any], site: Site) -> int:
    """Return the bytes of those arrays that are in the memory where the op runs. Views of one array count once."""
    bytes_by_address: dict[object, int] = {}
    for array in held:
        if arrays.is_on_host(array) == (site.backend == "cpu"):
            address = arrays.address(array)
            bytes_by_address[address] = max(arrays.size_bytes(array), bytes_by_address.get(address, 0))
    return sum(bytes_by_address.values())
