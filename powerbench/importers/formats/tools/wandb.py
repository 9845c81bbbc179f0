"""Weights & Biases' system metrics: from its API, from a chart's export, or its events as JSON lines."""

from powerbench.importers.formats.json_records import json_records
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "Weights & Biases",
    {r"(?:.*[./ ])?gpu\.(\d+)\.powerwatts": "board", r"(?:.*[./ ])?gpu\.process\.(\d+)\.powerwatts": "board"},
    header=r"(?i)gpu\.(process\.)?\d+\.powerWatts",
    signature=r'gpu\.\d+\.powerWatts"\s*:',
    records=json_records,
    time_unit="s",
)
