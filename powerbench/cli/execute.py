"""`powerbench exec` measures another program."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from powerbench.cli.common import (
    CarbonOption,
    CountersOption,
    DevicesOption,
    JsonOption,
    MetricsOption,
    PriceOption,
    PueOption,
    SensorOption,
    json_or_text,
    note,
)
from powerbench.core.errors import DiskError, PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.secret import API_KEY

HARNESS_FAILURE = 125
"""The exit status when powerbench itself fails. `env` and `timeout` use it too, since commands rarely do."""


def _print_include_folder(asked: bool) -> None:
    """Print the folder of the C header for marks and exit, if --include-dir was given."""
    if asked:
        from powerbench.marks import INCLUDE_FOLDER

        print(INCLUDE_FOLDER)
        raise typer.Exit


def execute(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments, after --.")],
    device: DevicesOption = None,
    sensor: SensorOption = None,
    runs: Annotated[int, typer.Option(min=1, help="Run it this many times, and add statistics.")] = 1,
    out: Annotated[Path | None, typer.Option(help="Write the report to this file, not to stderr.")] = None,
    save: Annotated[Path | None, typer.Option(help="Also store the readings, as a run, in this directory.")] = None,
    metrics: MetricsOption = None,
    counter: CountersOption = None,
    as_json: JsonOption = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Add the CPU's energy, where it can be read.")] = False,
    price: PriceOption = None,
    carbon_intensity: CarbonOption = None,
    pue: PueOption = None,
    include_dir: Annotated[
        bool,
        typer.Option(
            "--include-dir",
            help="Print the folder of powerbench_marks.h, with which C and CUDA programs mark their phases.",
            callback=_print_include_folder,
            is_eager=True,
        ),
    ] = False,
) -> None:
    """Measure any command's GPU energy: powerbench exec -- CMD."""
    from powerbench.core.clock import HostClock
    from powerbench.meter.child import CannotStartError, Launcher, environment_of, exit_like
    from powerbench.meter.command import measure_command
    from powerbench.meter.command_marks import CommandMarks
    from powerbench.meter.launchers import ranks_may_share_gpus, this_task
    from powerbench.meter.metrics_source import metrics_source
    from powerbench.meter.recorder import Recorder
    from powerbench.meter.scraper import scraping
    from powerbench.meter.targets import find_targets, with_cpu
    from powerbench.report import marked_command
    from powerbench.report.cost import rates
    from powerbench.report.meter_text import early_stop
    from powerbench.results.records import CommandResult
    from powerbench.store.files import writing
    from powerbench.store.job_folder import claim_place

    launcher = Launcher(command)
    command_shown = tuple(map(API_KEY.hidden_in, command))
    try:
        cost_rates = rates(price, carbon_intensity, pue)
        source = metrics_source(metrics, counter or (), devices_are_named=bool(device))
        targets = find_targets(device or (), environment_of(command), sensor)
        if cpu:
            targets, left_out = with_cpu(targets)
            if left_out:
                note(f"powerbench: the CPU is left out: {left_out}")
        flags = [Flag.SEVERAL_RANKS] if not device and ranks_may_share_gpus() else []
        if out is not None:
            # A wrong path is better refused now than after the command has run. A full disk may have room by then.
            with suppress(DiskError), writing(out):
                out.open("a").close()
        place = claim_place(save, "exec", this_task()) if save else None
        path = place.folder if place and not place.failure else None
        task = place.task if place else None
        recorder = Recorder(targets, HostClock(), path, command_shown, task)
        recorder.manifest = replace(recorder.manifest, metrics=source)
        with CommandMarks(recorder) as marks:
            with launcher.passing_signals(), recorder:
                if place and not recorder.began_storing:
                    note(f"powerbench: nothing is recorded: {place.failure or recorder.storage_failure}")
                with scraping(source, recorder.clock, marks.folder, note) as scrape_now:
                    idle, finished = measure_command(recorder, launcher, marks, runs, at_edge=scrape_now)
            marked = marks.result()
    except PowerbenchError as error:
        note(f"powerbench: {error}")
        raise typer.Exit(error.status if isinstance(error, CannotStartError) else HARNESS_FAILURE) from None
    # As in `subprocess`, a negative status stands for the signal that ended a process.
    signal_status = -(launcher.stopped_by or 0)
    if not finished:
        exit_like(signal_status)

    if marked.recording and marked.recording.measured:
        flags += marked.recording.measured.windows.run_flags
    finished = [replace(run, energies=tuple(energy.flagged(*flags) for energy in run.energies)) for run in finished]
    devices = {target.id: target.device for target in targets}
    saved = save if recorder.began_storing else None
    result = CommandResult(command_shown, devices, tuple(idle), tuple(finished), saved, recorder.failures)
    document = partial(marked_command.document, result, marked, cost_rates)
    report = json_or_text(as_json, document, partial(marked_command.render, result, marked, cost_rates))
    cut_short = len(finished) < runs
    if (out is not None or as_json) and cut_short and finished[-1].failure is None:
        note(f"powerbench: {early_stop(result)}")
    report_failure = _write_report(report, out)
    for left_out in marked.notes if out is not None and report_failure is None else ():
        note(f"powerbench: {left_out}")
    for reason in recorder.sensor_failures:
        note(f"powerbench: the sampler died: {reason}")
    if recorder.began_storing and recorder.storage_failure is not None:
        note(f"powerbench: the recording stopped early: {recorder.storage_failure}")
    if report_failure is not None:
        note(f"powerbench: {report_failure}")
    if finished[-1].status:
        exit_like(finished[-1].status)
    if cut_short:
        exit_like(signal_status or HARNESS_FAILURE)
    exit_like(0 if report_failure is None or isinstance(report_failure, DiskError) else HARNESS_FAILURE)


def _write_report(report: str, out: Path | None) -> PowerbenchError | None:
    """Write the report to `out`, or else to stderr. If `out` cannot be written, it goes to stderr: return why."""
    from powerbench.store.files import writing

    if out is None:
        note(report)
        return None
    try:
        with writing(out):
            out.write_text(report + "\n", encoding="utf-8")
    except PowerbenchError as error:
        note(report)
        return error
    return None
