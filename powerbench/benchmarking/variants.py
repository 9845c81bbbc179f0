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
_LEAST_ROTATED_BYTES, _MOST_COPIES = 128 << 20, 256
_MOST_UNCHECKED = 20


@dataclass
class Variant:
    """One op, on its way to be measured."""

    cell: BenchCell
    case: Case
    op: Op
    job: OpJob = field(init=False)
    changes: inputs.ArrayWatcher = field(init=False)
    held: list[Any] = field(default_factory=list)
    """The arrays that it refers to."""
    output_bytes: int = 0
    bits: Bits | None = None
    read: list[Any] = field(default_factory=list)
    """Those of them that it does not return."""
    first_call: FirstCall = field(default_factory=FirstCall)


class Variants:
    """A run's ops that are ready, and those that failed. `tell` is told what is being set up."""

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
        self._logged = 0
        self._changed: set[object] = set()
        """The addresses of the arrays that change as an op repeats."""
        self._benchmarks, self._options, self._tell, self._left_out = benchmarks, options, tell, left_out
        self._limit_s = max(LONGEST_CALL_S, (options.max_s or 0.0) / 10)
        self._sites = Sites()

    def prepare(self) -> None:
        """Raises if no op is left to be measured."""
        baseline, names, first_patterns = self._options.baseline, dict[str, None](), dict[str, str]()
        for cases in _rivals(self._benchmarks, baseline):
            self._log_failures()
            self._tell(cases[0].label.strip())
            made = [each for case in cases if case.label not in self._left_out for each in self._set_up(case)]
            if (count := len(self.ready) + len(self.failures) + len(made)) > MOST_CELLS:
                raise too_many_cells("the run", count)
            made.sort(key=lambda each: baseline not in (each.cell.variant, each.cell.benchmark, each.cell.name))
            names |= dict.fromkeys(x for each in made for x in (each.cell.variant, each.cell.benchmark, each.cell.name))
            for each in made:
                label, first = each.cell.label(), made[0].cell.label()
                against = first_patterns.setdefault(each.cell.kernel, label) if label == first else first
                each.cell = replace(each.cell, first=first, against=None if against == label else against)
            made = [each for each in made if each.cell.label() not in self._left_out]
            self.ready += self._made_ready(made)
        if self.failures and not self.ready:
            self._log_failures(but=1)
            last = self.failures[-1]
            raise PowerbenchError(f"no op can be measured. {last.label} failed: {last.message}") from self._last_error
        self._log_failures()
        if baseline is not None and baseline not in names and not (self.failures or self._left_out):
            raise PowerbenchError(f"the baseline {baseline[:60]!r} is none of these: {listing(filter(None, names))}")
        require_counted(self._options.per, dict.fromkeys(unit for each in self.ready for unit, _ in each.cell.counts))
        for each in self.ready:
            # An op's inputs are as wrong if it is another that changes them.
            if self._changed.intersection(map(arrays.address, each.held)):
                each.cell = replace(each.cell, flags=(*each.cell.flags, Flag.INPUTS_CHANGE))
        labels = [each.cell.label() for each in self.ready]
        if len(set(labels)) < len(labels):
            raise PowerbenchError(f"several ops are called {max(labels, key=labels.count)}. Give each its own name.")

    def close(self) -> None:
        self._sites.close()

    def _log_failures(self, but: int = 0) -> None:
        for failure in self.failures[self._logged : len(self.failures) - but]:
            log_failure(failure)
        self._logged = len(self.failures)

    @contextmanager
    def _guarded(self, label: str) -> Iterator[None]:
        """What the block raises is one op's failure, and the others go on."""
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
        with self._guarded(case.label):
            ops, counts = case.set_up()
            cell = partial(BenchCell, case.benchmark.name, values=tuple(case.values.items()), options=self._options)
            return [
                Variant(cell(variant=name, counts=with_first(counts[name], self._options.per)), case, op)
                for name, op in ops.items()
            ]
        return []

    def _made_ready(self, rivals: Sequence[Variant]) -> list[Variant]:
        """Call, warm and check ops that are compared with one another. Return those that did not fail.

        Every op has its first call before any repeats, which may change the inputs that they share.
        """
        tolerance = None if self._options.check is True else self._options.check
        check: OutputCheck | None = None
        called = []
        for variant in rivals:
            with self._guarded(variant.cell.label()):
                held_before = arrays.arrays_in(arrays.reachable(variant.op)) if check else []
                saved = check.save_inputs(held_before) if check else []
                output = self._first_call(variant)
                if check is not None:
                    known = set(map(arrays.address, held_before))
                    new_arrays = [array for array in variant.held if arrays.address(array) not in known]
                    variant.first_call = check.first_call(output, saved, new_arrays)
                elif variant is rivals[0] and len(rivals) > 1 and self._options.check is not False:
                    check = OutputCheck(variant.cell.label(), output, tolerance)
                called.append(variant)
        warm = [variant for variant in called if self._warmed_up(variant)]
        return warm if check is None or not warm or warm[0] is not rivals[0] else self._checked(check, warm)

    def _first_call(self, variant: Variant) -> object:
        with warning_if_slow(variant.cell.label(), self._limit_s):
            output = variant.op()
            _refuse_set_up(output)
            held, returned = arrays.reachable(variant.op), arrays.reachable(parts_of(output) or output)
            site = self._sites.of(held + returned)
            site.wait(output)
        variant.job, variant.held = OpJob([variant.op], site), arrays.arrays_in(held)
        variant.changes, places = inputs.ArrayWatcher(variant.held), set(map(arrays.address, variant.held))
        new = [each for each in arrays.arrays_in(returned) if arrays.address(each) not in places]
        variant.output_bytes = _bytes(new, site)
        outputs = set(map(arrays.address, arrays.arrays_in(returned)))
        variant.read = [each for each in variant.held if arrays.address(each) not in outputs] or variant.held
        variant.bits = inputs.bits_of(variant.read) if PATTERN in variant.case.arguments else None
        return output

    def _checked(self, check: OutputCheck, warm: Sequence[Variant]) -> list[Variant]:
        """Check warm variants against the first, and return those that are left."""
        baseline, *variants = warm
        passed = []
        with self._guarded(baseline.cell.label()):
            check.call_baseline_again(baseline.job.checked_call)
            passed.append(baseline)
        if not passed:
            return variants
        for variant in variants:
            with self._guarded(variant.cell.label()):
                unchecked = check.check(variant.job.checked_call, variant.first_call)
                variant.cell = replace(variant.cell, checked=True, unchecked=tuple(unchecked[:_MOST_UNCHECKED]))
                passed.append(variant)
        return passed

    def _warmed_up(self, variant: Variant) -> bool:
        with self._guarded(variant.cell.label()):
            self._warm_up(variant)
            return True
        return False

    def _warm_up(self, variant: Variant) -> None:
        job, site = variant.job, variant.job.site
        require_repeatable(variant.cell.label(), lambda: job.submit(1)(), self._limit_s)
        self._changed |= variant.changes.changed_addresses()
        copies, size = [variant.op], _bytes(variant.held, site)
        if self._options.rotate and size:
            copies, size = self._copies(variant, size)
            job = variant.job = OpJob(copies, site)
        job.size_batch()
        if in_graph := self._options.graph and site.context is not None:
            job.capture(variant.held)
        job.find_stream()
        flags = {
            Flag.WAITS_FOR_PYTHON: site.is_on_gpu and job.waits_for_host(),
            Flag.INPUTS_IN_CACHE: size > 0 and size + variant.output_bytes <= site.cache_bytes,
        }
        self._changed |= variant.changes.changed_addresses()
        timing = "graph" if in_graph else "host" if job.stream is None else "events"
        variant.cell = replace(
            variant.cell,
            timing=timing,
            copies=len(copies),
            paced_by_host=flags[Flag.WAITS_FOR_PYTHON],
            flags=tuple(filter(flags.get, flags)),
        )

    def _copies(self, variant: Variant, size: int) -> tuple[list[Op], int]:
        """The op, set up so often that the cache cannot hold its inputs, and the bytes of them all."""
        site, copies, held = variant.job.site, [variant.op], list(variant.held)
        for _ in range(min(math.ceil(max(2 * site.cache_bytes, _LEAST_ROTATED_BYTES) / size), _MOST_COPIES) - 1):
            op = variant.case.set_up().variants[variant.cell.variant]
            with warning_if_slow(variant.cell.label(), self._limit_s):
                site.wait(op())
            copies.append(op)
            held += arrays.arrays_in(arrays.reachable(op))
        return copies, _bytes(held, site)


