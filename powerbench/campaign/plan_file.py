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
_LARGEST_FILE = 1 << 20
_MOST = {"tables": 20_000, "values": 200_000, "characters": _LARGEST_FILE}
_LISTS = (list, tuple, range, np.ndarray)
_NESTED = "its lists or tables are nested too deeply"
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){20}""")
"""No plan needs a key of twenty dotted parts, and tomllib takes time and memory by the square of their number."""


def read_plan(source: PlanSource) -> tuple[str, PlanFile]:
    """A plan's name and content, from a built-in name, a TOML file or a dict."""
    if isinstance(source, Mapping):
        return "plan", plan_from_dict(source)
    if isinstance(source, str) and source in BUILT_IN:
        return source, plan_from(BUILT_IN[source])
    path = Path(source)
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise PowerbenchError(
            f"cannot read the plan {path}: {error.strerror}. Give a TOML file, or one of: {', '.join(BUILT_IN)}."
        ) from error
    if len(raw) > _LARGEST_FILE:
        raise PowerbenchError(f"{path} is over 1 MiB, the limit for a plan")
    text = re.sub(r"\r\n?", "\n", decode(raw))
    try:
        if _LONG_KEY.search(text):
            raise ValueError("a key has over 20 parts between dots")
        content = tomllib.loads(text)
        # In a comment, an old Windows encoding does no harm. In a name, it may be any of several.
        if "\N{REPLACEMENT CHARACTER}" in str(content) or (encoding_of(raw) == WINDOWS and not str(content).isascii()):
            raise ValueError("it has text that is not UTF-8. Save it as UTF-8.")
        return path.stem, _located(plan_from(content), path.parent)
    except (ValueError, PowerbenchError, RecursionError) as error:
        reason = _NESTED if isinstance(error, RecursionError) else str(error)
        if isinstance(error, tomllib.TOMLDecodeError) and (place := re.search(r"at line (\d+)", reason)):
            reason += ": " + text.split("\n")[int(place[1]) - 1][:80]
        raise PowerbenchError(f"{path} is not a valid plan: {printable(reason)}") from error


def plan_from_dict(content: Mapping[str, Any]) -> PlanFile:
    """A plan from what its file would hold. Its own files are named from the working directory."""
    try:
        return _located(plan_from(_as_toml(content, "", Counter())), Path())
    except (ValueError, PowerbenchError, RecursionError) as error:
        reason = _NESTED if isinstance(error, RecursionError) else str(error)
        raise PowerbenchError(f"the dict is not a valid plan: {printable(reason)}") from error


def _located(plan: PlanFile, folder: Path) -> PlanFile:
    """The plan, with the files that it names found from this folder."""
    start = "" if folder == Path() else folder
    for tag, workload in workloads().items():
        entries = plan.entries(tag)
        for key in file_keys(workload.entry_type) if entries else ():
            entries = [
                replace(entry, **{key: os.path.join(start, os.path.expanduser(file))})
                if (file := getattr(entry, key))
                else entry
                for entry in entries
            ]
        plan = plan.with_entries(tag, entries)
    return plan


def _as_toml(value: object, place: str, counts: Counter[str]) -> Any:
    """A value in the types that tomllib gives. `counts` adds up to a file's limits."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Mapping):
        counts.update(tables=1, values=len(value))
    elif isinstance(value, _LISTS):
        counts["values"] += len(value[: _MOST["values"] + 1])
    elif isinstance(value, str | int):
        counts["characters"] += len(str(value))
    for what, most in _MOST.items():
        if counts[what] > most:
            raise ValueError(f"it has over {most:,} {what}")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, _LISTS):
        return [_as_toml(item, f"{place}[{at}]", counts) for at, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise ValueError(f"`{place[:80]}` is a {type(value).__name__}. Give a number, a text, a list or a dict.")
    table = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise ValueError(f"a key is a text, and {key!r:.40} is not")
        table[key] = _as_toml(item, f"{place}.{key[:40]}" if place else key[:40], counts)
    return table
