"""`powerbench import`."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, note, status_of, unwind_on_termination
from powerbench.cli.show import print_result
from powerbench.core.errors import PowerbenchError


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


class Scope(StrEnum):
    CHIP = "chip"
    BOARD = "board"
    MODULE = "module"
    WALL = "wall"


class ImportCommand(TyperCommand):
    """Ends its help with the table of formats, which is loaded only then."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from powerbench.importers import FORMAT_NAMES

        with formatter.section("Formats"):
            for name in FORMAT_NAMES:
                formatter.write_text(name)


def import_(
    path: Annotated[Path, Argument(help="A log, a folder of logs, or - for the standard input.")],
    out: shared.Out = None,
    marks: Annotated[Path | None, Option(help="A CSV file of name, start and end. Each gets its energy.")] = None,
    interval: Annotated[str | None, Option(help="The time between rows with no timestamp: 100ms, or 1s.")] = None,
    device: Annotated[str | None, Option(help="Only the GPU with this index or UUID.")] = None,
    power_column: Annotated[
        str | None, Option(help="Such as power.draw.instant, or a,b with one for each GPU.")
    ] = None,
    power_unit: Annotated[str | None, Option(help="W, mW, uW or kW. Default: as the log says.")] = None,
    time_column: Annotated[
        str | None, Option(help="The column of times, or date,time if they are apart, or none.")
    ] = None,
    time_unit: Annotated[str | None, Option(help="ns, us, ms, s, min, h or d. Default: as the log says.")] = None,
    gpu_column: Annotated[
        str | None, Option(help="The columns that tell GPUs apart, as in host,slot, or none.")
    ] = None,
    scope: Annotated[Scope | None, Option(help="What the power covers. Default: as the format tells.")] = None,
    columns: Annotated[str | None, Option(help="Names for a log with no header: timestamp,power.draw.")] = None,
    gpus: Annotated[int | None, Option(min=1, max=255, help="How many GPUs take turns, if no column tells.")] = None,
    date_order: Annotated[DateOrder | None, Option(help="How to read 1/2/2024.")] = None,
    decimal: Annotated[Decimal | None, Option(help="How to read 1,234.")] = None,
    timezone: Annotated[str | None, Option(help="The zone of the log or the marks, whichever tells none.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a power log, or a folder of them, into a run."""
    with _quick_start():
        from powerbench.core.formats import printable
        from powerbench.importers import SECONDS_PER_UNIT, WATTS_PER_UNIT, ImportOptions, import_logs
        from powerbench.results.derive import derive
        from powerbench.store.reader import open_run

    options = ImportOptions(
        interval_s=None if interval is None else _seconds(interval),
        columns=tuple(columns.split(",")) if columns else (),
        power_column=power_column,
        time_column=time_column,
        gpu_column=gpu_column,
        power_unit=_unit(power_unit, WATTS_PER_UNIT, "--power-unit takes W, mW, uW or kW"),
        time_unit=_unit(time_unit, SECONDS_PER_UNIT, "--time-unit takes ns, us, ms, s, min, h or d"),
        scope=None if scope is None else scope.value,
        gpus=gpus,
        device=device,
        day_first=None if date_order is None else date_order is DateOrder.DMY,
        decimal_comma=None if decimal is None else decimal is Decimal.COMMA,
        timezone=None if timezone is None else _zone(timezone),
    )
    unwind_on_termination()
    try:
        stored = import_logs(path, marks, options, out)
    except KeyboardInterrupt as interrupt:
        note("powerbench: stopped, and nothing was stored")
        raise Exit(status_of(interrupt)) from None
    try:
        print_result(derive(open_run(stored)), as_json)
    except KeyboardInterrupt as interrupt:
        raise Exit(status_of(interrupt)) from None
    finally:
        note(printable(f"Stored in {stored}"))


@contextmanager
def _quick_start() -> Iterator[None]:
    """Loads modules without looking for garbage among them, then or later, which takes a tenth of a short import."""
    # BLAS is not used, and its threads would spin on the cores that read the log.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _unit(text: str | None, known: dict[str, float], message: str) -> str | None:
    if text is None:
        return None
    if (unit := text.strip().lower().replace("µ", "u")) not in known:
        raise PowerbenchError(f"{message}, not {text!r}")
    return unit


def _seconds(text: str) -> float:
    found = re.fullmatch(r"\s*(\d*\.?\d+)\s*(ms|s|min)?\s*", text)
    seconds = float(found[1]) * {"ms": 1e-3, "min": 60.0}.get(found[2], 1.0) if found else 0.0
    if found is None or not 0.001 <= seconds <= 86_400:
        raise PowerbenchError("--interval takes a time from 1ms to a day, such as 100ms or 1s")
    if found[2] is None and seconds >= 100:
        raise PowerbenchError(f"--interval {found[1]} needs its unit: {found[1]}ms, as dcgmi counts, or {found[1]}s")
    return seconds


def _zone(text: str) -> tzinfo:
    from dateutil import tz

    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", text):
        return tz.tzoffset(None, int(f"{offset[1]}1") * (3600 * int(offset[2]) + 60 * int(offset[3] or 0)))
    if not re.fullmatch(r"UTC|[A-Za-z]+(/[\w+-]+)+", text) or (zone := tz.gettz(text)) is None:
        raise PowerbenchError(
            f"--timezone takes UTC, an offset such as +01:00, or a name such as Europe/Paris, not {text!r}"
        )
    return zone
