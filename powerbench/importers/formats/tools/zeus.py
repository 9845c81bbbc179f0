"""Zeus's `zeus_monitor`. Its power is in milliwatts, though its header does not say so."""

from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "Zeus",
    power={"power": "board"},
    power_unit="mw",
    time=("time",),
    header=r"^\W*Time\W+Power\W*$",
    row=r":\d\d[.,]\d{9}\W+\d{4,7}\W*$",
    device="NVIDIA GPU",
)
