"""`powerbench compare` gives the change between two runs, and can gate on it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from powerbench.cli.common import JsonOption, json_or_text, note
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
    from powerbench.profiler import changes as profile_changes
    from powerbench.report import comparison, comparison_text
    from powerbench.report.gate import STATUS, allowed_flags, gate
    from powerbench.results.loading import load_run
    from powerbench.store.files import write_output

    gated = None
    try:
        limit = None if fail_above is None else percentage("--fail-above", fail_above)
        same_within = percentage("--margin", margin)
        allowed = allowed_flags("--allow-flag", allow_flag or ())
        run_a = load_run(a)
        run_b = load_run(b)
        changes = comparison.compare(run_a.result, run_b.result, same_within, per)
        if limit is not None:
            gated = gate(run_a.result, run_b.result, changes, limit, allowed)
        of_step = profile_changes.step_changes(run_a.result, run_b.result, per)

        def document() -> dict[str, Any]:
            """Return the comparison's keys of --json, and for two profiles, where their step changed."""
            return comparison_text.document(run_a, run_b, changes, gated) | {"profile": of_step and asdict(of_step)}

        def text() -> str:
            """Write the comparison, and where a profiled step changed, unless a gate's verdict is to end the text."""
            compared = comparison_text.render(run_a, run_b, changes, gated)
            return compared if gated or not of_step else f"{compared}\n\n{profile_changes.render(of_step)}"

        print(json_or_text(as_json, document, text))
        if markdown is not None:
            write_output(markdown, comparison_text.markdown(run_a, run_b, changes, gated).encode())
    except PowerbenchError as error:
        if fail_above is None:
            raise
        # Under a gate, 1 means that energy rose, so an error exits as unresolved. A rise that was shown still stands.
        note(f"powerbench: {error}")
        gate_status = 0 if gated is None else gated.status
        raise Exit(gate_status or STATUS["unresolved"]) from None
    if gated is not None:
        raise Exit(gated.status)
