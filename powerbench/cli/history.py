"""`powerbench history` has the commands that read and maintain a folder of checks."""

import os
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from powerbench.cli import verdicts
from powerbench.cli.common import JsonOption, json_or_text, note
from powerbench.core.errors import PowerbenchError

app = Typer(help="Report on a history of checks, and maintain it.", no_args_is_help=True, rich_markup_mode=None)
Folder = Annotated[Path, Argument(help="The history's folder.")]


@app.command(cls=verdicts.VerdictCommand)
def report(
    history: Folder,
    max_age_days: verdicts.MaxAge = verdicts.MAX_AGE_DAYS,
    as_of: Annotated[
        str | None, Option(help="Judge it as it was at the end of this day in UTC, 2026-12-25, or at an ISO 8601 time.")
    ] = None,
    reference: verdicts.ReferenceFile = None,
    junit: verdicts.Junit = None,
    prometheus: verdicts.Prometheus = None,
    html: verdicts.Html = None,
    as_json: JsonOption = False,
) -> None:
    """Judge every GPU by its history, and run nothing.

    Exits as `check` does.
    """
    from powerbench.health.diagnosis.assess import assess
    from powerbench.health.history import History
    from powerbench.health.reference.stored import References

    outputs = verdicts.VerdictOutputs(junit, prometheus, html, as_json)
    with outputs.reporting_failure():
        as_of_s = None if as_of is None else _parse_as_of(as_of)
        folder = History(history, as_of=as_of_s)
        if not folder.gpus():
            raise PowerbenchError(f"{history} holds no checks. `powerbench check --history {history}` adds one.")
        assessment = assess(folder, max_age_days=max_age_days, references=References(reference))
        if as_of is not None and not assessment.gpus and not assessment.errors:
            raise PowerbenchError(f"{history} had no GPU to judge as of {as_of}. Give a later date.")
    outputs.write_and_exit(assessment)


def _parse_as_of(text: str) -> float:
    """Return the date or time given to --as-of, in seconds since 1970.

    A day stands for its end, and today for now. A time with no zone is in UTC.
    """
    with suppress(ValueError):
        day = date.fromisoformat(text)
        now = datetime.now(UTC)
        end_of_day = datetime.combine(day, datetime.max.time(), UTC)
        return (now if day == now.date() else end_of_day).timestamp()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise PowerbenchError(f"--as-of {text[:40]!r} is no date. Write 2026-12-25, or 2026-12-25T18:00Z.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@app.command(cls=verdicts.VerdictCommand)
def accept(
    history: Folder,
    gpus: Annotated[list[str], Argument(help="UUIDs or their starts, hosts, or all.")],
    note: Annotated[str, Option(help="Why, such as 'new driver'.")],
    as_json: JsonOption = False,
) -> None:
    """Clear GPUs' findings, and take their state as the baseline.

    A missing GPU is retired.
    """
    from powerbench.health.diagnosis import assess
    from powerbench.health.history import History

    accepted = assess.accept(History(history), gpus, note)
    print(json_or_text(as_json, lambda: {"accepted": accepted}, lambda: "\n".join(accepted)))


@app.command(cls=verdicts.VerdictCommand)
def reference(
    history: Folder,
    out: Annotated[Path | None, Option(help="The file to write. Default: a new reference.json here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write what is normal for each model of GPU, for --reference.

    It is taken from the healthy GPUs of a history.
    """
    import msgspec

    from powerbench.health.history import History
    from powerbench.health.reference import stored
    from powerbench.health.reference_building import build
    from powerbench.health.report.references import render_written
    from powerbench.store.files import unused_name, write_output

    out = out or unused_name(Path("reference.json"))
    if os.path.isfile(out) and os.path.getsize(out):
        try:
            stored.read(out)
        except PowerbenchError as error:
            raise PowerbenchError(f"{out} exists, and cannot be read as references. Choose another name.") from error
    references, notes = build(History(history))
    write_output(out, stored.encode(references))
    document = {"file": str(out), "references": msgspec.to_builtins(references), "notes": notes}
    print(json_or_text(as_json, lambda: document, lambda: render_written(references, notes)))
    note(f"Stored in {out}. Pass it to `check`, `history report` or `fleet` with --reference.")


@app.command(cls=verdicts.VerdictCommand)
def prune(
    history: Folder,
    keep_days: Annotated[int, Option(min=0, max=100_000, help="Traces that are older are deleted.")],
    as_json: JsonOption = False,
) -> None:
    """Delete old traces, and keep their summaries.

    No verdict changes.
    """
    from powerbench.core.formats import in_bytes
    from powerbench.health.history import History

    cutoff_s = time.time() - timedelta(days=keep_days).total_seconds()
    runs, size_bytes = History(history).prune(cutoff_s)
    summary = f"Deleted {runs} traces, of {in_bytes(size_bytes)}."
    print(json_or_text(as_json, lambda: {"runs": runs, "bytes": size_bytes}, lambda: summary))
