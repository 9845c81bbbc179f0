"""Weights & Biases' system metrics: from its API, from a chart's export, or its events as JSON lines."""

from powerbench.importers.formats.json_records import json_reader
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "Weights & Biases",
    power={r"(?:.*[./ ])?gpu\.(\d+)\.powerwatts": "board", r"(?:.*[./ ])?gpu\.process\.(\d+)\.powerwatts": "board"},
    power_unit="w",
    time=("_timestamp", "_runtime", "relative time (process)", "relative time (wall)"),
    time_unit="s",
    tool_columns=r".*\bsystem[./].*|_wandb|_step",
    header=r"(?i)gpu\.(process\.)?\d+\.powerWatts",
    signature=r'gpu\.\d+\.powerWatts"\s*:',
    records=json_reader(power_key="powerWatts"),
)
