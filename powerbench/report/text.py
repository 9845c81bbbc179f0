"""Building blocks of terminal output. It is plain text, so nothing in a name is ever taken for markup."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from powerbench.core.device import Device
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import printable
from powerbench.core.imported import Imported
from powerbench.core.run import Manifest
from powerbench.results.summary import Table as Table

SIMULATED = "SIMULATED: these figures come from a model, and say nothing about any hardware."
_COLUMN_GAP = "  "
_NARROWEST_PARAGRAPH = 60
_WIDEST_PARAGRAPH = 100


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Lay a table out as lines of text, without its empty columns. Those in `left` are aligned on the left.

    It does not use `rich.table`, which takes a millisecond a row, since a recording can have 100,000.
    """
    body = [[printable(text) for text in row] for row in rows]
    columns = Table(header, body).shown()
    widths = {column: max(cell_len(row[column]) for row in (header, *body)) for column in columns}

    def padded(text: str, column: int) -> str:
        """Pad a text with spaces to its column's width."""
        padding = " " * (widths[column] - cell_len(text))
        return text + padding if column in left else padding + text

    lines = [_COLUMN_GAP.join(padded(row[column], column) for column in columns).rstrip() for row in (header, *body)]
    rule = "-" * (sum(widths.values()) + len(_COLUMN_GAP) * (len(columns) - 1))
    return [lines[0], rule, *lines[1:]]


def paragraph(text: str, indent: str = "") -> list[str]:
    """Wrap a text into lines that fit the terminal. Lines after the first start with `indent`."""
    terminal_width = shutil.get_terminal_size(fallback=(_WIDEST_PARAGRAPH, 24)).columns
    width = min(max(terminal_width, _NARROWEST_PARAGRAPH), _WIDEST_PARAGRAPH)
    return textwrap.wrap(
        printable(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def paragraphs(texts: Iterable[str], indent: str = "") -> list[str]:
    """Wrap several texts into lines that fit the terminal, each starting on a new line."""
    return [line for text in texts for line in paragraph(text, indent)]


def in_markdown(text: str) -> str:
    """Escape a text, so that Markdown shows it as it is and makes no link of it."""
    return re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text)).replace("://", ":\\//")


def first_few(notes: Sequence[str], most: int = 6) -> list[str]:
    """Return at most `most` notes, followed by one that says how many more there are, if there are any."""
    return [*notes[:most], f"{len(notes) - most:,} more such notes are in --json."] if len(notes) > most else [*notes]


def caveats(flags: Iterable[Flag]) -> list[Flag]:
    """Return the flags to show on a row: all but the lack of a sensor, which is said once, above the table."""
    return [flag for flag in flags if flag is not Flag.NO_SENSOR]


def flag_names(flags: Iterable[Flag]) -> str:
    """Join the names of the flags to show on a row, with commas."""
    return ", ".join(caveats(flags))


def advice(flags: Iterable[Flag]) -> list[str]:
    """Return wrapped lines that give each distinct flag's name, and the advice that goes with it."""
    return paragraphs((f"{flag}: {flag.advice}" for flag in in_order(flags)), "  ")


def simulated_notice(devices: Iterable[Device]) -> list[str]:
    """Return a line that warns of simulated results if any of the devices is simulated, or else no line."""
    return [SIMULATED] if any(device.simulated for device in devices) else []


def sensor_notes(devices: Iterable[Device]) -> list[str]:
    """Return the notes that the devices' sensors have for a reader, without repeats."""
    return list(dict.fromkeys(device.sensor.note for device in devices if device.sensor and device.sensor.note))


def device_notes(devices: Sequence[Device]) -> list[str]:
    """Return the lines that warn of a simulated device, and that give the notes on the devices' sensors."""
    return simulated_notice(devices) + paragraphs(sensor_notes(devices))


def damage_notes(damage: Iterable[str]) -> list[str]:
    """Return wrapped lines that report each damaged file of a run, marked DAMAGED."""
    return paragraphs((f"DAMAGED: {note}" for note in damage), "  ")


def import_title(imported: Imported) -> str:
    """Write an imported run's heading: where it came from, how many logs it has, and which tools wrote them."""
    tools = dict.fromkeys(part.tool for part in imported.parts)
    files = {part.file for part in imported.parts}
    logs = f"{len(files):,} logs" if len(files) > 1 else "a log"
    return f"Imported from {imported.source}: {logs} of {' and '.join(tools)}"


def import_notes(manifest: Manifest) -> list[str]:
    """Return wrapped lines with the notes that importing a run's logs left, or none if it was not imported."""
    imported = manifest.imported
    return paragraphs((*imported.power_notes, *imported.notes) if imported else (), "  ")


def percent(share: float | None) -> str:
    """Write a share as a whole percentage, or `-` if it is unknown."""
    return "-" if share is None else f"{share:.0%}"


def rounded(value: float | None) -> str:
    """Write a number with no decimals, or `-` if it is unknown."""
    return "-" if value is None else f"{value:.0f}"


def blocks(*groups: Sequence[str]) -> str:
    """Join groups of lines into one text, with a blank line between the groups. Empty groups are skipped."""
    return "\n\n".join("\n".join(group) for group in groups if group)
