"""Expands a plan's [[pi]] tables into cells that this device can run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, product
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from powerbench.campaign.plan_schema import Axis, values
from powerbench.core.errors import PowerbenchError
from powerbench.workloads.pi.cell import PiCell, PiDtype, Style
from powerbench.workloads.pi.counts import counts
from powerbench.workloads.pi.generators import GeneratorName

if TYPE_CHECKING:
    from powerbench.campaign.rig import Rig

_Counts = int | Annotated[str, Meta(max_length=200)]
"""A number, or a text for `counts`."""
MOST_SAMPLES = 2**53
_MOST_JOBS = 2**24
_DEFAULT_SAMPLES = 2**30
_SWEEP_SAMPLES = 10**8
"""Bench4GPU's default, which a sweep of jobs takes too."""
_SMALL_DEVICE_SAMPLES = 2**20
"""The default where the host's cores do the arithmetic."""
_DEFAULT_GROUP_SIZE = 256
_USUAL_GROUP_LIMIT = 1024
_USUAL_LANES = 32768
_SMALL_DEVICE_LANES = 512
"""These three stand in for what a device does not tell of itself."""
_ITEMS_PER_LANE = 32
"""So many fill an H100 exactly twice."""
_LEAST_POINTS_PER_ITEM = 64
"""An item with fewer points spends its time on its state."""


class PiEntry(Struct, forbid_unknown_fields=True):
    """The keys of one [[pi]] table in a plan."""

    samples: Axis[_Counts] = None
    generator: Axis[GeneratorName] = None
    dtype: Axis[PiDtype] = None
    style: Axis[Style] = None
    jobs: Axis[_Counts] = None
    groups: Annotated[int, Meta(ge=1, le=_MOST_JOBS)] | None = None
    group_size: Annotated[int, Meta(ge=1, le=_MOST_JOBS)] | None = None


def pi_cells(entry: PiEntry, rig: Rig) -> Iterator[PiCell]:
    """Yield a cell for each combination of points, generator, type and grid that one [[pi]] table asks for."""
    is_sweep = entry.style is not None or entry.jobs is not None
    if is_sweep and (entry.groups is not None or entry.group_size is not None):
        raise PowerbenchError(
            "`style` and `jobs` choose the groups and their size. Leave out `groups` and `group_size`."
        )
    if entry.samples is not None:
        totals = counts(entry.samples, "samples", MOST_SAMPLES)
    elif rig.is_small:
        totals = [_SMALL_DEVICE_SAMPLES]
    else:
        totals = [_SWEEP_SAMPLES if is_sweep else _DEFAULT_SAMPLES]
    limit = _largest_group_size(rig)
    styles = values(entry.style or "blocks") if is_sweep else [None]
    for samples, generator, dtype, style in product(totals, values(entry.generator), values(entry.dtype), styles):
        grids = _swept_grids(entry, style, rig) if style else [_filling_grid(entry, samples, rig)]
        for groups, group_size in grids:
            if group_size > limit:
                cure = " Use fewer jobs, or the hybrid style." if style == "threads" else ""
                raise PowerbenchError(
                    f"{rig.device.name} runs groups of at most {limit} items, not {group_size}.{cure}"
                )
            if groups * group_size > _MOST_JOBS:
                raise PowerbenchError(f"Pi runs at most {_MOST_JOBS:,} items, not {groups}×{group_size}")
            yield PiCell(
                samples=samples,
                groups=groups,
                group_size=group_size,
                generator=generator or "mwc64",
                dtype=dtype or "fp32",
                style=style,
            )


def default_pi(rig: Rig) -> PiCell:
    """Return the Pi cell that a table with no keys gives, whose grid fills this device."""
    return next(pi_cells(PiEntry(), rig))


def hybrid_group_size(jobs: int, limit: int) -> int:
    """Return the size of the groups into which the hybrid style divides so many jobs.

    Bench4GPU's rule multiplies prime factors, smallest and largest in turn, until the product passes the square root.
    Where that is over the device's `limit`, the size is the largest divisor that is not.
    """
    factors = _prime_factors(jobs)
    size = 1
    for factor in chain.from_iterable(zip(factors, reversed(factors), strict=True)):
        size *= factor
        if size * size > jobs:
            break
    return size if size <= limit else next(divisor for divisor in range(limit, 0, -1) if jobs % divisor == 0)


def _largest_group_size(rig: Rig) -> int:
    """Return the most work items that one group can have on this device."""
    return rig.device.group_limit or _USUAL_GROUP_LIMIT


def _filling_grid(entry: PiEntry, samples: int, rig: Rig) -> tuple[int, int]:
    """Return the number of groups and their size that fill the device, unless the table names them."""
    group_size = entry.group_size or min(_DEFAULT_GROUP_SIZE, _largest_group_size(rig))
    lanes = rig.device.lanes or (_SMALL_DEVICE_LANES if rig.is_small else _USUAL_LANES)
    items = min(lanes * _ITEMS_PER_LANE, samples / _LEAST_POINTS_PER_ITEM)
    groups = entry.groups or math.ceil(items / group_size)
    return groups, group_size


def _swept_grids(entry: PiEntry, style: Style, rig: Rig) -> Iterator[tuple[int, int]]:
    """Yield the number of groups and their size for each number of jobs in a sweep of this style."""
    limit = _largest_group_size(rig)
    if rig.is_small:
        default_jobs = f"1..{min(limit, 1024)}x2"
    else:
        default_jobs = {"blocks": "1..16384x2", "threads": f"1..{limit}x2", "hybrid": "1..1048576x4"}[style]
    for jobs in counts(default_jobs if entry.jobs is None else entry.jobs, "jobs", _MOST_JOBS):
        if style == "blocks":
            group_size = 1
        elif style == "threads":
            group_size = jobs
        else:
            group_size = hybrid_group_size(jobs, limit)
        yield jobs // group_size, group_size


def _prime_factors(number: int) -> list[int]:
    """Return a number's prime factors in ascending order, with repeats."""
    factors = []
    for factor in range(2, math.isqrt(number) + 1):
        while number % factor == 0:
            factors.append(factor)
            number //= factor
    return [*factors, number] if number > 1 else factors
