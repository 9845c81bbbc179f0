"""Histories in the forms that dcgm-exporter and Prometheus write, from loads whose energy is known."""

import json
from collections import defaultdict

import numpy as np

POWER, ENERGY = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
START = 1_772_409_600
"""2026-03-02T00:00Z."""


def card(host="a", gpu=0, **others):
    uuid = f"GPU-{host}{gpu}5e1f"
    return {"gpu": str(gpu), "UUID": uuid, "modelName": "NVIDIA H100", "Hostname": host, "job": "dcgm", **others}


def scraped(watts, labels, step=30, first=0, collect=1, boot_j=1e9, metrics=(POWER, ENERGY)):
    """Scrape a GPU that draws `watts[s]` in second s, and return each sample's metric, labels, time and value.

    `labels` are the GPU's, or a function from a second to those of each of its series. The exporter collects every
    `collect` seconds.
    """
    counter_j = boot_j + np.append(0, np.cumsum(watts))
    samples = []
    for second in range(first, len(watts) + 1, step):
        collected = second - second % collect
        values = {POWER: float(watts[min(collected, len(watts) - 1)]), ENERGY: round(1000 * counter_j[collected])}
        for series in labels(second) if callable(labels) else [labels]:
            samples += [(metric, series, START + second, values[metric]) for metric in metrics]
    return samples


def later(samples, seconds):
    return [(metric, labels, time + seconds, value) for metric, labels, time, value in samples]


def by_series(samples):
    series = defaultdict(list)
    for metric, labels, time, value in samples:
        series[metric, tuple(labels.items())].append((time, value))
    return series


def reply(samples):
    result = [
        {"metric": {"__name__": metric, **dict(labels)}, "values": [[time, str(value)] for time, value in points]}
        for (metric, labels), points in by_series(samples).items()
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def sample_line(metric, labels, value):
    return f"{metric}{{{','.join(f'{name}={json.dumps(text)}' for name, text in dict(labels).items())}}} {value}"


def scrapes(samples, above="", before="", after=""):
    """Write a scrape for each time. The three templates put that time above it, or before or after each sample."""
    by_time = defaultdict(lambda: defaultdict(list))
    for metric, labels, time, value in samples:
        by_time[time][metric].append(sample_line(metric, labels, value))
    lines = []
    for time, families in sorted(by_time.items()):
        stamps = {"s": time, "ms": 1000 * time, "iso": f"{np.datetime64(time, 's')}Z"}
        lines += [above.format(**stamps)] * bool(above)
        other = {"DCGM_FI_DEV_GPU_UTIL": ['DCGM_FI_DEV_GPU_UTIL{gpu="0"} 97']}
        for metric, family in (other | families).items():
            comments = [f"# HELP {metric} Power draw (in W).", f"# TYPE {metric} gauge"]
            stamped = [line + after.format(**stamps) for line in family]
            lines += [before.format(**stamps) + line for line in comments + stamped]
    return "\n".join(lines) + "\n"


def long_table(samples, delimiter=","):
    names = list(dict.fromkeys(name for _, labels, _, _ in samples for name in labels))
    rows = [["timestamp", "__name__", *names, "value"]]
    for metric, labels, time, value in [("DCGM_FI_DEV_GPU_UTIL", *samples[0][1:3], 97), *sorted(samples, key=str)]:
        rows.append([f"{np.datetime64(time, 's')}Z", metric, *(labels.get(name, "") for name in names), str(value)])
    return "".join(delimiter.join(row) + "\n" for row in rows)


def open_metrics(samples):
    """Write samples as `promtool tsdb create-blocks-from openmetrics` loads them."""
    series = sorted(by_series(samples).items())
    lines = (f"{sample_line(*key, value)} {time}\n" for key, points in series for time, value in points)
    return "".join(lines) + "# EOF\n"
