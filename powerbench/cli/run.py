"""`powerbench run`."""

from pathlib import Path
from typing import Annotated

import typer

from powerbench.cli.common import (
    BackendOption,
    DeviceOption,
    JsonOption,
    note,
    rendered,
    status_of,
    unwind_on_termination,
)
from powerbench.cli.show import show
from powerbench.records.errors import PowerbenchError


def run(
    plan: Annotated[str | None, typer.Argument(help="quick (the default), idle, or a TOML file.")] = None,
    device: DeviceOption = None,
    backend: BackendOption = None,
    out: Annotated[Path | None, typer.Option(help="The run directory. Default: a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish a run: --resume DIR.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and run nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure idle, Pi and GEMM energy, or a plan of your own."""
    import shlex

    import msgspec

    from powerbench.campaign.prepare import prepare
    from powerbench.cli.progress import showing_progress
    from powerbench.report import documents
    from powerbench.report.plan_text import render_plan
    from powerbench.store.files import MANIFEST

    unwind_on_termination()
    prepared = prepare(plan, device, backend, out, resume)
    if dry_run:
        document = {
            "device": documents.device(prepared.rig.device),
            "plan": msgspec.to_builtins(prepared.plan),
            "least_s": prepared.plan.least_s(),
        }
        print(rendered(as_json, lambda: document, lambda: render_plan(prepared.manifest, prepared.plan)))
        return

    path = prepared.directory()
    try:
        with showing_progress(prepared.plan) as progress:
            prepared.carry_out(path, progress)
    except (PowerbenchError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        note("powerbench: stopped" if stopped else f"powerbench: {error}")
        if (path / MANIFEST).exists():
            note(f"Finished trials are kept. For the rest: powerbench run --resume {shlex.quote(str(path))}")
        raise typer.Exit(status_of(error) if isinstance(error, KeyboardInterrupt) else 1) from None
    show(path, as_json)
    note(f"Stored in {path}")
