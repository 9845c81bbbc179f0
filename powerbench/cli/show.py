"""`powerbench show`."""

from pathlib import Path
from typing import Annotated

import typer

from powerbench.cli.common import JsonOption, rendered


def show(run: Annotated[Path, typer.Argument(help="A run directory.")], as_json: JsonOption = False) -> None:
    """Print a stored run. It needs no GPU."""
    from powerbench.report import crossover_text, documents
    from powerbench.report.derive import derive
    from powerbench.report.meter_text import render_recording
    from powerbench.report.plan_text import render_run
    from powerbench.store.crossover import is_crossover, open_crossover
    from powerbench.store.reader import open_run

    if is_crossover(run):
        runs = [derive(each) for each in open_crossover(run)]
        print(rendered(as_json, lambda: crossover_text.document(run, runs), lambda: crossover_text.render(runs)))
        return
    result = derive(open_run(run))
    plan = result.manifest.plan
    print(
        rendered(
            as_json,
            lambda: documents.run(result),
            lambda: render_recording(result) if plan is None else render_run(result, plan),
        )
    )
