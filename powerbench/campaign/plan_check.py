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
    struct: type[PlanFile] = _plan_struct(*workloads())
    return struct


@cache
def _plan_struct(*tags: str) -> Any:
    """Define a subclass of PlanFile that has a field for each of these workloads, which holds a list of its tables."""
    fields: list[Any] = [(tag, GenericAlias(list, workloads()[tag].entry_type), []) for tag in tags]
    return msgspec.defstruct("Plan", fields, bases=(PlanFile,))


def file_keys(entry_type: object) -> list[str]:
    """Return the keys of a workload's table whose values name a file."""
    type_info = inspect.type_info(entry_type)
    if not isinstance(type_info, inspect.StructType):
        return []
    return [field.name for field in type_info.fields if _names_a_file(field.type)]


def plan_from(table: Mapping[str, Any]) -> PlanFile:
    """Validate a plan's parsed TOML, and return it as a PlanFile. Raise PowerbenchError at its first mistake."""
    return _validated(table, plan_type())


def plan_from_options(options: Mapping[str, object], tag: str, entry: object) -> PlanFile:
    """Return a plan whose top keys are a command's options, and whose only table is `entry`, of the workload `tag`."""
    return from_options(options, plan_type()).with_entries(tag, [entry])


def from_options(options: Mapping[str, object], kind: type[_T]) -> _T:
    """Validate a command's options as a plan's table of the type `kind`. A mistake is reported by its option's name.

    An option that is None is left out. Commas make a list, where a key takes one.
    """
    type_info = inspect.type_info(kind)
    assert isinstance(type_info, inspect.StructType)
    list_keys = {field.name for field in type_info.fields if _accepts(field.type, inspect.ListType)}
    table: dict[str, object] = {}
    for key, value in options.items():
        if key in list_keys and isinstance(value, str):
            table[key] = value.replace(",", " ").split()
        elif value is not None:
            table[key] = value
    try:
        return _validated(table, kind)
    except PowerbenchError as error:
        message = re.sub(r"^`(\w+)(\[\d+\])?`", lambda match: f"--{match[1].replace('_', '-')}", str(error))
        raise PowerbenchError(message) from error


def _validated(table: Mapping[str, Any], kind: type[_T]) -> _T:
    """Convert a table to the struct `kind`. Raise PowerbenchError, which names the key, at its first mistake."""
    mistake = next(_misspellings(table, inspect.type_info(kind), place=""), None)
    if mistake is not None:
        raise PowerbenchError(printable(mistake))
    try:
        # Not strict, so that `samples = 1e9` is a whole number.
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).replace(" | null", "").partition(" - at `$.")
        message = f"`{place}: {reason[0].lower()}{reason[1:]}" if place else reason
        raise PowerbenchError(printable(message)) from error


def _alternatives(kind: inspect.Type) -> tuple[inspect.Type, ...]:
    """Return the members of a union type, or any other type by itself."""
    return kind.types if isinstance(kind, inspect.UnionType) else (kind,)


def _accepts(kind: inspect.Type, wanted: type[inspect.Type]) -> bool:
    """Return whether a type, or a member of its union, is of the sort `wanted`, such as a list or an integer."""
    return any(isinstance(alternative, wanted) for alternative in _alternatives(kind))


def _names_a_file(kind: inspect.Type) -> bool:
    """Return whether a type, or a member of its union, is FileName."""
    return any(
        isinstance(alternative, inspect.Metadata) and alternative.extra == NAMES_A_FILE
        for alternative in _alternatives(kind)
    )


def _misspellings(value: object, kind: inspect.Type, place: str) -> Iterator[str]:
    """Yield a message for each unknown key or choice within a plan's value, and for a table that should be a list.

    `kind` is the type that the value should have, and `place` is its path in the plan, such as `gemm[0].dtype`.
    """
    for alternative in _alternatives(kind):
        if isinstance(alternative, inspect.ListType) and isinstance(value, list):
            for index, item in enumerate(value):
                yield from _misspellings(item, alternative.item_type, f"{place}[{index}]")
        elif isinstance(alternative, inspect.ListType) and isinstance(value, dict):
            yield f"`{place}` is a list of tables. Write [[{place}]], with two brackets."
        elif isinstance(alternative, inspect.StructType) and isinstance(value, dict):
            yield from _misspellings_in_table(value, alternative, place)
        elif isinstance(alternative, inspect.LiteralType) and isinstance(value, str):
            choices = list(map(str, alternative.values))
            # Where a key takes numbers too, msgspec judges those.
            may_be_number = _accepts(kind, inspect.IntType) and (len(choices) == 1 or not value[:1].isalpha())
            if value not in choices and not may_be_number:
                yield f"`{place}` cannot be {value[:40]!r}. {suggestion(value, choices)}"


def _misspellings_in_table(table: dict[str, object], kind: inspect.StructType, place: str) -> Iterator[str]:
    """Yield a message for each key of a table that its struct lacks, and for each misspelling in its other values."""
    field_types = {field.name: field.type for field in kind.fields}
    for key, value in table.items():
        key_place = f"{place}.{key[:40]}" if place else key[:40]
        if key in field_types:
            yield from _misspellings(value, field_types[key], key_place)
        elif key in plan_type().__struct_fields__:
            yield f"`{key_place}` is not a key of that table. Move `{key}` to the top, above the first table."
        else:
            yield f"`{key_place}` is not a key. {suggestion(key, field_types)}"
