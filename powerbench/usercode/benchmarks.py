"""`@powerbench.benchmark`: a function that sets an op up, and the axes that it is called with."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import update_wrapper
from itertools import islice, product
from numbers import Integral, Real
from typing import Any, NamedTuple, overload

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable, shortened

Op = Callable[[], object]
Value = bool | int | float | str
"""An axis's value, as a run stores it."""
PATTERN = "pattern"
"""The axis whose values are inputs to one kernel. An experiment's name stands for its whole sweep."""
MOST_CELLS = 1000
_LONGEST_NAME = 200


class Ops(NamedTuple):
    """What a benchmark's set-up gave."""

    variants: dict[str, Op]
    """By name, the baseline first. A lone op has the name ""."""
    counts: dict[str, dict[str, float]]
    """For each variant: the work of one op, by unit."""


class Benchmark:
    """A set-up function and its axes. Calling it calls the function."""

    def __init__(self, function: Callable[..., object], axes: Mapping[str, object], name: str | None = None) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = checked_name(getattr(function, "__name__", "op") if name is None else name)
        self.axes = {axis: _values(self.name, axis, given) for axis, given in axes.items()}
        try:
            inspect.signature(function).bind(**self.axes)
        except TypeError as error:
            raise PowerbenchError(f"the axes of {self.name} are not its arguments: {error}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def cases(self) -> list["Case"]:
        """Every combination of its axes' values. Patterns change fastest."""
        others = {axis: values for axis, values in self.axes.items() if axis != PATTERN}
        if (count := math.prod(map(len, self.axes.values()))) > MOST_CELLS:
            raise too_many_cells(self.name, count)
        points = [dict(zip(others, values, strict=True)) for values in product(*others.values())]
        if PATTERN in self.axes:
            from powerbench.usercode.sweeps import swept

            points = [x | {PATTERN: each} for x in points for each in swept(self.axes[PATTERN], x.get("dtype"))]
        if len(points) > MOST_CELLS:
            raise too_many_cells(self.name, len(points))
        return [Case(self, point) for point in points]


@dataclass(frozen=True)
class Case:
    """A benchmark at one value of each of its axes."""

    benchmark: Benchmark
    arguments: dict[str, object]

    @property
    def values(self) -> dict[str, Value]:
        return {axis: stored_value(value) for axis, value in self.arguments.items()}

    @property
    def label(self) -> str:
        return labelled(self.benchmark.name, self.values.items())

    def set_up(self) -> Ops:
        """Calls the user's function, and lets what it raises through."""
        given, counts = _split_counts(self.benchmark.function(**self.arguments))
        if not callable(given) and not isinstance(given, Mapping):
            what = "nothing" if given is None else f"a {type(given).__name__}"
            raise PowerbenchError(
                f"it returned {what}, and no op. End it with a function of no arguments, as in "
                "`return lambda: a @ b`, or with a dict of them."
            )
        return checked_ops(given, counts)


@overload
def benchmark(function: Callable[..., object], /) -> Benchmark: ...
@overload
def benchmark(**axes: object) -> Callable[[Callable[..., object]], Benchmark]: ...
def benchmark(function: Callable[..., object] | None = None, /, **axes: object) -> Any:
    """Mark a function that sets up an op and returns it, for `bench`. The set-up is not measured.

    The function returns a callable of no arguments, or a dict of them whose first is the baseline. To have joules for
    each unit of work, it returns a pair: `op, {"flops": 2 * n**3}`. A variant may be such a pair too.

    Args:
        function: The function, when the decorator is used without axes.
        **axes: A list of values for each of the function's arguments. It is called with every combination.

    Returns:
        A benchmark, which `bench` takes and `powerbench bench FILE` finds. Calling it calls the function.

    Example:
        >>> @powerbench.benchmark(n=[64, 128])
        ... def matmul(n):
        ...     a = numpy.ones((n, n))
        ...     return (lambda: a @ a), {"flops": 2 * n**3}
        >>> list(powerbench.bench(matmul, device="sim", max_s=2).cells.count_flops)
        [524288.0, 4194304.0]
    """
    if function is None:
        return lambda function: benchmark(function, **axes)
    if not callable(function):
        raise PowerbenchError("benchmark takes its axes by name, as in @powerbench.benchmark(n=[1024, 2048])")
    return Benchmark(function, axes)


def checked_ops(given: object, counts: object) -> Ops:
    """Validate an op or a dict of variants, with their counts.

    `counts` go for every variant, or are a dict of each variant's own. A variant may also be a pair with its counts.
    """
    named = given if isinstance(given, Mapping) else {"": given}
    pairs = {name: _split_counts(variant) for name, variant in named.items()}
    ops = {name: op for name, (op, _) in pairs.items()}
    variants = checked_variants(ops if isinstance(given, Mapping) else ops[""])
    if isinstance(counts, Mapping) and counts and all(isinstance(own, Mapping) for own in counts.values()):
        if counts.keys() != named.keys():
            raise PowerbenchError(
                f"there are counts for {printable(listing(map(str, counts)))}, and the variants are "
                f"{listing(filter(None, variants)) or 'none'}. Give each variant its counts."
            )
        shared = counts
    else:
        shared = dict.fromkeys(named, counts)
    by_variant = [checked_counts(shared[name]) | checked_counts(own) for name, (_, own) in pairs.items()]
    if any(own.keys() != by_variant[0].keys() for own in by_variant):
        units = listing(
            f"{name} counts {listing(own) or 'nothing'}" for name, own in zip(variants, by_variant, strict=True)
        )
        raise PowerbenchError(f"variants are compared for the same work, so all must count the same units: {units}")
    return Ops(variants, dict(zip(variants, by_variant, strict=True)))


def _split_counts(given: object) -> tuple[object, object]:
    """Take a pair of an op and its counts apart. Anything else has no counts."""
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping):
        return given[0], given[1]
    return given, None


