"""A cell of the user's own: one variant of a benchmark, at one value of each axis."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

from powerbench.core.cell import BASELINE, Axes, Cell, Traits
from powerbench.core.counts import Counts
from powerbench.core.flags import Flag
from powerbench.core.formats import printable
from powerbench.core.setting import Setting
from powerbench.usercode.benchmarks import PATTERN, Value, labelled
from powerbench.usercode.sweeps import experiment_of

Values = tuple[tuple[str, Value], ...]


class BenchOptions(Struct, frozen=True, kw_only=True):
    """What `bench` was asked for, which resuming asks for again."""

    precision: float
    max_s: float | None = None
    check: bool | float = False
    graph: bool = False
    rotate: bool = False
    baseline: str | None = None
    per: str | None = None
    file: str | None = None
    """None for callables that a program gave."""
    sha256: str | None = None
    keywords: tuple[str, ...] = ()

    def seconds_for(self, cells: int) -> float:
        return self.max_s or 10 + 2.5 * cells


class BenchCell(Cell, frozen=True, tag="own"):
    benchmark: str
    variant: str
    values: Values
    options: BenchOptions
    first: str = ""
    """The label of the first among the variants that have its values."""
    against: str | None = None
    """The label of its baseline."""
    counts: Counts = ()
    timing: Literal["events", "graph", "host"] = "host"
    copies: int = 1
    """The sets of inputs that it takes in turn."""
    paced_by_host: bool = False
    checked: bool = False
    """Whether its output was compared with its baseline's."""
    unchecked: tuple[str, ...] = ()
    """What that comparison had to leave out."""
    flags: tuple[Flag, ...] = ()

    @property
    def name(self) -> str:
        return printable("/".join(filter(None, (self.benchmark, self.variant))))

    @property
    def pattern(self) -> str | None:
        return next((str(value) for axis, value in self.values if axis == PATTERN), None)

    @cached_property
    def kernel(self) -> str:
        """Its label without its pattern."""
        return printable(labelled(self.name, (each for each in self.values if each[0] != PATTERN)))

    @cached_property
    def traits(self) -> Traits:
        experiment = self.axes().experiment
        # Cells that are compared with one another have one code, so that they run side by side in each round.
        code = tuple(each for each in self.values if each[0] != PATTERN), self.options.baseline or self.benchmark
        family = experiment and self.kernel
        return Traits(
            code=code,
            family=family,
            is_baseline=experiment == BASELINE,
            paced_by_host=self.paced_by_host,
            counts=self.counts,
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        experiment, parameter = experiment_of(self.pattern or "")
        own = None if experiment else self.pattern
        return Axes(
            workload="own",
            experiment=experiment,
            parameter=parameter,
            inputs={"a": own, "b": own},
            inputs_name=own or "",
            op={"kernel": self.kernel},
            op_name=self.kernel,
        )

    def op_label(self) -> str:
        return ""

    def label(self, numbered: bool = False) -> str:
        return printable(labelled(self.name, self.values))
