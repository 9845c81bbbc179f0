"""Parses the lines that `dcgmi dmon` prints, for the live sensor and for imported logs."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from powerbench.core.trace import Channel

RELAY_DELAY_S = 0.05
"""DCGM samples NVML every 100 ms at its own phase, so what dcgmi prints is older by half of that on average."""
STATUS_TAGS = {
    "smclk": Channel.SM_MHZ,
    "tmptr": Channel.TEMP_C,
    "dvcctr": Channel.EVENT_REASONS,
    "pmlmt": Channel.POWER_LIMIT_W,
    "smact": Channel.SM_ACTIVE,
    "tenso": Channel.TENSOR_ACTIVE,
    "drama": Channel.MEMORY_ACTIVE,
}
"""This gives the channel of each field that tells the GPU's state, by its tag in lower case."""
_ENTITY = re.compile(r"\s*([A-Za-z-]+) (\d+)( LINK \d+)?(?=\s|$)")
FILLER = re.compile(r"\s*($|I[dD]\b|(\^C)?dmon was stopped)")


@dataclass(frozen=True)
class DcgmiHeader:
    """The line of dcgmi's table that names its fields."""

    tags: tuple[str, ...]
    """The fields' tags in lower case, without the entity's column."""
    starts: tuple[int, ...]
    """The offset of each tag's column. There are none unless the columns are aligned on the left, as since DCGM 3."""


def parse_header(line: str) -> DcgmiHeader | None:
    """Parse a line as the header of dcgmi's table, or return None if it is not one."""
    entity = re.search(r"# ?Entity\b", line)
    if entity is None:
        return None
    line = line[entity.start() :]
    words = list(re.finditer(r'[^\s,;"]+', line))
    tags = words[len(entity[0].split()) :]
    if not tags:
        return None
    is_left_aligned = re.fullmatch(r"#Entity  [^\t,;]*", line)
    starts = tuple(tag.start() for tag in tags) if is_left_aligned else ()
    return DcgmiHeader(tuple(tag[0].lower() for tag in tags), starts)


def is_filler(line: str) -> bool:
    """Return whether a line is blank, the row of units, or what dcgmi prints as it stops."""
    return FILLER.match(line) is not None


def parse_row(header: DcgmiHeader, line: str) -> tuple[str, dict[str, float]] | None:
    """Return a row's GPU id and its numbers by tag, or None if the line is no row. Other entities give an empty id."""
    entity = _ENTITY.match(line)
    if entity is None:
        return None
    kind, gpu_id, link = entity.groups()
    if kind != "GPU" or link:
        return "", {}
    fields = line[entity.end() :].split()
    aligned = all(line[start - 1 : start] in " " for start in header.starts)
    if header.starts and len(line) > header.starts[0] and aligned:
        # An absent value prints only spaces, and a name has spaces in it.
        sliced = [line[start:end].strip() for start, end in pairwise((*header.starts, len(line)))]
        if len(fields) != len(sliced) or len(line) > header.starts[-1]:
            fields = sliced
    if len(fields) != len(header.tags):
        return None
    values = {}
    for tag, field in zip(header.tags, fields, strict=True):
        with suppress(ValueError):
            value = float(field)
            if math.isfinite(value):
                values[tag] = value
    return gpu_id, values
