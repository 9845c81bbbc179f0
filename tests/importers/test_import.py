"""Real logs, marks, folders and the command."""

import csv
import json
from datetime import UTC
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import powerbench
from powerbench.core.errors import LogError
from powerbench.importers.readings import files
from tests.log_files import dcgmi_log, dmon_log, query_log
from tests.support import DATA, ROOT, cli, cli_json

SHARED = ROOT.parent / "shared" / "data"
others = pytest.mark.skipif(not SHARED.is_dir(), reason="other people's logs are not beside this checkout")
STEPS = query_log([100.0] * 41 + [300.0] * 40)
"""From 12:00:00, with a step between 20 and 20.5 s."""


@others
def test_real_logs_give_the_expected_figures(imported):
    rows = list(csv.DictReader((SHARED / "logs" / "EXPECTED.tsv").read_text().splitlines(), delimiter="\t"))
    keys = {"samples": "samples", "mean_w": "mean_power_w", "min_w": "min_power_w", "max_w": "peak_power_w"}
    keys |= {"duration_s": "duration_s", "energy_j": "energy_j"}
    assert len(rows) > 10
    for row in rows:
        column = row["power_column"] if "instant" in row["power_column"] else None
        result = imported(SHARED / "logs" / row["file"], power_column=column)
        (gpu,) = (gpu for gpu in result["devices"] if row["gpu"] in ("-", gpu["id"]))
        expected = {ours: float(row[theirs]) if row[theirs] else None for theirs, ours in keys.items()}
        assert {key: gpu[key] for key in expected} == pytest.approx(expected, abs=2e-3), row["file"]
        assert (gpu["method"], result["skipped_lines"]) == (row["energy_method"] or "mean of rows", 0)
        assert ("frozen-sensor" in gpu["flags"]) == (row["file"] == "smi-csv-02.csv")


@others
def test_the_studys_own_traces_lose_their_whole_ramp(imported):
    cells = imported(SHARED / "paper" / "tree")["cells"]
    assert [(cell["parameter"], cell["trials"], cell["flags"]) for cell in cells] == [(p, 2, ()) for p in (0, 0.5, 1)]
    assert [cell["power_w"] for cell in cells] == pytest.approx([429, 403, 299], abs=1)


@pytest.mark.parametrize(
    ("marks", "options"),
    [
        ("name,start,end\nlow,2,12\nhigh,25,35\n", {}),
        ("low,2025/03/04 12:00:02.000,2025/03/04 12:00:12.000\nhigh,2025/03/04 12:00:25,2025/03/04 12:00:35", {}),
        ("\ufeffMy phases\r\n\r\nEnd;Start;Phase\r\n12,0;2,0;low\r\n;;\r\n35;25;high\r\n", {}),
        ("12:00:02\t12:00:12\tlow\n12:00:25\t12:00:35\thigh\n", {}),
        ("low,4/3/2025 12:00:02 PM,4/3/2025 12:00:12 PM\nhigh,4/3/2025 12:00:25 PM,4/3/2025 12:00:35 PM\n", {}),
        ("label,start_ms,end_ms\nlow,2000,12000\nhigh,25000,35000\n", {}),
        ("low,1741089602,1741089612\nhigh,1741089625,1741089635\n", {"timezone": UTC}),
    ],
)
def test_marks_in_any_spelling(imported, marks, options):
    windows = imported(STEPS, marks, **options)["windows"]
    assert [(each["name"], each["energy_j"], each["flags"]) for each in windows] == [
        ("low", 1000, ()),
        ("high", 3000, ()),
    ]


def test_marks_add_up_and_get_no_figure_outside_the_log(imported):
    result = imported(STEPS, "a,0,20.2\nb,20.2,40\npartly,30,50\nafter,100,110\nblink,5,5.1\n")
    a, b, partly, after, blink = result["windows"]
    assert a["energy_j"] + b["energy_j"] == pytest.approx(result["devices"][0]["energy_j"])
    assert [(each["energy_j"], each["flags"]) for each in (partly, after)] == [(None, ("outside-log",))] * 2
    assert result["notes"] == (
        "Marks that reach outside the log: 2. The first is partly, which ends at 50 s, though the log ends at 40 s",
    )
    assert (blink["energy_j"], blink["flags"]) == (pytest.approx(10), ("window-too-short",))
    (counted,) = imported(dcgmi_log([200.0] * 90), "a,1,6\n", interval_s=0.1)["windows"]
    assert (counted["energy_j"], counted["method"]) == (pytest.approx(1000), "counter")


@pytest.mark.parametrize(
    ("log", "marks", "message"),
    [
        (STEPS, "a,1,2\nb,5,3\n", "line 2: 5 to 3 does not end after"),
        (STEPS, "a,1,2\nb,5,soon\n", "line 2: .* not two times"),
        (STEPS, "a,1,2\nb,5\n", "line 2: a mark needs"),
        (STEPS, "nothing here\n", "rows of a name"),
        (STEPS, "a,1741089602,1741089612\n", "--timezone"),
        (STEPS, "a,2025-03-05 12:00:01,2025-03-05 12:00:05\n", "no mark lies within.* from 2025-03-04T12:00:00"),
        (dmon_log([1, 2, 3]), "a,0,1\n", "--interval"),
    ],
    ids=range(7),
)
def test_bad_marks(imported, log, marks, message):
    with pytest.raises(LogError, match=message):
        imported(log, marks)


