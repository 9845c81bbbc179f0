import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import powerbench
from tests.support import DATA, ROOT, cli, cli_json

QUICK = ROOT / "results" / "h100-quick"


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_tables_come_back_as_they_were(suffix, read):
    written = cli_json("export", QUICK, "--out", "tables", "--format", suffix)["files"]
    assert written == [f"tables/{name}.{suffix}" for name in ("cells", "trials", "traces")]
    run, (cells, trials, traces) = powerbench.load(QUICK), map(read, written)
    assert list(cells.power_w) == pytest.approx(list(run.cells.power_w), rel=1e-12)
    assert (cells.power_low_w[3], cells.power_high_w[3]) == pytest.approx(run.cells.power_ci_w[3])
    assert (cells["flags"][4], bool(np.isnan(cells.energy_per_op_j[0]))) == ("power-capped", True)
    assert (len(trials), traces.value.sum()) == (len(run.trials), pytest.approx(run.readings.value.sum()))


def test_names_stay_text_in_each_format(hostile):
    name, sim, log = hostile
    rows = list(csv.DictReader(io.StringIO(cli("export", sim, "--out", "-").stdout)))
    assert (rows[-1]["experiment"], rows[-1]["simulated"], rows[-1]["effect"][0]) == (f"'{name}", "True", "-")
    cli("export", log, "--out", "windows.parquet")
    assert list(pd.read_parquet("windows.parquet").name) == ["recording", name, name]
    cli("export", sim, "--out", "trials.md", "--table", "trials")
    notice, _, *lines = Path("trials.md").read_text().splitlines()
    assert notice.startswith("SIMULATED")
    assert len({line.replace("\\|", "").count("|") for line in lines}) == 1
    assert "<" not in "".join(lines).replace("\\<", "")


def test_kernels_and_power_share_a_timeline():
    cli("export", QUICK, "--out", "timeline.json")
    events = json.loads(Path("timeline.json").read_text())["traceEvents"]
    ts, watts = np.array([(each["ts"], each["args"]["W"]) for each in events if each["name"] == "power"]).T
    counted = [each for each in events if each["name"] == "counted"]
    assert (len(counted), ts.min() >= 0, {"Pi", "baseline"} <= {each["name"] for each in events}) == (26, True, True)
    for each in counted:
        inside = watts[(ts > each["ts"]) & (ts < each["ts"] + each["dur"])]
        assert inside.mean() == pytest.approx(each["args"]["mean_power_w"], rel=0.02)


def test_marks_that_overlap_get_tracks_of_their_own(hostile):
    events = json.loads(cli("export", hostile[2], "--format", "perfetto", "--out", "-").stdout)["traceEvents"]
    assert [(e["ts"], e["dur"], e["tid"]) for e in events if e["ph"] == "X"] == [(1e6, 7e6, 1000), (5e6, 7e6, 1001)]


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        ("study", ["--format", "perfetto"], "--interval"),
        ("recording", ["--table", "cells"], "has no cells"),
        ("plan", ["--format", "parquet"], "named as csv"),
        ("crossover", [], "Name one of its folders"),
    ],
)
def test_what_cannot_be_exported(run, options, message):
    out = "out" if run == "study" else "out.csv"
    assert message in cli("export", DATA / "format-1" / run, "--out", out, *options, status=1).stderr
    assert not Path(out).exists()
