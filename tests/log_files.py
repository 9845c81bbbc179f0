"""Writes logs in the vendors' forms."""

from datetime import datetime, timedelta

DCGM_TAGS = dict(
    zip(
        [50, 100, 101, 112, 140, 150, 155, 156, 157, 190, 191, 203, 204, 206, 207, 210, 211, *range(240, 248), 252],
        "DVNAM SMCLK MMCLK DVCCTR MMTMP TMPTR POWER TOTEC POWINST PSTAT FANSP GPUTL MCUTL ECUTL DCUTL MUSAM GUSAM "  # noqa: SIM905
        "PVIOL TVIOL SBVIO BLVIO LUVIO RVIOL TAPCV TAPBC FBUSD".split(),
        strict=True,
    )
) | dict(enumerate("GRACT SMACT SMOCC TENSO DRAMA FP64A FP32A FP16A PCITX PCIRX NVLTX NVLRX".split(), 1001))  # noqa: SIM905
ENTITY_WIDTHS = {"2.3": 8, "3.3": 10, "4.4": 11, "4.5": 16}
START = datetime(2025, 3, 4, 12, 0, 0)


def dcgmi_row(entity, cells, version="3.3"):
    """Return one line of `dcgmi dmon`, padded as that version of DCGM pads it."""
    if version == "2.3":
        kind, number = entity.split(" ", 1)
        return f"{kind:>8} {number}" + "".join(f"{cell:>19}" for cell in cells)
    return entity.ljust(ENTITY_WIDTHS[version]) + "".join(cell.ljust(19) for cell in cells)


def dcgmi_header(tags, version="3.3"):
    """Return the header of `dcgmi dmon` and its row of units."""
    units = [{"POWER": " W", "TOTEC": " mJ", "TMPTR": " C"}.get(tag, "") for tag in tags]
    if version == "2.3":
        rows = (("# Entity", tags), ("      Id", units))
        return "\n".join(first + "".join(f"{cell:>19}" for cell in cells) for first, cells in rows)
    return f"{dcgmi_row('#Entity', tags, version)}\n{dcgmi_row('ID', units, version)}"


def dcgmi_log(watts, version="3.3", counter_j=5000.0, gpu=0):
    """Return a log of `dcgmi dmon` with a row every 100 ms, whose counter holds the trapezoid of `watts`."""
    lines = []
    for row, power in enumerate(watts):
        if row % 14 == 0:
            lines.append(dcgmi_header(["TMPTR", "FANSP", "POWER", "TOTEC", "SMACT"], version))
        counter_j += 0.05 * (power + watts[row - 1]) * bool(row)
        cells = ["41", "N/A" if version < "4" else "", f"{power:.3f}", f"{1000 * counter_j:.0f}", "0.123"]
        lines.append(dcgmi_row(f"GPU {gpu}", cells, version))
    return "\n".join(lines) + "\n"


def smi_stamp(time):
    """Return a time as nvidia-smi prints it."""
    return f"{time:%Y/%m/%d %H:%M:%S.%f}"[:-3]


def query_log(watts, stamp=smi_stamp, start=START, step_s=0.5):
    """Return a log of `nvidia-smi --query-gpu` with these watts on GPU 0."""
    rows = (f"{stamp(start + timedelta(seconds=row * step_s))}, 0, 41, {w:.2f} W" for row, w in enumerate(watts))
    return "\n".join(["timestamp, index, temperature.gpu, power.draw [W]", *rows]) + "\n"


def dmon_log(watts):
    """Return a log of `nvidia-smi dmon` with these watts on GPU 0, and no times."""
    rows = (f"    0 {power:6.0f}     41      -     97   1980 " for power in watts)
    header = ["# gpu    pwr  gtemp  mtemp     sm   pclk ", "# Idx      W      C      C      %    MHz "]
    return "\n".join([*header, *rows]) + "\n"
