"""Each tool's log gives the watts that were written into it."""

import csv
import gzip
import json
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import powerbench
from powerbench.core.errors import LogError
from powerbench.importers import FORMAT_NAMES
from tests.importers.tool_logs import LOGS, WATTS, log_text
from tests.support import ROOT, cli

SHARED = ROOT.parent / "shared" / "data"
others = pytest.mark.skipif(not SHARED.is_dir(), reason="other people's logs are not beside this checkout")
JOULES = np.trapezoid(WATTS)
SAVED = {
    "plain": lambda log: log,
    "powershell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "windows, zipped": lambda log: gzip.compress(log.rstrip().encode("cp1252")),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", LOGS)
def test_each_tools_log(imported, name, form):
    log, tool, scope, ids = LOGS[name]
    result = imported(SAVED[form](log))
    found = [(gpu["id"], gpu["samples"], gpu["duration_s"], gpu["energy_j"], gpu["flags"]) for gpu in result["devices"]]
    assert found == [
        (gpu, len(WATTS), pytest.approx(11), pytest.approx(JOULES + 1100 * at), ()) for at, gpu in enumerate(ids)
    ]
    assert [(each["tool"], each["scope"]) for each in result["logs"]] == [(tool, scope)]
    assert result["skipped_lines"] == 0


@pytest.mark.parametrize("name", LOGS)
def test_a_log_that_is_cut_anywhere_in_its_last_reading_gives_no_wrong_watts(imported, name):
    log = LOGS[name][0]
    *_, last = re.finditer(r"(?<![\d.])1?62(000)?(?!\d)", log)
    for end in range(last.start(), last.end()):
        for gpu in imported(log[:end])["devices"]:
            assert gpu["min_power_w"] in (60, 160)


def test_help_and_docs_list_the_table_of_formats():
    printed, page = cli("import", "--help").stdout, (ROOT / "docs" / "logs.md").read_text(encoding="utf-8")
    assert [line.strip() for line in printed.partition("Formats:\n")[2].splitlines()] == list(FORMAT_NAMES)
    rows = page.partition("## Formats")[2].partition("\n## ")[0]
    assert [name.strip("`") for name in re.findall(r"(?m)^\| (.*?) \|", rows)[1:]] == list(FORMAT_NAMES)


def test_a_result_names_its_column_and_what_that_covers():
    text = " ".join(cli("import", "-", stdin=LOGS["PTDaemon"][0]).stdout.split())
    assert "0: wall meter" in text
    assert "Power is from watts. It covers all that is plugged into the meter at the wall." in text


def test_every_power_column_the_name_and_the_driver_are_kept(imported):
    header = "timestamp, index, name, driver_version, power.draw [W], power.draw.average [W], power.draw.instant [W]"
    query = log_text(lambda power, time, _: f"{time}, 0, NVIDIA H100, 570.86.15, {power} W, {power} W, 555 W", header)
    for log in (query, LOGS["-q"][0]):
        result = imported(log, device="0")
        means = powerbench.load(result["run"]).readings.groupby("channel", observed=True).value.mean()
        assert (means["logged_w"], means["average_w"], means["instant_w"]) == pytest.approx(
            (np.mean(WATTS),) * 2 + (555,)
        )
        assert result["sensor"]["driver"] == "570.86.15"
    assert imported(LOGS["screen"][0])["device"]["name"] == "NVIDIA H100 80GB HBM3"


@pytest.mark.parametrize("name", ["-q", "screen"])
def test_a_reading_far_over_the_cards_own_limit_is_left_out(imported, name):
    gpu = imported(re.sub(r"(?<![\d.])310(?=(\.00)? ?W)", "1900", LOGS[name][0]))["devices"][0]
    assert (gpu["samples"], gpu["flags"]) == (len(WATTS) - 1, ("impossible-reading",))


def test_another_rail_or_a_meters_channel_can_be_chosen(imported):
    result = imported(LOGS["Orin Nano"][0], power_column="VDD_CPU_GPU_CV")
    assert (result["devices"][0]["mean_power_w"], result["logs"][0]["scope"]) == (pytest.approx(0.006), "chip")
    assert imported(LOGS["PTDaemon"][0], power_column="Ch1 Watts")["devices"][0]["mean_power_w"] == pytest.approx(9.06)


