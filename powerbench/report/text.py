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


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """A table's lines. `rich.table` takes a millisecond a row, and a recording can have 100,000."""
    body = [[printable(text) for text in row] for row in rows]
    shown = Table(header, body).shown()
    widths = {at: max(cell_len(row[at]) for row in (header, *body)) for at in shown}

    def padded(text: str, at: int) -> str:
        room = " " * (widths[at] - cell_len(text))
        return text + room if at in left else room + text

    lines = ["  ".join(padded(row[at], at) for at in shown).rstrip() for row in (header, *body)]
    return [lines[0], "-" * (sum(widths.values()) + 2 * len(shown) - 2), *lines[1:]]


def paragraph(text: str, indent: str = "") -> list[str]:
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 100)
    return textwrap.wrap(
        printable(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def paragraphs(texts: Iterable[str], indent: str = "") -> list[str]:
    return [line for text in texts for line in paragraph(text, indent)]


def in_markdown(text: str) -> str:
    """A text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text)).replace("://", ":\\//")


def first_few(notes: Sequence[str], most: int = 6) -> list[str]:
    return [*notes[:most], f"{len(notes) - most:,} more such notes are in --json."] if len(notes) > most else [*notes]


def caveats(flags: Iterable[Flag]) -> list[Flag]:
    """The flags to show on a row. That a device has no sensor is said once, above the table."""
    return [flag for flag in flags if flag is not Flag.NO_SENSOR]


def flag_names(flags: Iterable[Flag]) -> str:
    return ", ".join(caveats(flags))


def advice(flags: Iterable[Flag]) -> list[str]:
    return paragraphs((f"{flag}: {flag.advice}" for flag in in_order(flags)), "  ")


def simulated_notice(devices: Iterable[Device]) -> list[str]:
    return [SIMULATED] if any(device.simulated for device in devices) else []


def sensor_notes(devices: Iterable[Device]) -> list[str]:
    return list(dict.fromkeys(device.sensor.note for device in devices if device.sensor and device.sensor.note))


def device_notes(devices: Sequence[Device]) -> list[str]:
    """What a reader must know of where the figures come from."""
    return simulated_notice(devices) + paragraphs(sensor_notes(devices))


def damage_notes(damage: Iterable[str]) -> list[str]:
    return paragraphs((f"DAMAGED: {note}" for note in damage), "  ")


def import_title(imported: Imported) -> str:
    tools, files = (dict.fromkeys(getattr(part, name) for part in imported.parts) for name in ("tool", "file"))
    logs = f"{len(files):,} logs" if len(files) > 1 else "a log"
    return f"Imported from {imported.source}: {logs} of {' and '.join(tools)}"


def import_notes(manifest: Manifest) -> list[str]:
    imported = manifest.imported
    return paragraphs((*imported.power_notes, *imported.notes) if imported else (), "  ")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def whole(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"


def blocks(*groups: Sequence[str]) -> str:
    """Groups of lines, with a blank line between those that have any."""
    return "\n\n".join("\n".join(group) for group in groups if group)
