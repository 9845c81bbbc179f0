"""`powerbench exec` measures another program."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from powerbench.cli.common import (
    CarbonOption,
    DevicesOption,
    JsonOption,
    PriceOption,
    PueOption,
    SensorOption,
    json_or_text,
    note,
)
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag

HARNESS_FAILURE = 125
"""The exit status when powerbench itself fails. `env` and `timeout` use it too, since commands rarely do."""


def execute(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments, after --.")],
    device: DevicesOption = None,
    sensor: SensorOption = None,
    runs: Annotated[int, typer.Option(min=1, help="Run it this many times, and add statistics.")] = 1,
    out: Annotated[Path | None, typer.Option(help="Write the report to this file, not to stderr.")] = None,
    save: Annotated[Path | None, typer.Option(help="Also store the readings, as a run, in this directory.")] = None,
    as_json: JsonOption = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Add the CPU's energy, where it can be read.")] = False,
    price: PriceOption = None,
    carbon_intensity: CarbonOption = None,
    pue: PueOption = None,
) -> None:
    """Measure any command's GPU energy: powerbench exec -- CMD."""
    from powerbench.core.clock import HostClock
    from powerbench.meter.child import CannotStartError, Launcher, environment_of, exit_like
    from powerbench.meter.command import measure_command
    from powerbench.meter.launchers import ranks_may_share_gpus, this_task
    from powerbench.meter.recorder import Recorder
    from powerbench.meter.targets import find_targets, with_cpu
    from powerbench.report import documents
    from powerbench.report.cost import rates
    from powerbench.report.meter_text import early_stop, render_command
    from powerbench.results.records import CommandResult
    from powerbench.store.files import writing
    from powerbench.store.job_folder import claim_directory

    launcher = Launcher(command)
    try:
        cost_rates = rates(price, carbon_intensity, pue)
        targets = find_targets(device or (), environment_of(command), sensor)
        if cpu:
            targets, left_out = with_cpu(targets)
            if left_out:
                note(f"powerbench: the CPU is left out: {left_out}")
        flags = [Flag.SEVERAL_RANKS] if not device and ranks_may_share_gpus() else []
        if out is not None:
            # Better to fail now than after the command has run.
            with writing(out):
                out.open("a").close()
        task = this_task() if save else None
        path = save and claim_directory(save, "exec", task)
        with launcher.passing_signals(), Recorder(targets, HostClock(), path, command, task) as recorder:
            idle, finished = measure_command(recorder, launcher, runs, flags)
    except PowerbenchError as error:
        note(f"powerbench: {error}")
        raise typer.Exit(error.status if isinstance(error, CannotStartError) else HARNESS_FAILURE) from None
    # As in `subprocess`, a negative status stands for the signal that ended a process.
    signal_status = -(launcher.stopped_by or 0)
    if not finished:
        exit_like(signal_status)

    devices = {target.id: target.device for target in targets}
    result = CommandResult(tuple(command), devices, tuple(idle), tuple(finished), save, recorder.failures)
    document = partial(documents.command, result, cost_rates)
    report = json_or_text(as_json, document, partial(render_command, result, cost_rates))
    cut_short = len(finished) < runs
    failure = recorder.storage_failure
    if (out is not None or as_json) and cut_short and finished[-1].failure is None:
        note(f"powerbench: {early_stop(result)}")
    if out is not None:
        try:
            with writing(out):
                out.write_text(report + "\n", encoding="utf-8")
        except PowerbenchError as error:
            failure = error
            # The report goes to stderr instead, so that it is not lost.
            out = None
    if out is None:
        note(report)
    for reason in recorder.sensor_failures:
        note(f"powerbench: the sampler died: {reason}")
    if failure is not None:
        note(f"powerbench: {failure}")
    if finished[-1].status:
        exit_like(finished[-1].status)
    if cut_short:
        exit_like(signal_status or HARNESS_FAILURE)
    exit_like(HARNESS_FAILURE if failure else 0)
