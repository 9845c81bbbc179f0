"""The table of log formats. docs/extending.md tells how to add one."""

import re
from functools import lru_cache

from powerbench.importers.formats.log_format import Header, LogFormat, delimited_header
from powerbench.importers.formats.tools import (
    amd_smi,
    codecarbon,
    dcgmi,
    gpu_z,
    hwinfo,
    jtop,
    nvidia_smi_dmon,
    nvidia_smi_q,
    nvidia_smi_query,
    nvidia_smi_screen,
    pmt,
    powermetrics,
    ptdaemon,
    rocm_smi,
    rocm_smi_screen,
    tegrastats,
    wandb,
    xpu_smi,
    zeus,
)
from powerbench.importers.guessing import script_lines as labelled
from powerbench.importers.guessing import script_table as table
from powerbench.importers.text.headings import is_units_row
from powerbench.importers.times.prefixes import without_prefix

FORMATS = (
    dcgmi.FORMAT,
    nvidia_smi_dmon.FORMAT,
    nvidia_smi_query.FORMAT,
    nvidia_smi_screen.FORMAT,
    nvidia_smi_q.FORMAT,
    tegrastats.FORMAT,
    jtop.FORMAT,
    rocm_smi.FORMAT,
    rocm_smi_screen.FORMAT,
    amd_smi.FORMAT,
    xpu_smi.FORMAT,
    powermetrics.FORMAT,
    gpu_z.FORMAT,
    hwinfo.FORMAT,
    ptdaemon.FORMAT,
    wandb.FORMAT,
    zeus.FORMAT,
    pmt.FORMAT,
    codecarbon.FORMAT,
    table.FORMAT,
    labelled.FORMAT,
)
"""A log is of the first that knows it."""
NAMES = tuple(each.name for each in FORMATS if not each.refusal)
"""The formats that are imported."""
_FILLER = re.compile("|".join(f"(?:{each.filler})" for each in FORMATS if each.filler))


def find_header(line: str) -> Header | None:
    """The header that a line is, in the first format that knows it."""
    return _header(without_prefix(line, in_csv=True)[:100_000])


@lru_cache(64)
def _header(line: str) -> Header | None:
    if re.match(r'\s*(\d|GPU +\d+\s+[\dN]|[\[{]\s*["{]|"[^"]*":)', line):
        return None
    for each in FORMATS:
        if isinstance(each.header, str):
            header = delimited_header(each, line) if re.search(each.header, line) else None
        else:
            header = each.header(line) if each.header else None
        if header is not None:
            return header
    return None


def find_record_format(lines: list[str]) -> LogFormat | None:
    """The format of a log that starts with these lines and is no table."""
    text = "\n".join(line[:20_000] for line in lines)[:2_000_000]
    return next((each for each in FORMATS if each.signature and re.search(each.signature, text, re.M)), None)


def is_filler(line: str) -> bool:
    """Whether a line tells nothing: it is blank, a row of units, or one that a tool prints besides its rows."""
    line = without_prefix(line, in_csv=True).lstrip(' \t"')
    return line.strip(' \t,;|"') in ("", "^C", "sep=") or _FILLER.match(line) is not None or is_units_row(line)
