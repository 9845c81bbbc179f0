"""Checks what `profile` was asked for, before PyTorch is loaded or the step is called."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from powerbench.core.counts import require_counted, with_first
from powerbench.core.errors import PowerbenchError
from powerbench.core.extras import pip_install
from powerbench.core.formats import listing, printable
from powerbench.store.files import check_unused
from powerbench.usercode.benchmarks import Benchmark, Case, Op, checked_counts
from powerbench.usercode.devices import named_device
from powerbench.usercode.files import load_benchmarks

Tell = Callable[[str], None]
_MOST_CALLS = 1_000_000


class ProfileRequest:
    """The checked options of one profile, which can then be made of a step or of a file of benchmarks."""

    def __init__(
        self, device: str | None, out: Path | None, calls: int | None, per: str | None, tell: Tell = lambda _: None
    ) -> None:
        if find_spec("torch") is None:
            raise PowerbenchError(f"profile takes PyTorch's operators apart, and needs PyTorch: {pip_install()} torch")
        if calls is not None and (type(calls) is not int or not 0 < calls <= _MOST_CALLS):
            raise PowerbenchError(f"calls is a whole number from 1 to {_MOST_CALLS:,}")
        if out is not None:
            check_unused(out)
        self._calls = calls
        self._out = out
        self._per = per
        self._tell = tell
        self._named_device = None if device is None else named_device(device)

    def of_step(self, step: object, model: object = None, counts: object = None, name: str = "profile") -> Path:
        """Profile a step, or a benchmark that sets one up, and return the run's folder."""
        from powerbench.profiler.versions import require_supported_version

        require_supported_version()
        from powerbench.profiler.profiling import store_profile

        if isinstance(step, Benchmark):
            name, step, benchmark_counts = self._set_up_step(step.cases(), variant="")
            counts = benchmark_counts | checked_counts(counts)
        work = checked_counts(counts)
        require_counted(self._per, work)
        return store_profile(
            name=name,
            function=_checked_step(step),
            counts=with_first(work, self._per),
            model=model,
            calls=self._calls,
            named_device=self._named_device,
            out=self._out,
            tell=self._tell,
        )

    def of_file(self, path: Path, keywords: Sequence[str]) -> Path:
        """Profile one step from a file of benchmarks, and return the run's folder.

        The first keyword picks a benchmark. Each further one is an axis's value, as `n=2048`, or a variant.
        """
        benchmarks = load_benchmarks(path, keywords[:1])
        exact_matches = [benchmark for benchmark in benchmarks if benchmark.name in keywords[:1]]
        cases = [case for benchmark in exact_matches or benchmarks for case in benchmark.cases()]
        axis_values = [keyword for keyword in keywords[1:] if "=" in keyword]
        variant = " ".join(keyword for keyword in keywords[1:] if "=" not in keyword)
        chosen = [case for case in cases if _has_values(case, axis_values)]
        if not chosen:
            raise PowerbenchError(f"no step has {printable(listing(axis_values))}. There are: {_list_labels(cases)}.")
        name, step, counts = self._set_up_step(chosen, variant)
        return self.of_step(step, counts=counts, name=name)

    def _set_up_step(self, cases: Sequence[Case], variant: str) -> tuple[str, Op, dict[str, float]]:
        """Set up a benchmark's only case, and return its variant's name, op and counts. Refuse an ambiguous choice."""
        if len(cases) > 1:
            raise PowerbenchError(
                f"a profile is of one step, and these are {len(cases)}: {_list_labels(cases)}. "
                "Choose one, as in `powerbench profile FILE -k NAME -k AXIS=VALUE`."
            )
        self._tell(f"Setting up {cases[0].label}")
        variants, counts = cases[0].set_up()
        if variant not in variants and (variant or len(variants) > 1):
            names = listing(filter(None, variants)) or "none"
            raise PowerbenchError(f"choose one variant of {cases[0].label}, with a second -k. It has: {names}.")
        chosen = variant or next(iter(variants))
        return f"{cases[0].label} {variant}".strip(), variants[chosen], counts[chosen]


def _has_values(case: Case, axis_values: Sequence[str]) -> bool:
    """Whether a benchmark's case has all of these values of its axes, each written as `n=2048`."""
    return set(axis_values) <= {f"{axis}={value}" for axis, value in case.values.items()}


def _list_labels(cases: Sequence[Case]) -> str:
    """Write the labels of the first few cases, for an error message."""
    return listing((case.label for case in cases), between="; ")


def _checked_step(step: object) -> Op:
    """Return the step, or raise PowerbenchError if it is not something that can be called with no arguments."""
    cure = "Give a function of no arguments, as in `lambda: model(x)`."
    if not callable(step):
        raise PowerbenchError(f"the step is a {type(step).__name__}, which cannot be called. {cure}")
    try:
        with suppress(ValueError):
            inspect.signature(getattr(step, "forward", step), follow_wrapped=False).bind()
    except TypeError:
        raise PowerbenchError(f"the step needs arguments. {cure}") from None
    return step
