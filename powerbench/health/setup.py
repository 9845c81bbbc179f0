"""Spells out a night's setup: the work that was measured. Only nights with the same work are compared."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import fields

from powerbench.store.migrations.setup_labels import parse_label

_MIB = 1 << 20


def setup_of(backend: str, cells: Iterable[Struct]) -> str:
    """Return the text that names a check's work: its backend, and each load's fields.

    Fields at their defaults are left out, so a new field changes no setup.
    """
    loads = []
    for cell in cells:
        workload = str(cell.__struct_config__.tag)
        if workload != "idle":
            changed = (field for field in fields(cell) if getattr(cell, field.name) != field.default)
            loads.append(_spell_load(workload, {field.encode_name: getattr(cell, field.name) for field in changed}))
    return "; ".join([backend, *loads])


@cache
def work_key(setup: str | None) -> tuple[str, ...]:
    """Return a value that is equal for setups of the same work, whichever release wrote them."""
    backend, *loads = (setup or "").split("; ")
    keys = [backend]
    for load in loads:
        labelled = parse_label(load, backend)
        spelled = _spell_load(*labelled) if labelled else load
        # Stored setups may give a size to only three digits.
        keys.append(re.sub(r"(?<=size_bytes=)\d+", lambda size: f"{int(size[0]) / _MIB:.3g}", spelled))
    return tuple(keys)


def _spell_load(workload: str, values: Mapping[str, object]) -> str:
    """Return one load of a setup as text, such as "flip bits=16 size_bytes=4096"."""
    return " ".join([workload, *(f"{name}={value}" for name, value in sorted(values.items()) if value is not None)])
