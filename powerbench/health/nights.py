"""The entries that a history of nightly checks holds. docs/nightly.md describes the format."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

DAY_S = 86_400
Status = Literal["measured", "busy", "not-run", "hung", "gpu-error", "wrong-results", "sensor-lost", "missing"]
Time = Annotated[float, Meta(ge=0, le=1e11)]
"""Seconds since 1970."""
Positive = Annotated[float, Meta(gt=1e-30, lt=1e30)]
Temperature = Annotated[float, Meta(gt=-100, lt=200)]


class Value(Struct, frozen=True, array_like=True, gc=False):
    """A metric's value on one night, with the temperature and the power that it was measured at."""

    value: Positive
    temp_c: Temperature | None = None
    power_w: Positive | None = None


class Night(Struct, frozen=True, kw_only=True, tag="night", gc=False):
    """One check of one GPU."""

    format: Literal[1] = 1
    at: Time
    """When it was checked. The name is the stored key."""
    gpu: str
    """Its UUID, where it has one."""
    name: str
    host: str
    status: Status
    detail: str | None = None
    simulated: bool = False
    setup: str | None = None
    """The work that was measured, as setup.py spells it."""
    driver: str | None = None
    vbios: str | None = None
    limit_w: Positive | None = None
    values: dict[str, Value] = {}
    """By the keys of `METRICS`."""
    errors: dict[str, Annotated[int, Meta(ge=0)]] = {}
    """The GPU's counters of memory errors and row remaps."""
    flags: tuple[str, ...] = ()
    """Those of at least half of the trials under load; `foreign-process` and `sampler-died`, of any trial."""
    run: str | None = None
    """The name of its run, which may have been pruned."""


class Accepted(Struct, frozen=True, kw_only=True, tag="accepted", gc=False):
    """An admin's acceptance of a GPU as it is, which ends the findings of earlier nights."""

    format: Literal[1] = 1
    at: Time
    since: Time
    """The baseline is made of the nights from this time on, which may be 0."""
    note: str


Entry = Night | Accepted
