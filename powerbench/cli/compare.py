"""`powerbench compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from powerbench.cli.common import JsonOption, note, rendered
from powerbench.core.errors import PowerbenchError
from powerbench.core.percentages import percentage


def compare(
    a: Annotated[Path, Argument(help="The run to compare with.")],
    b: Annotated[Path, Argument(help="The run whose change is given.")],
    margin: Annotated[str, Option(help="A change that is surely within this is the same.")] = "5%",
    as_json: JsonOption = False,
    fail_above: Annotated[
        str | None, Option(help="Exit 1 if any energy surely rose by more than this, as in 2%, and 3 if it may have.")
    ] = None,
    markdown: Annotated[Path | None, Option(help="Also write a short table, for a pull request, to this file.")] = None,
    per: Annotated[
        str | None, Option(metavar="UNIT", help="The counted unit to go by, such as tokens. Default: every one.")
    ] = None,
    allow_flag: Annotated[
        list[str] | None, Option(metavar="FLAG", help="Judge figures that have this flag too. May be repeated.")
    ] = None,
) -> None:
    """Give the change in power, time and energy between two runs.

    The change is from run A to run B, and covers all that both measured.
    """
    from powerbench.report import comparison, comparison_text
    from powerbench.report.gate import STATUS, allowed_flags, gate
    from powerbench.results.loading import load_run
    from powerbench.store.files import write_output

    judged = None
    try:
        limit = None if fail_above is None else percentage("--fail-above", fail_above)
        same_within = percentage("--margin", margin)
        allowed = allowed_flags("--allow-flag", allow_flag or ())
        ours, theirs = load_run(a), load_run(b)
        compared = comparison.compare(ours.result, theirs.result, same_within, per)
        judged = None if limit is None else gate(ours.result, theirs.result, compared, limit, allowed)
        found = ours, theirs, compared, judged
        print(rendered(as_json, lambda: comparison_text.document(*found), lambda: comparison_text.render(*found)))
        if markdown is not None:
            write_output(markdown, comparison_text.markdown(*found).encode())
    except PowerbenchError as error:
        if fail_above is None:
            raise
        # Here 1 means that energy rose.
        note(f"powerbench: {error}")
        raise Exit((judged and judged.status) or STATUS["unresolved"]) from None
    if judged is not None:
        raise Exit(judged.status)
