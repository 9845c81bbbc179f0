"""Reads a plan from its name, its file or a dict."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from powerbench.campaign.built_in import BUILT_IN
from powerbench.campaign.plan_check import file_keys, plan_from
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.workload import workloads
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.text import WINDOWS, decode, encoding_of

PlanSource = str | Path | Mapping[str, Any]
_LARGEST_FILE_BYTES = 1 << 20
_DICT_LIMITS = {"tables": 20_000, "values": 200_000, "characters": _LARGEST_FILE_BYTES}
"""A plan that is given as a dict may hold about as much as the largest file."""
_LIST_TYPES = (list, tuple, range, np.ndarray)
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){20}""")
"""No plan needs a key of twenty dotted parts, and tomllib takes time and memory by the square of their number."""


def read_plan(source: PlanSource) -> tuple[str, PlanFile]:
    """Return a plan's name and its validated content, from a built-in name, a TOML file or a dict."""
    if isinstance(source, Mapping):
        return "plan", plan_from_dict(source)
    if isinstance(source, str) and source in BUILT_IN:
        return source, plan_from(BUILT_IN[source])
    path = Path(source)
    raw = _read_bytes(path)
    try:
        plan = plan_from(_parse_toml(raw))
        return path.stem, _with_files_in(plan, path.parent)
    except (ValueError, PowerbenchError, RecursionError) as error:
        raise PowerbenchError(f"{path} is not a valid plan: {_reason(error)}") from error


def plan_from_dict(content: Mapping[str, Any]) -> PlanFile:
    """Validate a dict that holds what a plan's file would, and return the plan.

    The files that it names are looked for in the working directory.
    """
    try:
        plan = plan_from(_as_toml(content, place="", sizes=Counter()))
        return _with_files_in(plan, Path())
    except (ValueError, PowerbenchError, RecursionError) as error:
        raise PowerbenchError(f"the dict is not a valid plan: {_reason(error)}") from error


def _read_bytes(path: Path) -> bytes:
    """Return the bytes of a plan's file. Raise PowerbenchError if it cannot be read, or is too large."""
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise PowerbenchError(
            f"cannot read the plan {path}: {error.strerror}. Give a TOML file, or one of: {', '.join(BUILT_IN)}."
        ) from error
    if len(raw) > _LARGEST_FILE_BYTES:
        raise PowerbenchError(f"{path} is over 1 MiB, the limit for a plan")
    return raw


def _parse_toml(raw: bytes) -> dict[str, Any]:
    """Decode and parse a TOML file's bytes. Raise ValueError if that fails, quoting the line of a syntax error."""
    text = re.sub(r"\r\n?", "\n", decode(raw))
    if _LONG_KEY.search(text):
        raise ValueError("a key has over 20 parts between dots")
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line_number = re.search(r"at line (\d+)", str(error))
        if line_number is None:
            raise
        line = text.split("\n")[int(line_number[1]) - 1]
        raise ValueError(f"{error}: {line[:80]}") from error
    # In a comment, an old Windows encoding does no harm. In a name, it may be any of several.
    without_comments = str(content)
    has_invalid_bytes = "\N{REPLACEMENT CHARACTER}" in without_comments
    if has_invalid_bytes or (encoding_of(raw) == WINDOWS and not without_comments.isascii()):
        raise ValueError("it has text that is not UTF-8. Save it as UTF-8.")
    return content


def _reason(error: Exception) -> str:
    """Return the words that tell a user why a plan is not valid, from the error that reading it raised."""
    if isinstance(error, RecursionError):
        return "its lists or tables are nested too deeply"
    return printable(str(error))


def _with_files_in(plan: PlanFile, folder: Path) -> PlanFile:
    """Return a copy of a plan in which each relative file name starts from `folder`, and `~` is expanded."""
    for tag, workload in workloads().items():
        entries = plan.entries(tag)
        if not entries:
            continue
        for key in file_keys(workload.entry_type):
            entries = [_entry_with_file_in(entry, key, folder) for entry in entries]
        plan = plan.with_entries(tag, entries)
    return plan


def _entry_with_file_in(entry: Any, key: str, folder: Path) -> Any:
    """Return a workload's table with the file name under `key`, if it has one, starting from `folder`."""
    file = getattr(entry, key)
    if not file:
        return entry
    start = "" if folder == Path() else folder
    return replace(entry, **{key: os.path.join(start, os.path.expanduser(file))})


def _as_toml(value: object, place: str, sizes: Counter[str]) -> Any:
    """Convert a value of a plan's dict to the plain types that tomllib gives. Raise ValueError if that cannot be done.

    `place` is the value's path in the plan. `sizes` holds how much of the dict has been converted so far.
    """
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    _add_size(value, sizes)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, _LIST_TYPES):
        return [_as_toml(item, f"{place}[{index}]", sizes) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise ValueError(f"`{place[:80]}` is a {type(value).__name__}. Give a number, a text, a list or a dict.")
    table = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise ValueError(f"a key is a text, and {key!r:.40} is not")
        key_place = f"{place}.{key[:40]}" if place else key[:40]
        table[key] = _as_toml(item, key_place, sizes)
    return table


def _add_size(value: object, sizes: Counter[str]) -> None:
    """Add one value's tables, items or characters to a dict's running totals. Raise ValueError once over a limit."""
    if isinstance(value, Mapping):
        sizes.update(tables=1, values=len(value))
    elif isinstance(value, _LIST_TYPES):
        # A range may be too long for `len`.
        sizes["values"] += len(value[: _DICT_LIMITS["values"] + 1])
    elif isinstance(value, str | int):
        sizes["characters"] += len(str(value))
    for unit, limit in _DICT_LIMITS.items():
        if sizes[unit] > limit:
            raise ValueError(f"it has over {limit:,} {unit}")
