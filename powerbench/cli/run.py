"""`powerbench run` measures a plan. The other commands that measure a plan share its steps."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from powerbench.cli import plan_options as shared
from powerbench.cli.common import BackendOption, DeviceOption, JsonOption, SensorOption, json_or_text, note
from powerbench.cli.report import PAGE_NAME, write_report
from powerbench.cli.show import print_result
from powerbench.cli.stopping import status_of, unwind_on_termination
from powerbench.core.errors import PowerbenchError
from powerbench.core.process_state import ProcessState

if TYPE_CHECKING:
    from powerbench.campaign.prepare import Prepared

_PAGE_MODULES = (
    "powerbench.report.pages.runs",
    "powerbench.report.figures.every",
    "matplotlib.backends.backend_svg",
    "matplotlib.style",
    "scipy.special",
)
"""The slow imports that a run's page needs. They are loaded while the GPU idles, so that the page comes sooner."""


def run(
    plan: Annotated[
        str | None,
        typer.Argument(
            help="quick (the default), idle, costs, patterns, memory-patterns, paper, training, shapes, nightly, or a "
            "TOML file."
        ),
    ] = None,
    device: DeviceOption = None,
    backend: BackendOption = None,
    sensor: SensorOption = None,
    out: shared.Out = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish a run: --resume DIR.")] = False,
    dry_run: shared.DryRun = False,
    report: shared.Report = True,
    as_json: JsonOption = False,
    rounds: shared.Rounds = None,
    study: Annotated[
        bool, typer.Option("--study", help="Use the published study's ten rounds, counts of ops and 300 s holds.")
    ] = False,
    dtype: shared.Dtype = None,
    unit: shared.Unit = None,
    kernel: shared.Kernel = None,
    accumulate: shared.Accumulate = None,
    size: shared.Size = None,
    regime: shared.Regime = None,
    sms: shared.Sms = None,
) -> None:
    """Measure idle, Pi and GEMM energy, or run another plan.

    A plan is built in, such as the study of input patterns, or is a TOML file of your own.
    """
    from powerbench.starting import prepare
    from powerbench.workloads.options import with_options

    engine = {"dtype": dtype, "unit": unit, "kernel": kernel, "accumulate": accumulate}
    op = {"size": size, "regime": regime, "sms": sms}
    for_gemm = {name: value for name, value in (engine | op).items() if value is not None}
    changed = study or for_gemm or rounds is not None
    change = partial(with_options, rounds=rounds, study=study, for_gemm=for_gemm) if changed else None
    with shielded_from_user_code():
        prepared = prepare(plan, device, backend, out, resume, change, sensor)
    run_prepared(prepared, dry_run, as_json, report)


@contextmanager
def shielded_from_user_code() -> Iterator[None]:
    """Send what the user's code prints to stderr, and restore the working directory and `sys.argv` after it."""
    with redirect_stdout(sys.stderr), ProcessState().entered():
        yield


def run_prepared(prepared: "Prepared", dry_run: bool, as_json: bool, report: bool) -> None:
    """Measure a prepared plan, store it and print its results. With `dry_run`, only print what it would measure."""
    import msgspec

    from powerbench.report import documents
    from powerbench.report.plan_text import render_plan

    if dry_run:
        expected = prepared.footprint
        document = {"device": documents.device(prepared.rig.device), "plan": msgspec.to_builtins(prepared.plan)}
        document |= vars(expected)
        print(json_or_text(as_json, lambda: document, lambda: render_plan(prepared.manifest, prepared.plan, expected)))
        return
    path = prepared.directory()
    measure_and_store(prepared, path, _PAGE_MODULES if report else ())
    show_new_run(path, as_json, report)


def show_new_run(path: Path, as_json: bool, report: bool) -> None:
    """Print a run that has just ended, write its page if `report` is set, and exit with 1 if any of it failed."""
    from powerbench.results.loading import load_run

    loaded = load_run(path)
    print_result(loaded.result, as_json)
    note(f"Stored in {path}")
    if report:
        write_report([loaded], path / PAGE_NAME, fork=True)
        note(f"Report: {path / PAGE_NAME}")
    if loaded.result.manifest.failures:
        raise typer.Exit(1)


def measure_and_store(
    prepared: "Prepared", path: Path, modules: Sequence[str] = (), resume_command: str | None = None
) -> None:
    """Measure a prepared plan into the folder `path`, showing progress. If it stops early, say how to resume, and exit.

    The `modules` are imported while the GPU idles. A `resume_command` is for a run that `run --resume` cannot finish.
    """
    import shlex

    from powerbench.cli.progress import showing_progress
    from powerbench.store.files import MANIFEST

    unwind_on_termination()
    try:
        with showing_progress(prepared.footprint) as progress, shielded_from_user_code():
            prepared.carry_out(path, progress, [lambda: [*map(import_module, modules)]])
    except (PowerbenchError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        note("powerbench: stopped" if stopped else f"powerbench: {error}")
        if (path / MANIFEST).exists():
            resume_command = resume_command or f"powerbench run --resume {shlex.quote(str(path))}"
            note(f"Finished trials are kept. For the rest: {resume_command}")
        raise typer.Exit(status_of(error) if isinstance(error, KeyboardInterrupt) else 1) from None
