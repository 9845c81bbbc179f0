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


class Request:
    """The options of one profile."""

    def __init__(
        self, device: str | None, out: Path | None, calls: int | None, per: str | None, tell: Tell = lambda _: None
    ) -> None:
        if find_spec("torch") is None:
            raise PowerbenchError(f"profile takes PyTorch's operators apart, and needs PyTorch: {pip_install()} torch")
        if calls is not None and (type(calls) is not int or not 0 < calls <= _MOST_CALLS):
            raise PowerbenchError(f"calls is a whole number from 1 to {_MOST_CALLS:,}")
        if out is not None:
            check_unused(out)
        self._calls, self._out, self._per, self._tell = calls, out, per, tell
        self._named = None if device is None else named_device(device)

    def of_step(self, step: object, model: object = None, counts: object = None, name: str = "profile") -> Path:
        """Profiles a step, or a benchmark that sets one up. Returns the run's folder."""
        from powerbench.profiler.profiling import store_profile

        if isinstance(step, Benchmark):
            name, step, own_counts = self._chosen(step.cases(), "")
            counts = own_counts | checked_counts(counts)
        work = checked_counts(counts)
        require_counted(self._per, work)
        return store_profile(
            name, _checked(step), with_first(work, self._per), model, self._calls, self._named, self._out, self._tell
        )

    def of_file(self, path: Path, keywords: Sequence[str]) -> Path:
        """The first keyword picks a benchmark. Each further one is an axis's value, as `n=2048`, or a variant."""
        benchmarks = load_benchmarks(path, keywords[:1])
        exact = [each for each in benchmarks if each.name in keywords[:1]]
        cases = [case for each in exact or benchmarks for case in each.cases()]
        values = [each for each in keywords[1:] if "=" in each]
        chosen = [case for case in cases if set(values) <= {f"{axis}={x}" for axis, x in case.values.items()}]
        if not chosen:
            raise PowerbenchError(f"no step has {printable(listing(values))}. There are: {_labels(cases)}.")
        name, step, counts = self._chosen(chosen, " ".join(each for each in keywords[1:] if "=" not in each))
        return self.of_step(step, None, counts, name)

    def _chosen(self, cases: Sequence[Case], variant: str) -> tuple[str, Op, dict[str, float]]:
        if len(cases) > 1:
            raise PowerbenchError(
                f"a profile is of one step, and these are {len(cases)}: {_labels(cases)}. "
                "Choose one, as in `powerbench profile FILE -k NAME -k AXIS=VALUE`."
            )
        self._tell(f"Setting up {cases[0].label}")
        variants, counts = cases[0].set_up()
        if variant not in variants and (variant or len(variants) > 1):
            names = listing(filter(None, variants)) or "none"
            raise PowerbenchError(f"choose one variant of {cases[0].label}, with a second -k. It has: {names}.")
        chosen = variant or next(iter(variants))
        return f"{cases[0].label} {variant}".strip(), variants[chosen], counts[chosen]


def _labels(cases: Sequence[Case]) -> str:
    return listing((each.label for each in cases), between="; ")


def _checked(step: object) -> Op:
    cure = "Give a function of no arguments, as in `lambda: model(x)`."
    if not callable(step):
        raise PowerbenchError(f"the step is a {type(step).__name__}, which cannot be called. {cure}")
    try:
        with suppress(ValueError):
            inspect.signature(getattr(step, "forward", step), follow_wrapped=False).bind()
    except TypeError:
        raise PowerbenchError(f"the step needs arguments. {cure}") from None
    return step
