"""`powerbench show`."""

from pathlib import Path
from typing import Annotated

import typer

from powerbench.cli.common import JsonOption, rendered


def show(run: Annotated[Path, typer.Argument(help="A run directory.")], as_json: JsonOption = False) -> None:
    """Print a stored run. It needs no GPU."""
    from powerbench.report import documents
    from powerbench.report.derive import derive
    from powerbench.report.meter_text import render_recording
    from powerbench.report.plan_text import render_run
    from powerbench.store.reader import open_run

    result = derive(open_run(run))
    plan = result.manifest.plan
    print(
        rendered(
            as_json,
            lambda: documents.run(result),
            lambda: render_recording(result) if plan is None else render_run(result, plan),
        )
    )
