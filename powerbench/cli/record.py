"""`powerbench record` stores sensor readings, and runs no work of its own."""

import math
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    note,
)
from powerbench.cli.show import show
from powerbench.cli.stopping import unwind_on_termination
from powerbench.core.clock import NS
from powerbench.core.errors import PowerbenchError, SensorError

if TYPE_CHECKING:
    from powerbench.meter.recorder import Recorder

_DISPLAY_LAG_NS = 6 * NS // 10
"""The sampler empties the driver's buffer twice a second, so the display runs this far behind."""
_REFRESH_S = 1.0
"""How often the display is redrawn. It shows the mean of the last second."""


def record(
    device: DevicesOption = None,
    sensor: SensorOption = None,
    duration: Annotated[float | None, typer.Option(help="Seconds to record. Default: until Ctrl-C.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run directory. Default: a new one under runs/.")] = None,
    metrics: MetricsOption = None,
    counter: CountersOption = None,
    as_json: JsonOption = False,
    price: PriceOption = None,
    carbon_intensity: CarbonOption = None,
    pue: PueOption = None,
) -> None:
    """Watch GPUs with a live display, and store the readings."""
    from powerbench.meter.metrics_source import metrics_source
    from powerbench.meter.recorder import Recorder
    from powerbench.meter.scraper import scraping
    from powerbench.meter.targets import clock_for, find_targets
    from powerbench.report.cost import rates
    from powerbench.store.files import new_directory

    # Bad rates are refused now, and not once the recording is over.
    rates(price, carbon_intensity, pue)
    if duration is not None and not 0 < duration < math.inf:
        raise PowerbenchError("--duration must be a positive number of seconds")
    source = metrics_source(metrics, counter or (), devices_are_named=bool(device))
    unwind_on_termination()
    targets = find_targets(device or (), sensor=sensor)
    if not any(target.sources for target in targets):
        raise SensorError("there is no power sensor to record. Run `powerbench doctor`, or try `--device sim`.")
    path = new_directory(out, "record")
    recorder = Recorder(targets, clock_for(targets), path)
    recorder.manifest = replace(recorder.manifest, metrics=source)
    with recorder, suppress(KeyboardInterrupt):
        # Storing is all that this command does.
        if recorder.storage_failure is not None and not recorder.began_storing:
            raise recorder.storage_failure
        note(f"Recording to {path}" + ("" if duration else ". Ctrl-C ends it."))
        with scraping(source, recorder.clock, lambda: path, note) as scrape_now:
            scrape_now()
            try:
                _watch_until_done(recorder, duration)
            finally:
                # The wait for the last scrape is no part of the recording.
                recorder.end(recorder.whole, recorder.clock.now_ns())
    show(path, as_json, price, carbon_intensity, pue)
    failure = recorder.storage_failure or recorder.all_sensors_lost
    if failure is not None:
        raise failure


def _watch_until_done(recorder: "Recorder", duration_s: float | None) -> None:
    """Wait until the time is up, the disk is full or every sensor is lost. In a terminal, show live readings."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from powerbench.report.meter_text import render_live

    clock = recorder.clock
    is_terminal = sys.stderr.isatty()
    labels = [(target.id, target.device) for target in recorder.targets]
    with Live(console=Console(stderr=True, quiet=not is_terminal), transient=True, auto_refresh=False) as live:
        while not (recorder.storage_failure or recorder.all_sensors_lost):
            left_s = (duration_s or math.inf) - (clock.now_ns() - recorder.start_ns) / NS
            clock.sleep(min(left_s, _REFRESH_S))
            if left_s <= _REFRESH_S:
                return
            if is_terminal:
                now_ns = clock.now_ns() - _DISPLAY_LAG_NS
                latest = recorder.recent(max(now_ns - NS, recorder.start_ns), now_ns)
                table = render_live(labels, latest, recorder.so_far(recorder.whole, now_ns))
                live.update(Text(table, no_wrap=True), refresh=True)