def test_rows_at_a_fraction_of_a_second_under_whole_stamps_are_one_jetson(imported):
    twice = "".join(2 * line for line in LOGS["Nano"][0].splitlines(True))
    (gpu,) = imported(twice)["devices"]
    assert (gpu["samples"], gpu["duration_s"], gpu["flags"]) == (24, 11.5, ("coarse-times",))


def test_a_wall_meter_and_a_board_in_one_folder_are_not_added(imported, tmp_path):
    (tmp_path / "logs").mkdir()
    for name in ("PTDaemon", "Zeus"):
        (tmp_path / "logs" / name).write_text(LOGS[name][0])
    found = {gpu["id"]: gpu["energy_j"] for gpu in imported(tmp_path / "logs")["devices"]}
    assert found == pytest.approx({"0 (board)": JOULES, "0 (wall)": JOULES})


def test_a_json_object_that_is_cut_loses_only_itself(imported):
    for name in ("rocm-smi json lines", "amd-smi 7 json", "rocm-smi json"):
        log = LOGS[name][0]
        start = log.index("301")
        after = re.compile(r"\n(?=\{|20)").search(log, start).start()
        result = imported(log[: start + 1] + log[after:])
        assert [(gpu["samples"], gpu["min_power_w"]) for gpu in result["devices"]] == [(11, 60), (11, 160)], name
        assert result["skipped_lines"] == 1


@pytest.mark.parametrize(
    "log", ['{"a":' * 50_000, '{"power": ' + "[" * 50_000, "[" * 50_000, '{\n"a":\n' * 50_000], ids=range(4)
)
def test_deeply_nested_json_is_refused(imported, log):
    with pytest.raises(LogError, match=r"nested over 32 deep|not a log|no whole reading"):
        imported(log)


@others
def test_more_real_logs_give_the_expected_figures(imported):
    folder, results = SHARED / "more-logs", {}
    rows = list(csv.DictReader((folder / "EXPECTED.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t"))
    assert len(rows) > 40
    for row in rows:
        if row["form"].startswith("CodeCarbon"):
            with pytest.raises(LogError, match="table of summaries"):
                imported(folder / row["file"])
            continue
        if row["file"] not in results:
            results[row["file"]] = imported(folder / row["file"], gpus=2 if "--gpus 2" in row["note"] else None)
        gpus = results[row["file"]]["devices"]
        (gpu,) = (each for each in gpus if len(gpus) == 1 or each["id"] == row["gpu"])
        expected = int(row["samples"]), float(row["mean_w"]), float(row["energy_j"]) if row["energy_j"] else None
        assert (gpu["samples"], gpu["mean_power_w"], gpu["energy_j"]) == pytest.approx(expected, abs=2e-3), row["file"]


EDITS = st.tuples(
    st.floats(0, 1),
    st.integers(0, 40),
    st.sampled_from([b"", b"\n", b",", b"\t", b'"', b" ", b":", b"9" * 20, b"-", b"e9", b"{", b"}", b"[", b"\\", b"|"])
    | st.binary(max_size=4),
)


@settings(max_examples=300)
@given(st.sampled_from(sorted(LOGS)), st.lists(EDITS, min_size=1, max_size=8))
def test_any_mutation_gives_a_result_or_a_clear_error(imported, name, edits):
    data = LOGS[name][0].encode()
    for place, lost, new in edits:
        at = round(place**3 * len(data))
        data = data[:at] + new + data[at + lost :]
    with suppress(LogError):
        for gpu in json.loads(json.dumps(imported(data), allow_nan=False))["devices"]:
            assert not gpu["samples"] or 0 <= gpu["min_power_w"] <= gpu["mean_power_w"] + 1e-9 <= 1e6
            assert (gpu["energy_j"] or 0) >= 0


@pytest.mark.parametrize("words", ["GPU Temp SCLK ", "device,", "GPU[0] : "])
def test_long_lines_of_a_formats_own_words_are_no_log(imported, words):
    with pytest.raises(LogError, match="not a log"):
        imported(f"{words * 2000}\n" * 3)
