"""Plans as users write them. What is left out is chosen for the device and its sensor."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

_T = TypeVar("_T")
Axis: TypeAlias = _T | Annotated[list[_T], Meta(min_length=1)] | None
"""A key that takes a list too, which gives a cell for each of its values, with every value of the other axes."""
NAMES_A_FILE = {"names_a_file": True}
FileName = Annotated[str, Meta(min_length=1, max_length=4096, pattern="^[^\0]*$", extra=NAMES_A_FILE)]
"""The type of a key that names a file, which is looked for beside the plan."""
Rounds = Annotated[int, Meta(ge=1, le=1000)]
Points = Annotated[int, Meta(ge=2, le=1000)]
Iterations = Annotated[int, Meta(ge=1, le=10**9)] | Literal["study"]


class PlanFile(Struct, forbid_unknown_fields=True):
    """The keys at the top of a plan. `plan_check.plan_type` adds one for each workload's tables."""

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 1
    rounds: Rounds = 4
    settle_s: Annotated[float, Meta(ge=0, le=600)] | None = None
    count_s: Annotated[float, Meta(ge=0.01, le=600)] | None = None
    short_trials: bool = False
    phases: bool = False
    recompile: bool = False
    reference_every: Annotated[int, Meta(ge=0, le=1000)] = 12

    def entries(self, tag: str) -> list[Any]:
        """Return the tables that the plan has for the workload `tag`."""
        return list(getattr(self, tag))

    def with_entries(self, tag: str, entries: Sequence[Any]) -> "PlanFile":
        """Return a copy of the plan in which these are the tables of the workload `tag`."""
        return replace(self, **{tag: list(entries)})


def values(axis: object) -> list[Any]:
    """Return the values of a plan's key as a list, whether it has one or several. A key left out gives [None]."""
    return axis if isinstance(axis, list) else [axis]


def evenly_spaced(sweep: Sequence[_T], points: int | None) -> list[_T]:
    """Return `points` evenly spaced items of a sweep, including both ends. With None, return all of them."""
    if points is None or points >= len(sweep):
        return list(sweep)
    return [sweep[round(point * (len(sweep) - 1) / (points - 1))] for point in range(points)]
