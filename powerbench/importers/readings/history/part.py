"""Turns a history into the part of a run that holds each GPU's readings, and the spans of its labels."""

from collections.abc import Sequence

import numpy as np

from powerbench.core.device import NVML_FACTS
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.imported import Part
from powerbench.core.trace import Channel, Floats, Ints
from powerbench.importers.detection import HISTORY_FORMAT
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.history.gpus import series_by_gpu
from powerbench.importers.readings.history.labels import held_spans, resolve_labels
from powerbench.importers.readings.history.merging import merged_readings
from powerbench.importers.readings.history.series import POWER_METRIC, LabelledSeries, MetricHistory
from powerbench.importers.readings.parts import LONGEST_SPAN_S, GpuReadings, HeldTime, LogPart, iso_date

_MOST_SPANS = 200_000


def check_options(options: ImportOptions) -> None:
    """Refuse the options that describe a table's power and GPUs, since a history's metrics and labels state those."""
    stated = (options.power_column, options.power_unit, options.gpu_column, options.gpus, options.scope)
    if any(value is not None for value in stated):
        raise LogError(
            "dcgm-exporter's metrics and labels state their units, their scope and their GPUs. "
            "Leave out --power-column, --power-unit, --gpu-column, --gpus and --scope."
        )


def history_part(name: str, history: MetricHistory, options: ImportOptions) -> LogPart:
    """Return a history as one part of a run, with the spans of the labels of --by."""
    by_gpu = series_by_gpu(history.pop_series(), options)
    all_series = [series for gpu_series in by_gpu.values() for series in gpu_series]
    start_s, end_s = history.span_s or (
        min(float(series.t_s[0]) for series in all_series),
        max(float(series.t_s[-1]) for series in all_series),
    )
    if end_s - start_s > LONGEST_SPAN_S:
        raise LogError("it spans over 30 years, which is the limit")

    def since_start_ns(t_s: Floats | float) -> Ints:
        """Return times in nanoseconds from the history's start, rounded to the microsecond."""
        return np.asarray(np.round((t_s - start_s) * 1e6), np.int64) * 1000

    notes = list(dict.fromkeys(history.notes))
    held = []
    if options.by:
        if history.timing == "rows":
            raise LogError("its scrapes do not tell their times, so totals by a label need --interval")
        labels = resolve_labels(options.by, all_series)
        if labels != options.by:
            notes.insert(0, f"Totals are by {', '.join(labels)}, since Prometheus renamed the workloads' own labels.")
        for gpu, gpu_series in by_gpu.items():
            for span in held_spans(gpu_series, labels):
                start_ns, end_ns = since_start_ns(np.array([span.start_s, span.end_s])).tolist()
                held.append(HeldTime(printable(span.name[:300]), gpu, start_ns, end_ns, span.on_mig_instance))
            if len(held) > _MOST_SPANS:
                raise LogError(f"its labels change over {_MOST_SPANS:,} times, which is the limit. Import less time.")

    gpus = {}
    for gpu, gpu_series in by_gpu.items():
        t_s, channels = _as_rows(gpu_series)
        gpus[gpu] = GpuReadings(since_start_ns(t_s), channels, has_power=True)
    stored = Part(
        file=printable(name),
        tool=HISTORY_FORMAT,
        column=POWER_METRIC if any(series.channel == Channel.LOGGED_W for series in all_series) else None,
        timing=history.timing,
        start_ns=0,
        end_ns=int(since_start_ns(end_s)),
        started=iso_date(start_s, history.clock_kind),
        damaged=history.damaged,
        scraped=history.timing != "rows",
    )
    return LogPart(
        stored=stored,
        gpus=gpus,
        device_name="NVIDIA GPU",
        sensor_facts=NVML_FACTS,
        clock_kind=history.clock_kind,
        origins_s=(start_s,) if history.clock_kind else (),
        mig_rows=0,
        left_out=[],
        notes=notes,
        held=held,
    )


def _as_rows(gpu_series: Sequence[LabelledSeries]) -> tuple[Floats, dict[Channel, Floats]]:
    """Return the times of a GPU's readings, and each channel's value at each, which is NaN where it has none."""
    merged = {channel: merged_readings(gpu_series, channel) for channel in (Channel.LOGGED_W, Channel.COUNTER_J)}
    t_s = np.union1d(*(channel_t_s for channel_t_s, _ in merged.values()))
    counter_t_s, counter_j = merged[Channel.COUNTER_J]
    # As in any log, the rows start again where the counter falls.
    starts_s = np.append(t_s[0], counter_t_s[1:][np.diff(counter_j) < 0])
    merged[Channel.LOG_START] = starts_s, np.ones(len(starts_s))
    channels = {}
    for channel, (channel_t_s, values) in merged.items():
        channels[channel] = np.full(len(t_s), np.nan)
        channels[channel][np.searchsorted(t_s, channel_t_s)] = values
    return t_s, channels
