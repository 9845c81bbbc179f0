"""Turns tables into a plan, or into one error that names the key and the nearest valid one."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from types import GenericAlias
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from powerbench.campaign.plan_schema import NAMES_A_FILE, PlanFile
from powerbench.campaign.workload import workloads
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.spelling import suggestion

_T = TypeVar("_T")


def plan_type() -> type[PlanFile]:
    """Return the type of a whole plan: PlanFile, with a list of tables for each workload."""
    with_tables: type[PlanFile] = _with_tables(*workloads())
    return with_tables


@cache
def _with_tables(*tags: str) -> Any:
    tables: list[Any] = [(tag, GenericAlias(list, workloads()[tag].entry_type), []) for tag in tags]
    return msgspec.defstruct("Plan", tables, bases=(PlanFile,))


def file_keys(entry_type: object) -> list[str]:
    """Name the keys of a workload's table that are of the type FileName."""
    described = inspect.type_info(entry_type)
    if not isinstance(described, inspect.StructType):
        return []
    return [
        field.name
        for field in described.fields
        if any(isinstance(part, inspect.Metadata) and part.extra == NAMES_A_FILE for part in _parts(field.type))
    ]


def checked(table: Mapping[str, Any], kind: type[_T]) -> _T:
    for mistake in _misspellings(table, inspect.type_info(kind), ""):
        raise PowerbenchError(printable(mistake))
    try:
        # Not strict, so that `samples = 1e9` is a whole number.
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).replace(" | null", "").partition(" - at `$.")
        raise PowerbenchError(printable(f"`{place}: {reason[0].lower()}{reason[1:]}" if place else reason)) from error


def plan_from(table: Mapping[str, Any]) -> PlanFile:
    return checked(table, plan_type())


def plan_from_options(options: Mapping[str, object], tag: str, entry: object) -> PlanFile:
    """A plan of one table, for a command that runs one workload."""
    return from_options(options, plan_type()).with_entries(tag, [entry])


def from_options(options: Mapping[str, object], kind: type[_T]) -> _T:
    """A table from a command's options. Commas make a list, where a key takes one."""
    described = inspect.type_info(kind)
    assert isinstance(described, inspect.StructType)
    lists = {each.name for each in described.fields if any(isinstance(t, inspect.ListType) for t in _parts(each.type))}
    table = {
        name: value.replace(",", " ").split() if name in lists and isinstance(value, str) else value
        for name, value in options.items()
        if value is not None
    }
    try:
        return checked(table, kind)
    except PowerbenchError as error:
        option = re.sub(r"^`(\w+)(\[\d+\])?`", lambda found: f"--{found[1].replace('_', '-')}", str(error))
        raise PowerbenchError(option) from error


def _parts(kind: inspect.Type) -> tuple[inspect.Type, ...]:
    return kind.types if isinstance(kind, inspect.UnionType) else (kind,)


def _misspellings(value: object, kind: inspect.Type, place: str) -> Iterator[str]:
    for part in _parts(kind):
        if isinstance(part, inspect.ListType) and isinstance(value, list):
            for at, item in enumerate(value):
                yield from _misspellings(item, part.item_type, f"{place}[{at}]")
        elif isinstance(part, inspect.ListType) and isinstance(value, dict):
            yield f"`{place}` is a list of tables. Write [[{place}]], with two brackets."
        elif isinstance(part, inspect.StructType) and isinstance(value, dict):
            yield from _in_table(value, part, place)
        elif isinstance(part, inspect.LiteralType) and isinstance(value, str):
            names = list(map(str, part.values))
            # Where a key takes numbers too, msgspec judges those.
            takes_numbers = any(isinstance(each, inspect.IntType) for each in _parts(kind))
            if value not in names and not (takes_numbers and (len(names) == 1 or not value[:1].isalpha())):
                yield f"`{place}` cannot be {value[:40]!r}. {suggestion(value, names)}"


def _in_table(table: dict[str, object], kind: inspect.StructType, place: str) -> Iterator[str]:
    known = {each.name: each.type for each in kind.fields}
    for key, value in table.items():
        where = f"{place}.{key[:40]}" if place else key[:40]
        if key in known:
            yield from _misspellings(value, known[key], where)
        elif key in plan_type().__struct_fields__:
            yield f"`{where}` is not a key of that table. Move `{key}` to the top, above the first table."
        else:
            yield f"`{where}` is not a key. {suggestion(key, known)}"
