"""Finds which GPU each series is of, and which GPUs the user asked for."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.imported import STALE_S
from powerbench.core.trace import Channel
from powerbench.importers.columns.gpu_ids import BLANKED_UUID, MOST_GPUS, GpuId
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.history.merging import without_stale_readings
from powerbench.importers.readings.history.series import LabelledSeries, Labels, describe_labels, list_names

_UUID_LABELS = ("uuid", "gpu_uuid")
_INDEX_LABELS = ("gpu", "gpu_id", "gpu_index")
_HOST_LABELS = ("hostname", "host", "node", "instance")
"""These name labels in lower case, best first."""
MISSED_STEP = 1.5
"""A series has missed a scrape where two of its readings are over so many usual steps apart."""


def identifying_labels(labels: Labels) -> Labels:
    """Return the labels that tell a series' GPU from all others: its UUID, or else its host and its index."""
    uuid = _find(labels, _UUID_LABELS)
    # A MIG instance's own UUID does not tell its card.
    if uuid and not BLANKED_UUID.fullmatch(uuid[1]) and not uuid[1].startswith("MIG-"):
        return (uuid,)
    return tuple(filter(None, (_find(labels, _HOST_LABELS), _find(labels, _INDEX_LABELS))))


def gpu_key(labels: Labels) -> tuple[str, ...]:
    """Return what all series of one GPU have in common."""
    return tuple(value for _, value in identifying_labels(labels))


def describe_gpu(labels: Labels) -> GpuId:
    """Return the GPU that a series' labels describe."""
    return GpuId(
        index=_value(labels, _INDEX_LABELS),
        uuid=_value(labels, _UUID_LABELS),
        name=_value(labels, ("modelname", "model_name")),
        host=_value(labels, _HOST_LABELS),
        driver=_value(labels, ("dcgm_fi_driver_version",)),
        scope="board",
    )


def is_mig_instance(labels: Labels) -> bool:
    """Return whether a series is of a MIG instance, which repeats the readings of its whole card."""
    return _find(labels, ("gpu_i_id",)) is not None


def wildcard_regex(pattern: str) -> str:
    """Return the regular expression for a value of --select, in which only `*` is special. RE2 reads it alike."""
    return ".*".join(re.sub(r"[\\.+?()|\[\]{}^$]", r"\\\g<0>", literal) for literal in pattern.split("*"))


def chosen_gpus(label_sets: Iterable[Labels], options: ImportOptions) -> dict[tuple[str, ...], Labels]:
    """Return one series' labels for each GPU that --select and --device keep. Refuse none, or too many."""
    label_sets = list(label_sets)
    chosen = {gpu_key(labels): labels for labels in label_sets if _is_chosen(labels, options)}
    if not chosen:
        names = list_names(name for labels in label_sets for name, _ in labels)
        raise LogError(
            f"no series is of the GPUs that were asked for. One is {describe_labels(label_sets[0])}, "
            f"and the labels are: {names}"
        )
    if len(chosen) > MOST_GPUS:
        host = _find(next(iter(chosen.values())), _HOST_LABELS) or ("Hostname", "node1")
        example = shlex.quote("=".join(host)[:100])
        raise LogError(
            f"it has {len(chosen):,} GPUs, and a run holds at most {MOST_GPUS}. "
            f"Import some hosts at a time, as in --select {example}, where * stands for any text."
        )
    return chosen


def series_by_gpu(all_series: Sequence[LabelledSeries], options: ImportOptions) -> dict[GpuId, list[LabelledSeries]]:
    """Return the series of each chosen GPU, without their stale readings. Its latest series describes it."""
    chosen = chosen_gpus((series.labels for series in all_series), options)
    _check_named_alike(all_series)
    by_key = defaultdict(list)
    for series in all_series:
        by_key[gpu_key(series.labels)].append(series)
    by_gpu = {}
    for key in chosen:
        _check_one_gpu(by_key[key])
        gpu_series = without_stale_readings(by_key[key])
        by_gpu[describe_gpu(max(gpu_series, key=lambda series: series.t_s[-1]).labels)] = gpu_series
    return by_gpu


def _is_chosen(labels: Labels, options: ImportOptions) -> bool:
    """Return whether a series has all the labels of --select, and is of the GPU of --device."""
    values = dict(labels)
    gpu = describe_gpu(labels)
    is_device = options.device is None or options.device in (gpu.label, gpu.local_label, gpu.uuid)
    return is_device and all(re.fullmatch(wildcard_regex(text), values.get(name, "")) for name, text in options.select)


def _check_named_alike(all_series: Sequence[LabelledSeries]) -> None:
    """Refuse series that tell their GPU by different labels, since one GPU could then be counted twice."""
    by_names = {tuple(name.lower() for name, _ in identifying_labels(one.labels)): one.labels for one in all_series}
    if len(by_names) > 1:
        first, second, *_ = map(describe_labels, by_names.values())
        raise LogError(f"the series {first} and {second} tell their GPU by different labels. Import each kind alone.")


def _check_one_gpu(gpu_series: Sequence[LabelledSeries]) -> None:
    """Refuse series that differ side by side, unless one UUID and one index show that two scrapers saw one GPU."""
    has_uuid = _find(identifying_labels(gpu_series[0].labels), _UUID_LABELS) is not None
    if has_uuid and len({_value(series.labels, _INDEX_LABELS) for series in gpu_series}) == 1:
        return
    for channel in (Channel.LOGGED_W, Channel.COUNTER_J):
        rivals = sorted((series for series in gpu_series if series.channel == channel), key=lambda one: one.t_s[0])
        for position, earlier in enumerate(rivals):
            for later in rivals[position + 1 :]:
                if later.t_s[0] > earlier.t_s[-1]:
                    break
                if _differ_side_by_side(earlier, later):
                    raise LogError(
                        f"the series {describe_labels(earlier.labels)} and {describe_labels(later.labels)} may be of "
                        "one GPU or of two. Keep each GPU's own UUID in what you save."
                    )


def _differ_side_by_side(earlier: LabelledSeries, later: LabelledSeries) -> bool:
    """Return whether one series has other values than another, within a step of two of that one's readings."""
    following = np.searchsorted(earlier.t_s, later.t_s).clip(0, len(earlier.t_s) - 1)
    step_s = np.median(np.diff(earlier.t_s)) if len(earlier.t_s) > 1 else 0.0
    gaps_s = np.diff(earlier.t_s, prepend=-np.inf)[following]
    is_amid = (later.t_s < earlier.t_s[following]) & (gaps_s < MISSED_STEP * step_s)
    is_beside = is_amid | (later.t_s == earlier.t_s[following])
    differs = is_beside & (later.values != earlier.values[following])
    # A range query repeats the last value of a series that has ended, for some minutes beside its successor.
    last_change = np.flatnonzero(np.diff(earlier.values, prepend=np.nan) != 0)[-1]
    has_ended = later.t_s[0] > earlier.t_s[last_change] and earlier.t_s[-1] - later.t_s[0] <= STALE_S
    return bool(differs.any()) and not has_ended


def _find(labels: Labels, names: Sequence[str]) -> tuple[str, str] | None:
    """Return the first of some labels that a series has, with its value."""
    by_name = {name.lower(): (name, value) for name, value in labels}
    return next((by_name[name] for name in names if name in by_name), None)


def _value(labels: Labels, names: Sequence[str]) -> str | None:
    """Return the value of the first of some labels that a series has."""
    label = _find(labels, names)
    return label[1][:100] if label else None