def checked_variants(given: object) -> dict[str, Op]:
    """An op or a dict of them, by name."""
    variants = {checked_name(name): op for name, op in given.items()} if isinstance(given, Mapping) else {"": given}
    if isinstance(given, Mapping) and len(variants) < len(given):
        raise PowerbenchError("two variants' names print alike. Give each its own name.")
    if not variants:
        raise PowerbenchError("the dict of variants is empty")
    if len(variants) > MOST_CELLS:
        raise too_many_cells("the dict of variants", len(variants))
    for name, op in variants.items():
        if not callable(op):
            raise PowerbenchError(
                f"{name or 'the op'} is a {type(op).__name__}, which cannot be called. Give a function of no "
                "arguments, as in `lambda: a @ b`, and not its result."
            )
    return dict[str, Any](variants)


def checked_counts(given: object) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise PowerbenchError('counts are a dict, such as {"flops": 2e9}')
    for unit, amount in (given or {}).items():
        if not isinstance(unit, str) or not unit.isidentifier() or len(unit) > 40:
            raise PowerbenchError(f"a unit of work is one word, such as flops, not {_quoted(unit)}")
        if not isinstance(amount, Real) or not 0 < amount < 1e300:  # type: ignore[operator]
            raise PowerbenchError(f"the count of {unit} must be one number above 0, not {_quoted(amount)}")
    return {unit: float(amount) for unit, amount in (given or {}).items()}


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise PowerbenchError(f"a name is a text of 1 to {_LONGEST_NAME} characters, not {_quoted(name)}")
    return printable(name)


def stored_value(value: object) -> Value:
    """A number as it is, and anything else as a text that is the same in every process."""
    if isinstance(value, bool):
        return value
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and math.isfinite(value):
        return float(value)
    if not isinstance(value, str):
        value = re.sub(r" at 0x\w+|^torch\.", "", str(getattr(value, "__name__", value)))
    return shortened(printable(value), 3 * _LONGEST_NAME)


def labelled(name: str, values: Iterable[tuple[str, Value]]) -> str:
    """A name and its axes, as in `matmul n=2048 [sparsity=0.5]`."""
    return " ".join([name, *(f"[{value}]" if axis == PATTERN else f"{axis}={value}" for axis, value in values)])


def too_many_cells(what: str, count: int) -> PowerbenchError:
    return PowerbenchError(
        f"{what} has {count:,} cells (things to measure), and the limit is {MOST_CELLS:,}. Give it fewer values."
    )


def _values(name: str, axis: str, given: object) -> Sequence[object]:
    """An axis's values. A text, or anything that is no collection, is one value."""
    if isinstance(given, set | frozenset):
        raise PowerbenchError(f"the axis {axis} of {name} is a set, which has no order. Give a list.")
    if isinstance(given, str | bytes | Mapping | type) or not isinstance(given, Iterable):
        return [given]
    if isinstance(given, Sequence) and len(given) > MOST_CELLS:
        # It is refused only if it is chosen to run.
        return given
    values = list(islice(given, MOST_CELLS + 1))
    if len(values) > MOST_CELLS:
        raise too_many_cells(f"the axis {axis} of {name}", len(given) if isinstance(given, Sized) else len(values))
    if not values:
        raise PowerbenchError(f"the axis {axis} of {name} has no values")
    shown = list(map(stored_value, values))
    if twice := dict.fromkeys(str(each) for at, each in enumerate(shown) if each in shown[:at]):
        raise PowerbenchError(f"several values of the axis {axis} of {name} are called {listing(twice, 3)}")
    return values


def _quoted(value: object) -> str:
    return printable(shortened(repr(value)))
