"""CodeCarbon's emissions.csv, which looks like a log and is none."""

from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "CodeCarbon",
    header=r"(?i)^(?=.*\bduration\b)(?=.*\bemissions\b).*\benergy_consumed\b",
    refusal="it is CodeCarbon's table of summaries, with a row for each run, and no log of readings. "
    "The energy of a run's GPUs is in its column gpu_energy, in kWh.",
)