def _rivals(benchmarks: Sequence[Benchmark], baseline: str | None) -> list[list[Case]]:
    """The cases whose ops are compared. Only a baseline that is a benchmark joins those of several."""
    cases = [case for benchmark in benchmarks for case in benchmark.cases()]
    if len(cases) > MOST_CELLS:
        raise too_many_cells("the run", len(cases))
    shared = {frozenset(case.values.items()) for case in cases if case.benchmark.name == baseline}
    groups: dict[object, list[Case]] = {}
    for at, case in enumerate(cases):
        groups.setdefault(values if (values := frozenset(case.values.items())) in shared else at, []).append(case)
    return list(groups.values())


def _refuse_set_up(output: object) -> None:
    """Each of these comes back before the work is done."""
    if isinstance(output, FunctionType | partial):
        raise PowerbenchError("it returns a function. If it sets that op up, put @powerbench.benchmark above it.")
    if inspect.iscoroutine(output) or inspect.isgenerator(output):
        output.close()
        raise PowerbenchError(f"it returns a {type(output).__name__}, whose work has not run. Give a plain function.")


def _bytes(held: Sequence[Any], site: Site) -> int:
    """Of the arrays that are where the op runs. Views of one array count once."""
    sizes: dict[object, int] = {}
    for each in held:
        if arrays.is_on_host(each) == (site.backend == "cpu"):
            sizes[arrays.address(each)] = max(arrays.size_bytes(each), sizes.get(arrays.address(each), 0))
    return sum(sizes.values())
