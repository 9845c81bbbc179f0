"""Gets all of a run's ops ready to be measured: sets them up, checks and warms them, and notes what fails."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from powerbench.benchmarking.cell import ISOLATION_CAUSES, BenchCell, BenchOptions, Isolation
from powerbench.benchmarking.checking import OutputCheck
from powerbench.benchmarking.crowding import Crowding
from powerbench.benchmarking.fresh_inputs import ChangedInput, FreshInputs, repeats_are_cheaper
from powerbench.benchmarking.missing_work import flag_missing_work
from powerbench.benchmarking.variant import Variant
from powerbench.core.counts import require_counted, with_first
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import listing
from powerbench.core.run import Failure
from powerbench.usercode import arrays
from powerbench.usercode.benchmarks import MOST_CELLS, Benchmark, Case, too_many_cells
from powerbench.usercode.compiler_cache import CompilerWatch
from powerbench.usercode.errors import failure_of, log_failure
from powerbench.usercode.memory import free_unused_memory
from powerbench.usercode.sites import Sites

_LOG = logging.getLogger("powerbench")
_MOST_UNCHECKED = 20


class _CrowdedError(Exception):
    """The cells cannot be set up together."""


class Variants:
    """Makes a run's ops ready to be measured, and keeps those that are ready apart from those that failed.

    `tell` is told what is being set up, and ops whose labels are in `left_out` are skipped. Ops stay set up, unless
    they must be isolated. Each is then released once it is known to work, and `set_up_alone` makes it anew.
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
        self.isolation: Isolation | None = "asked" if options.isolate else None
        self._last_error: BaseException | None = None
        self._logged_labels: set[str] = set()
        self._benchmarks = benchmarks
        self._options = options
        self._tell = tell
        self._left_out = left_out
        self._sites = Sites()
        self._compiler = CompilerWatch()
        self._crowding = Crowding(self._compiler)
        self._used_up_inputs: list[ChangedInput] = []
        """The inputs that changed beside an op that works once. Other benchmarks may share them."""
        self._worked_once: set[str] = set()
        """The labels of the ops that did. Their inputs may no longer be fresh when they are set up again."""

    def prepare(self) -> None:
        """Set up, check and warm every op, into `ready` or `failures`. Raise PowerbenchError if none is left."""
        try:
            names = self._prepare_all()
        except _CrowdedError:
            names = None
        # The exception held the ops until here.
        if names is None:
            assert self.isolation is not None
            _LOG.warning("powerbench: each cell will be set up alone, since %s.", ISOLATION_CAUSES[self.isolation])
            self.ready, self.failures, self._used_up_inputs = [], [], []
            names = self._prepare_all()
        if self.failures and not self.ready:
            *others, last = self.failures
            self._log_failures(others)
            raise PowerbenchError(f"no op can be measured. {last.label} failed: {last.message}") from self._last_error
        self._log_failures(self.failures)
        baseline = self._options.baseline
        if baseline is not None and baseline not in names and not (self.failures or self._left_out):
            raise PowerbenchError(f"the baseline {baseline[:60]!r} is none of these: {listing(filter(None, names))}")
        units = dict.fromkeys(unit for variant in self.ready for unit, _ in variant.cell.counts)
        require_counted(self._options.per, units)
        labels = [variant.cell.label() for variant in self.ready]
        if len(set(labels)) < len(labels):
            raise PowerbenchError(f"several ops are called {max(labels, key=labels.count)}. Give each its own name.")

    def set_up_alone(self, released: Variant) -> Variant:
        """Free what is left of other ops, set a released op up anew, and return it warm. Its errors go through."""
        self._clear()
        variant = Variant(released.cell, released.case, released.case.set_up().variants[released.cell.variant])
        variant.call_first_time(self._sites)
        variant.warm_up()
        return variant

    def wait(self) -> None:
        """Wait for every CUDA context in use. Raise DeviceError if a kernel has broken one."""
        self._sites.wait()

    def close(self) -> None:
        """Release what was opened on the devices that the ops run on."""
        self._sites.close()

    def _prepare_all(self) -> dict[str, None]:
        """Prepare each set of rivals in turn, and return their names. Raise _CrowdedError if that must be redone."""
        baseline = self._options.baseline
        names: dict[str, None] = {}
        first_label_of_kernel: dict[str, str] = {}
        groups = _rival_cases(self._benchmarks, baseline)
        for cases in groups:
            self._log_failures(self.failures)
            self._tell(cases[0].label.strip())
            rivals: list[Variant] = []
            passed: set[Variant] = set()
            # Only the check of outputs needs the rivals of several set-ups at once.
            is_one_by_one = self.isolation and self._options.check is False
            for together in [[case] for case in cases] if is_one_by_one else [cases]:
                variants = self._set_up_together(together)
                rivals += variants
                if (count := len(self.ready) + len(self.failures) + len(rivals)) > MOST_CELLS:
                    raise too_many_cells("the run", count)
                wanted = [variant for variant in variants if variant.cell.label() not in self._left_out]
                passed.update(self._make_ready(wanted))
                self._release_or_keep(variants)
            rivals.sort(key=lambda variant: baseline not in variant.cell.names)
            names |= dict.fromkeys(name for variant in rivals for name in variant.cell.names)
            _assign_baselines(rivals, first_label_of_kernel)
            self.ready += [variant for variant in rivals if variant in passed]
        if not self.isolation and len(groups) > 1:
            self.ready = self._passing(self.ready, self._call_beside_all)
            self._require_room(self.ready)
        if not self.isolation:
            _flag_changed_inputs(self.ready)
        return names

    def _set_up_together(self, cases: Sequence[Case]) -> list[Variant]:
        """Run the set-ups of some cases, and return a variant for each of their ops, with the baseline first."""
        if self.isolation:
            self._clear()
        variants: list[Variant] = []
        for case in cases:
            if case.label in self._left_out:
                continue
            if not self.isolation and not self._crowding.admits(case):
                self._require_room(variants)
            with self._recording_failure(case.label):
                ops, counts = case.set_up()
                self._sites.wait()
                for name, op in ops.items():
                    cell = BenchCell(
                        benchmark=case.benchmark.name,
                        variant=name,
                        values=tuple(case.values.items()),
                        options=self._options,
                        counts=with_first(counts[name], self._options.per),
                        isolation=self.isolation,
                    )
                    variants.append(Variant(cell, case, op))
            self._compiler.note(case.label, own_names=[case.label])
        return sorted(variants, key=lambda variant: self._options.baseline not in variant.cell.names)

    def _release_or_keep(self, variants: Sequence[Variant]) -> None:
        """Release ops that are isolated. Otherwise keep them, or raise _CrowdedError if they cannot be kept."""
        if not self.isolation:
            self._require_room(variants)
            return
        _flag_changed_inputs(variants)
        for variant in variants:
            variant.release()

    def _require_room(self, variants: Sequence[Variant]) -> None:
        """Choose isolation and raise _CrowdedError, if memory or the compiler calls for that now that these are up."""
        compilers = self._compiler.compilers
        compiled = [variant.case for variant in variants if compilers & {variant.cell.label(), variant.case.label}]
        self.isolation = self._crowding.cause_to_isolate(compiled)
        if self.isolation:
            raise _CrowdedError

    def _clear(self) -> None:
        """Free the memory and the compiled graphs of the ops that were released."""
        self._sites.wait()
        # An error's traceback holds the op that raised it.
        self._last_error = None
        self._compiler.reset()
        free_unused_memory()

    def _make_ready(self, rivals: Sequence[Variant]) -> list[Variant]:
        """Call, warm and check ops that are compared with one another. Return those that did not fail.

        Every op has its first call before any repeats, which may change the inputs that they share.
        """
        tolerance = None if self._options.check is True else self._options.check
        check: OutputCheck | None = None
        fresh_inputs = FreshInputs(rivals)
        called = []
        for variant in rivals:
            with self._step_of(variant):
                saved = check.save_possible_outputs(arrays.arrays_in(arrays.reachable(variant.op))) if check else []
                output = variant.call_first_time(self._sites)
                if check is not None:
                    new_arrays = [held for held in variant.held if arrays.address(held) not in variant.given_addresses]
                    variant.first_call = check.inspect_first_call(output, saved, new_arrays)
                elif variant is rivals[0] and len(rivals) > 1 and self._options.check is not False:
                    check = OutputCheck(variant.cell.label(), output, tolerance)
                called.append(variant)
        warm = self._passing(called, Variant.warm_up)
        has_baseline = bool(warm) and warm[0] is rivals[0]
        checked = self._check_outputs(check, warm) if check is not None and has_baseline else warm
        changed = fresh_inputs.changed()
        ready = self._passing(checked, partial(flag_missing_work, changed=changed))
        for variant in ready:
            if variant.cell.label() in self._worked_once:
                variant.flag(Flag.WORKS_ONCE)
        worked_once = {variant.cell.label() for variant in ready if Flag.WORKS_ONCE in variant.cell.flags}
        self._worked_once |= worked_once
        if worked_once and not self.isolation:
            self._used_up_inputs += changed
        return ready

    def _check_outputs(self, check: OutputCheck, warm: Sequence[Variant]) -> list[Variant]:
        """Check the warm variants' outputs against that of the first, and return the variants that did not fail."""

        def check_output(variant: Variant) -> None:
            if self.isolation and variant.cell.label() in self._compiler.compilers:
                # Isolation may have dropped its graph, and the call that compiles it again is no warm one.
                variant.call()
            unchecked = check.check(variant.job.checked_call, variant.first_call)
            variant.cell = replace(variant.cell, checked=True, unchecked=tuple(unchecked[:_MOST_UNCHECKED]))

        baseline, *variants = warm
        if not self._passing([baseline], lambda _: check.call_baseline_again(baseline.job.checked_call)):
            return variants
        return [baseline, *self._passing(variants, check_output)]

    def _call_beside_all(self, variant: Variant) -> None:
        """Call an op now that all are set up, since later ones may have taken its memory or used up its inputs."""
        variant.job.checked_call()
        if repeats_are_cheaper(variant, self._used_up_inputs):
            variant.flag(Flag.WORKS_ONCE)

    def _passing(self, variants: Sequence[Variant], step: Callable[[Variant], None]) -> list[Variant]:
        """Take a step with each variant, and return those for which it worked. The others' failures are recorded."""
        passed = []
        for variant in variants:
            with self._step_of(variant):
                step(variant)
                passed.append(variant)
        return passed

    @contextmanager
    def _step_of(self, variant: Variant) -> Iterator[None]:
        """Record what a block that calls an op raises and compiles. In isolation, the op has the compiler to itself."""
        label, compiler = variant.cell.label(), self._compiler
        own_names = {label, variant.case.label}
        if self.isolation and (compiler.owners - own_names) and (label in compiler.compilers or not variant.is_called):
            compiler.reset()
        with self._recording_failure(label):
            yield
        compiler.note(label, own_names)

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
            self._crowding.note_error(error)
            try:
                self._sites.wait()
            except DeviceError as lost:
                self._log_failures(self.failures)
                raise DeviceError(
                    f"{label} broke the CUDA context, so this process can run no other op. Mend it, or leave it out. "
                    f"{lost}"
                ) from error

    def _log_failures(self, failures: Sequence[Failure]) -> None:
        """Log those of the failures that have not been logged yet."""
        for failure in failures:
            if failure.label not in self._logged_labels:
                self._logged_labels.add(failure.label)
                log_failure(failure)


def _flag_changed_inputs(variants: Sequence[Variant]) -> None:
    """Flag each op that holds an array which changes as ops repeat, even if another op changes it."""
    changing = {address for variant in variants for address in variant.changing_addresses}
    for variant in variants:
        if changing.intersection(map(arrays.address, variant.held)):
            variant.flag(Flag.INPUTS_CHANGE)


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
