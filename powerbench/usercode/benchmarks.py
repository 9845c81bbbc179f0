"""`@powerbench.benchmark`: a function that sets an op up, and the axes that it is called with."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial, update_wrapper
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
_LONGEST_UNIT = 40


class Ops(NamedTuple):
    """The validated ops that a benchmark's set-up function returned, with the work that each does."""

    variants: dict[str, Op]
    """The ops by name, with the baseline first. A lone op has the name ""."""
    counts: dict[str, dict[str, float]]
    """For each variant: the work of one op, by unit."""


class WatchedOp(partial[object]):
    """A function with its arguments, whose caller wants to know what its very first call returns."""

    listener: Callable[[Any], None] | None = None

    def tell_first_output(self, output: object) -> None:
        """Give the listener an output, and then let go of it, so that what it keeps is not taken for the op's own."""
        listener, self.listener = self.listener, None
        if listener is not None:
            listener(output)


class Benchmark:
    """A set-up function and its axes. Calling it calls the function."""

    def __init__(self, function: Callable[..., object], axes: Mapping[str, object], name: str | None = None) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = checked_name(getattr(function, "__name__", "op") if name is None else name)
        self.axes = {axis: _axis_values(self.name, axis, values) for axis, values in axes.items()}
        try:
            inspect.signature(function).bind(**self.axes)
        except TypeError as error:
            raise PowerbenchError(f"the axes of {self.name} are not its arguments: {error}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def cases(self) -> list["Case"]:
        """Return a case for every combination of the axes' values. Patterns change fastest."""
        count = math.prod(map(len, self.axes.values()))
        if count > MOST_CELLS:
            raise too_many_cells(self.name, count)
        others = {axis: values for axis, values in self.axes.items() if axis != PATTERN}
        points = [dict(zip(others, values, strict=True)) for values in product(*others.values())]
        if PATTERN in self.axes:
            from powerbench.usercode.sweeps import expand_sweeps

            points = [
                point | {PATTERN: pattern}
                for point in points
                for pattern in expand_sweeps(self.axes[PATTERN], point.get("dtype"))
            ]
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
        """The case's value of each axis, in the form that a run stores."""
        return {axis: stored_value(value) for axis, value in self.arguments.items()}

    @property
    def label(self) -> str:
        """The benchmark's name with the case's values, as in `matmul n=2048`."""
        return labelled(self.benchmark.name, self.values.items())

    def set_up(self) -> Ops:
        """Call the user's set-up function with the case's arguments, and return its ops. Its errors go through."""
        ops, counts = _split_counts(self.benchmark.function(**self.arguments))
        if not callable(ops) and not isinstance(ops, Mapping):
            returned = "nothing" if ops is None else f"a {type(ops).__name__}"
            raise PowerbenchError(
                f"it returned {returned}, and no op. End it with a function of no arguments, as in "
                "`return lambda: a @ b`, or with a dict of them."
            )
        return checked_ops(ops, counts)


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


def checked_ops(ops: object, counts: object) -> Ops:
    """Validate a user's op or dict of variants, and return them with their counts of work.

    `counts` go for every variant, or are a dict of each variant's own. A variant may also be a pair with its counts.
    """
    named = ops if isinstance(ops, Mapping) else {"": ops}
    bare_ops = {}
    paired_counts = {}
    for name, variant in named.items():
        bare_ops[name], paired_counts[name] = _split_counts(variant)
    variants = _checked_variants(bare_ops if isinstance(ops, Mapping) else bare_ops[""])

    if isinstance(counts, Mapping) and counts and all(isinstance(value, Mapping) for value in counts.values()):
        if counts.keys() != named.keys():
            raise PowerbenchError(
                f"there are counts for {printable(listing(map(str, counts)))}, and the variants are "
                f"{listing(filter(None, variants)) or 'none'}. Give each variant its counts."
            )
        separate_counts = counts
    else:
        separate_counts = dict.fromkeys(named, counts)

    merged = [checked_counts(separate_counts[name]) | checked_counts(paired_counts[name]) for name in bare_ops]
    counts_by_variant = dict(zip(variants, merged, strict=True))
    _require_same_units(counts_by_variant)
    return Ops(variants, counts_by_variant)


def _require_same_units(counts_by_variant: Mapping[str, Mapping[str, float]]) -> None:
    """Raise PowerbenchError unless all variants count their work in the same units."""
    if len({frozenset(counts) for counts in counts_by_variant.values()}) > 1:
        units = listing(f"{name} counts {listing(counts) or 'nothing'}" for name, counts in counts_by_variant.items())
        raise PowerbenchError(f"variants are compared for the same work, so all must count the same units: {units}")


def _split_counts(value: object) -> tuple[object, object]:
    """Return the op and the counts of an `(op, counts)` pair. Anything else is returned as it is, with None."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping):
        return value[0], value[1]
    return value, None


def _checked_variants(ops: object) -> dict[str, Op]:
    """Validate a user's op or dict of ops, and return them by name. A lone op gets the empty name."""
    if isinstance(ops, Mapping):
        variants = {checked_name(name): op for name, op in ops.items()}
        if len(variants) < len(ops):
            raise PowerbenchError("two variants' names print alike. Give each its own name.")
    else:
        variants = {"": ops}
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
    return variants


def checked_counts(counts: object) -> dict[str, float]:
    """Validate a user's counts of work, such as `{"flops": 2e9}`, and return them as floats. None gives no counts."""
    if counts is None:
        return {}
    if not isinstance(counts, Mapping):
        raise PowerbenchError('counts are a dict, such as {"flops": 2e9}')
    for unit, amount in counts.items():
        if not isinstance(unit, str) or not unit.isidentifier() or len(unit) > _LONGEST_UNIT:
            raise PowerbenchError(f"a unit of work is one word, such as flops, not {_quoted(unit)}")
        if not isinstance(amount, Real) or not 0 < amount < 1e300:  # type: ignore[operator]
            raise PowerbenchError(f"the count of {unit} must be one number above 0, not {_quoted(amount)}")
    return {unit: float(amount) for unit, amount in counts.items()}


def checked_name(name: object) -> str:
    """Return a user's name for an op, safe to print. Raise PowerbenchError unless it is a text of a sensible length."""
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise PowerbenchError(f"a name is a text of 1 to {_LONGEST_NAME} characters, not {_quoted(name)}")
    return printable(name)


def stored_value(value: object) -> Value:
    """Return an axis's value as a run stores it: a number as it is, and all else as a text that no process changes."""
    if isinstance(value, bool):
        return value
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and math.isfinite(value):
        return float(value)
    if not isinstance(value, str):
        text = str(getattr(value, "__name__", value))
        value = re.sub(r" at 0x\w+|^torch\.", "", text)
    return shortened(printable(value), 3 * _LONGEST_NAME)


def labelled(name: str, values: Iterable[tuple[str, Value]]) -> str:
    """Return a benchmark's name followed by its axes' values, as in `matmul n=2048 [sparsity=0.5]`."""
    words = [f"[{value}]" if axis == PATTERN else f"{axis}={value}" for axis, value in values]
    return " ".join([name, *words])


def too_many_cells(what: str, count: int) -> PowerbenchError:
    """Return, for the caller to raise, the error that says that `what` has more cells than the limit."""
    return PowerbenchError(
        f"{what} has {count:,} cells (things to measure), and the limit is {MOST_CELLS:,}. Give it fewer values."
    )


def _axis_values(name: str, axis: str, argument: object) -> Sequence[object]:
    """Validate what the user gave for one axis of the benchmark `name`, and return its values in order.

    A text, or anything that is no collection, is one value.
    """
    if isinstance(argument, set | frozenset):
        raise PowerbenchError(f"the axis {axis} of {name} is a set, which has no order. Give a list.")
    if isinstance(argument, str | bytes | Mapping | type) or not isinstance(argument, Iterable):
        return [argument]
    if isinstance(argument, Sequence) and len(argument) > MOST_CELLS:
        # It is refused only if it is chosen to run.
        return argument
    values = list(islice(argument, MOST_CELLS + 1))
    if len(values) > MOST_CELLS:
        count = len(argument) if isinstance(argument, Sized) else len(values)
        raise too_many_cells(f"the axis {axis} of {name}", count)
    if not values:
        raise PowerbenchError(f"the axis {axis} of {name} has no values")
    stored = list(map(stored_value, values))
    repeated = dict.fromkeys(str(value) for index, value in enumerate(stored) if value in stored[:index])
    if repeated:
        raise PowerbenchError(f"several values of the axis {axis} of {name} are called {listing(repeated, most=3)}")
    return values


def _quoted(value: object) -> str:
    """Return a value's repr, shortened and safe to print, for an error message."""
    return printable(shortened(repr(value)))
