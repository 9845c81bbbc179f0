"""What `bench` stores of the user's ops: a cell for each variant at each value of the axes, and the options."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

from powerbench.core.cell import BASELINE, Axes, Cell, Traits
from powerbench.core.costs import Demand
from powerbench.core.counts import Counts
from powerbench.core.flags import Flag
from powerbench.core.formats import printable
from powerbench.core.setting import Setting
from powerbench.usercode.benchmarks import PATTERN, Value, labelled
from powerbench.usercode.sweeps import experiment_of

Values = tuple[tuple[str, Value], ...]
Isolation = Literal["asked", "memory", "compiler"]
ISOLATION_CAUSES: dict[Isolation, str] = {
    "asked": "that was asked for",
    "memory": "the set-ups do not fit in memory together",
    "compiler": "torch.compile would otherwise give one cell a graph that another shaped",
}
_DEFAULT_BASE_S = 10
_DEFAULT_S_PER_CELL = 2.5
"""Without `max_s`, a run may take the base time, and this much more for each cell."""


class BenchOptions(Struct, frozen=True, kw_only=True):
    """The options that `bench` was given. They are stored, so that a resumed run has the same ones."""

    precision: float
    max_s: float | None = None
    check: bool | float = False
    graph: bool = False
    rotate: bool = False
    isolate: bool = False
    baseline: str | None = None
    per: str | None = None
    file: str | None = None
    """None for callables that a program gave."""
    sha256: str | None = None
    keywords: tuple[str, ...] = ()

    def time_limit_s(self, cells: int) -> float:
        """Return how long a run of so many cells may measure: `max_s`, or else a default that grows with the cells."""
        return self.max_s or _DEFAULT_BASE_S + _DEFAULT_S_PER_CELL * cells


class BenchCell(Cell, frozen=True, tag="own"):
    """One of the user's ops to measure: a variant of a benchmark, at one value of each axis."""

    benchmark: str
    variant: str
    values: Values
    options: BenchOptions
    first: str = ""
    """The label of the first among the variants that have its values."""
    against: str | None = None
    """The label of its baseline."""
    counts: Counts = ()
    demand: Demand | None = None
    """The work that its counts of `flops` and `bytes` stand for, on one set of its inputs."""
    timing: Literal["events", "graph", "host"] = "host"
    copies: int = 1
    """The sets of inputs that it takes in turn."""
    isolation: Isolation | None = None
    """Why it is set up alone for each trial, or None if all the run's cells stay set up together."""
    paced_by_host: bool = False
    checked: bool = False
    """Whether its output was compared with its baseline's."""
    unchecked: tuple[str, ...] = ()
    """What that comparison had to leave out."""
    flags: tuple[Flag, ...] = ()

    @property
    def name(self) -> str:
        """The benchmark's and the variant's names, as in `matmul/fused`, without the values of the axes."""
        return printable("/".join(filter(None, (self.benchmark, self.variant))))

    @property
    def names(self) -> tuple[str, str, str]:
        """The names by which the user can make it the baseline: its variant's, its benchmark's, and the two joined."""
        return self.variant, self.benchmark, self.name

    @property
    def pattern(self) -> str | None:
        """The pattern of its inputs, or None if its benchmark has no axis of patterns."""
        return next((str(value) for axis, value in self.values if axis == PATTERN), None)

    @property
    def values_without_pattern(self) -> Values:
        """The name and value of each of its axes, apart from the pattern of its inputs."""
        return tuple((axis, value) for axis, value in self.values if axis != PATTERN)

    @cached_property
    def kernel(self) -> str:
        """Its label without the pattern of its inputs, which cells that run the same code share."""
        return printable(labelled(self.name, self.values_without_pattern))

    @cached_property
    def traits(self) -> Traits:
        """What a session and a report must know of this cell: which cells it runs beside, its family and its counts."""
        experiment = self.axes().experiment
        # Cells that are compared with one another have one code, so that they run side by side in each round.
        code = self.values_without_pattern, self.options.baseline or self.benchmark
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
        user_pattern = None if experiment else self.pattern
        return Axes(
            workload="own",
            experiment=experiment,
            parameter=parameter,
            inputs={"a": user_pattern, "b": user_pattern},
            inputs_name=user_pattern or "",
            op={"kernel": self.kernel},
            op_name=self.kernel,
        )

    def op_label(self) -> str:
        return ""

    def label(self, numbered: bool = False) -> str:
        return printable(labelled(self.name, self.values))
