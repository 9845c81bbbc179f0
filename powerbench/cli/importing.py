"""`powerbench import`."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option
from typer.core import TyperCommand

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, note
from powerbench.cli.show import print_result
from powerbench.cli.stopping import status_of, unwind_on_termination
from powerbench.cli.timezones import parse_timezone
from powerbench.core.errors import PowerbenchError

_LIKELY_MILLISECONDS = 100
"""dcgmi takes its interval in milliseconds, so a number from this one on is ambiguous without a unit."""


class DateOrder(StrEnum):
    """The choices of --date-order."""

    DMY = "dmy"
    MDY = "mdy"


class DecimalMark(StrEnum):
    """The choices of --decimal."""

    POINT = "point"
    COMMA = "comma"


class PowerScope(StrEnum):
    """The choices of --scope."""

    CHIP = "chip"
    BOARD = "board"
    MODULE = "module"
    WALL = "wall"


class ImportCommand(TyperCommand):
    """A command whose help ends with the list of log formats, which is loaded only when help is asked for."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from powerbench.importers import FORMAT_NAMES

        with formatter.section("Formats"):
            for name in FORMAT_NAMES:
                formatter.write_text(name)


def import_(
    path: Annotated[Path | None, Argument(help="A log, a folder of logs, or - for the standard input.")] = None,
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
    scope: Annotated[PowerScope | None, Option(help="What the power covers. Default: as the format tells.")] = None,
    columns: Annotated[str | None, Option(help="Names for a log with no header: timestamp,power.draw.")] = None,
    gpus: Annotated[int | None, Option(min=1, max=255, help="How many GPUs take turns, if no column tells.")] = None,
    date_order: Annotated[DateOrder | None, Option(help="How to read 1/2/2024.")] = None,
    decimal: Annotated[DecimalMark | None, Option(help="How to read 1,234.")] = None,
    timezone: Annotated[str | None, Option(help="The zone of the log or the marks, whichever tells none.")] = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Read dcgm-exporter's history from this server, in place of a log.")
    ] = None,
    start: Annotated[str | None, Option(help="With --prometheus: now-7d, or 2026-03-02T00:00Z.")] = None,
    end: Annotated[str | None, Option(help="With --prometheus: a time as for --start. Default: now.")] = None,
    by: Annotated[
        str | None, Option(metavar="LABELS", help="Total a history by labels: hpc_job, or namespace,pod.")
    ] = None,
    select: Annotated[
        list[str] | None,
        Option(metavar="LABEL=VALUE", help="Only a history's GPUs that have this label. * stands for any text."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn power logs, or a Prometheus server's history, into a run."""
    # Every command loads this module, so the slow imports wait until here.
    with _quick_start():
        from powerbench.cli.import_history import parse_labels, parse_selection, server_range
        from powerbench.core.formats import printable
        from powerbench.importers import (
            SECONDS_PER_UNIT,
            WATTS_PER_UNIT,
            ImportOptions,
            import_from_server,
            import_logs,
        )
        from powerbench.results.derive import derive
        from powerbench.store.reader import open_run

    options = ImportOptions(
        interval_s=None if interval is None else _parse_interval_s(interval),
        columns=tuple(columns.split(",")) if columns else (),
        power_column=power_column,
        time_column=time_column,
        gpu_column=gpu_column,
        power_unit=_parse_unit(power_unit, WATTS_PER_UNIT, "--power-unit takes W, mW, uW or kW"),
        time_unit=_parse_unit(time_unit, SECONDS_PER_UNIT, "--time-unit takes ns, us, ms, s, min, h or d"),
        scope=None if scope is None else scope.value,
        gpus=gpus,
        device=device,
        day_first=None if date_order is None else date_order is DateOrder.DMY,
        decimal_comma=None if decimal is None else decimal is DecimalMark.COMMA,
        timezone=None if timezone is None else parse_timezone(timezone),
        by=parse_labels(by),
        select=tuple(map(parse_selection, select or ())),
    )
    if (path is None) == (prometheus is None):
        raise BadParameter("import takes either a log, or a server's address as --prometheus")
    if prometheus is None and (start, end) != (None, None):
        raise PowerbenchError("a log is imported whole. Leave out --start and --end.")
    unwind_on_termination()
    try:
        if path is None:
            server = server_range(prometheus or "", start, end, options.timezone)
            stored = import_from_server(server, marks, options, out)
        else:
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
    """Load modules without collecting garbage among them, then or later, which saves a tenth of an import's time."""
    # BLAS is not used, and its idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        # Arrow would load it later anyway.
        import pandas  # noqa: F401

        yield
    finally:
        gc.freeze()
        gc.enable()


def _parse_unit(text: str | None, known: dict[str, float], message: str) -> str | None:
    """Return a unit in lower case, or None if none is given. Refuse one that is not `known`, with `message`."""
    if text is None:
        return None
    unit = text.strip().lower().replace("µ", "u")
    if unit not in known:
        raise PowerbenchError(f"{message}, not {text!r}")
    return unit


def _parse_interval_s(text: str) -> float:
    """Return the seconds in a value of --interval, such as 100ms. A small number with no unit is seconds."""
    interval = re.fullmatch(r"\s*(\d*\.?\d+)\s*(ms|s|min)?\s*", text)
    number, unit = interval.groups() if interval else ("0", None)
    seconds = float(number) * {"ms": 1e-3, "min": 60.0}.get(unit or "s", 1.0)
    if not 0.001 <= seconds <= 86_400:
        raise PowerbenchError("--interval takes a time from 1ms to a day, such as 100ms or 1s")
    if unit is None and seconds >= _LIKELY_MILLISECONDS:
        raise PowerbenchError(f"--interval {number} needs its unit: {number}ms, as dcgmi counts, or {number}s")
    return seconds
