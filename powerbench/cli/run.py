"""`powerbench run`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from powerbench.cli import plan_options as shared
from powerbench.cli.common import (
    BackendOption,
    DeviceOption,
    JsonOption,
    SensorOption,
    note,
    rendered,
    status_of,
    unwind_on_termination,
)
from powerbench.cli.report import NAME, write_report
from powerbench.cli.show import print_result
from powerbench.core.errors import PowerbenchError

if TYPE_CHECKING:
    from powerbench.campaign.prepare import Prepared

_PAGE_MODULES = (
    "powerbench.report.pages.runs",
    "powerbench.report.figures.every",
    "matplotlib.backends.backend_svg",
    "matplotlib.style",
    "scipy.special",
)


def run(
    plan: Annotated[
        str | None,
        typer.Argument(help="quick (the default), idle, patterns, paper, training, shapes, nightly, or a TOML file."),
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
    from powerbench.campaign.prepare import prepare
    from powerbench.workloads.options import with_options

    engine = {"dtype": dtype, "unit": unit, "kernel": kernel, "accumulate": accumulate}
    for_gemm = {k: v for k, v in (engine | {"size": size, "regime": regime, "sms": sms}).items() if v is not None}
    changed = study or for_gemm or rounds is not None
    change = partial(with_options, rounds=rounds, study=study, for_gemm=for_gemm) if changed else None
    with beside_user_code():
        prepared = prepare(plan, device, backend, out, resume, change, sensor)
    carry_out(prepared, dry_run, as_json, report)


@contextmanager
def beside_user_code() -> Iterator[None]:
    """A benchmark may print, and may change the working directory."""
    with redirect_stdout(sys.stderr), chdir("."):
        yield


def carry_out(prepared: "Prepared", dry_run: bool, as_json: bool, report: bool) -> None:
    import msgspec

    from powerbench.report import documents
    from powerbench.report.plan_text import render_plan

    if dry_run:
        expected = prepared.footprint
        document = {"device": documents.device(prepared.rig.device), "plan": msgspec.to_builtins(prepared.plan)}
        document |= vars(expected)
        print(rendered(as_json, lambda: document, lambda: render_plan(prepared.manifest, prepared.plan, expected)))
        return
    path = prepared.directory()
    store_run(prepared, path, _PAGE_MODULES if report else ())
    show_stored(path, as_json, report)


def show_stored(path: Path, as_json: bool, report: bool) -> None:
    """Prints a run that has just ended, and writes its page."""
    from powerbench.results.loading import load_run

    loaded = load_run(path)
    print_result(loaded.result, as_json)
    note(f"Stored in {path}")
    if report:
        write_report([loaded], path / NAME, fork=True)
        note(f"Report: {path / NAME}")
    if loaded.result.manifest.failures:
        raise typer.Exit(1)


def store_run(prepared: "Prepared", path: Path, modules: Sequence[str] = ()) -> None:
    """Carries a run out, and imports `modules` while the GPU idles. If it stops, this says how to finish it."""
    import shlex

    from powerbench.cli.progress import showing_progress
    from powerbench.store.files import MANIFEST

    unwind_on_termination()
    try:
        with showing_progress(prepared.footprint) as progress, beside_user_code():
            prepared.carry_out(path, progress, [lambda: [*map(import_module, modules)]])
    except (PowerbenchError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        note("powerbench: stopped" if stopped else f"powerbench: {error}")
        if (path / MANIFEST).exists():
            note(f"Finished trials are kept. For the rest: powerbench run --resume {shlex.quote(str(path))}")
        raise typer.Exit(status_of(error) if isinstance(error, KeyboardInterrupt) else 1) from None