def test_marks_on_an_h100s_log_cover_its_counter(imported):
    steps = DATA / "h100-steps"
    counter, phases = pd.read_csv(steps / "energy.csv.gz"), pd.read_csv(steps / "phases.csv")
    polls = pd.read_csv(steps / "samples.csv.gz")
    long = phases[(phases.end_ns - phases.start_ns > 2.5e9) & (phases.start_ns > counter.call_end_ns[0])]
    offset_ns = (polls.poll_wall_ns - polls.poll_monotonic_ns).min()
    marks = "".join(f"{row.phase},{row.start_ns + offset_ns},{row.end_ns + offset_ns}\n" for row in long.itertuples())
    windows = imported(steps / "nvidia-smi.csv", marks, timezone=UTC)["windows"]
    true_j = np.diff(
        np.interp([long.start_ns, long.end_ns], counter.call_end_ns - 5e7, counter.energy_mj / 1000), axis=0
    )[0]
    assert len(windows) > 4
    assert all(
        each["energy_ci_j"][0] < joules < each["energy_ci_j"][1] for each, joules in zip(windows, true_j, strict=True)
    )


def write_study(root):
    def write(name, watts):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dcgmi_log([*np.linspace(60, watts, 11)[:-1], *[watts] * 20, 80.0]))

    for seed in (1, 2, 10):
        write(f"fp16-t/baseline/{seed}.tsv", 300 + seed)
        write(f"fp16-t/1-gaussian-stddev/{seed}_0.0312.tsv", 270 + seed)
        write(f"int8/11-sparsity/{seed}_0.5.tsv", 200 + seed)
    for name in ("ones", "idle", "bit_flips/3"):
        write(f"other_expt/{name}.tsv", 150)
    (root / "README.md").write_text("notes")
    (root / "int8/11-sparsity/3_0.5.tsv").write_text(dcgmi_log([50.0] * 3))


def test_a_study_becomes_cells_and_trials(imported):
    write_study(Path("all/a100"))
    result = imported(Path("all"))
    found = [[cell[key] for key in ("experiment", "parameter", "dtype", "unit", "trials")] for cell in result["cells"]]
    assert found == [
        ["baseline", None, "fp16", "tensor", 3],
        ["1-gaussian-stddev", 2**-5, "fp16", "tensor", 3],
        ["11-sparsity", 0.5, "int8", "simt", 3],
        ["idle", None, None, None, 1],
        ["16-ones", None, None, None, 1],
        ["18-bit-flips", 3, None, None, 1],
    ]
    assert [cell["power_w"] for cell in result["cells"]] == pytest.approx(
        [304.333, 274.333, 204.333, 150, 150, 150], abs=1e-3
    )
    assert result["cells"][1]["effect"] == pytest.approx(-30 / 304.333, abs=1e-5)
    assert {cell[key] for cell in result["cells"] for key in ("size", "kernel", "energy_per_op_j", "size_bytes")} == {
        None
    }
    assert ["README.md" in result["notes"][0], "3_0.5.tsv: it ends within its ramp" in result["notes"][1]] == [True] * 2
    run = powerbench.load(result["run"])
    assert set(run.trials.seed) == {0, 1, 2, 10}
    assert run.trials[["duration_s", "start_s", "energy_j"]].isna().all(axis=None)
    assert run.readings.t_s.isna().all()
    assert "11-sparsity 0.5 (int8)" in cli("show", run.path).stdout
    assert "an import" in cli("run", "--resume", run.path, status=1).stderr
    write_study(Path("all/h100"))
    with pytest.raises(LogError, match="Import one of: a100, h100"):
        imported(Path("all"))


@pytest.mark.parametrize("files_a_worker", [500, 1])
def test_a_folder_of_logs_gives_each_and_their_sum(imported, monkeypatch, files_a_worker):
    monkeypatch.setattr(files, "_FILES_PER_WORKER", files_a_worker)
    Path("logs/old").mkdir(parents=True)
    for name, content in {"old/a.csv": STEPS, "b.txt": dcgmi_log([200.0] * 11), "c.md": "notes"}.items():
        Path("logs", name).write_text(content)
    result = imported(Path("logs"))
    assert [(each["name"], each["energy_j"]) for each in result["windows"]] == [("b.txt", 200), ("old/a.csv", 7950)]
    assert [(gpu["energy_j"], gpu["duration_s"], gpu["samples"]) for gpu in result["devices"]] == [(8150, None, 92)]
    assert "c.md" in result["notes"][0]


def test_the_command_reads_stdin_and_show_reads_its_run():
    result = cli_json("import", "-", "--interval", "500ms", "--out", "run", stdin=dmon_log([100, 200, 300]))
    (gpu,) = result["devices"]
    assert (gpu["id"], gpu["samples"], gpu["energy_j"], gpu["flags"]) == ("0", 3, 200, ["interval-assumed"])
    assert json.loads(cli("show", "run", "--json").stdout) == result
    assert "--interval" in cli("import", "-", stdin=dmon_log([100, 200])).stdout
    for arguments, message in (
        (["--out", "run"], "never overwritten"),
        (["--interval", "100"], "100ms"),
        (["--timezone", "Mars/Olympus"], "Europe/Paris"),
        (["--device", "7"], "no GPU 7. It has: 0"),
        (["--power-column", "power.draw"], "It has: gpu, pwr"),
    ):
        assert message in cli("import", "-", *arguments, status=1, stdin=dmon_log([1, 2])).stderr
    assert "No such file" in cli("import", "missing.csv", status=1).stderr
