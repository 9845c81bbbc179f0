"""One log, saved in many ways, gives one result."""

import gzip
import json
import re
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from powerbench.core.errors import LogError
from powerbench.importers.text import lines as log_lines
from tests.log_files import ENTITY_WIDTHS, START, dcgmi_header, dcgmi_log, dcgmi_row, dmon_log, query_log, smi_stamp

WATTS = [100.0 + 17 * at % 231 + at / 4 for at in range(30)]
WHOLE = [round(each) for each in WATTS]
QUERY, DCGMI, DMON = query_log(WATTS), dcgmi_log(WATTS), dmon_log(WHOLE)
JOULES = np.trapezoid(WATTS, dx=0.5)


def figures(result):
    (gpu,) = result["devices"]
    return gpu["samples"], gpu["mean_power_w"], gpu["duration_s"], gpu["energy_j"]


def expected(watts, step_s, timed=True):
    duration_s = pytest.approx(step_s * (len(watts) - 1)) if timed else None
    energy_j = pytest.approx(np.trapezoid(watts, dx=step_s), rel=2e-6)
    return len(watts), pytest.approx(np.mean(watts)), duration_s, energy_j


def german(log):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", log.replace(", ", ";"))


SAVED = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    "bom": lambda log: log.encode("utf-8-sig"),
    "powershell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": lambda log: log.encode("utf-16-le"),
    "gzip": lambda log: gzip.compress(log.encode("utf-16")),
    "unfinished gzip": lambda log: gzip.compress(log.encode())[:-8],
    "title": lambda log: "Größe 3, run of 4 March\n\n" + log,
    "blank lines": lambda log: log.replace("\n", "\n\n"),
    "no last newline": lambda log: log.rstrip(),
    "trimmed": lambda log: re.sub(r" +\n", "\n", log),
    "squeezed": lambda log: re.sub(r" +", " ", log),
    "tabs": lambda log: re.sub(r", |  +", "\t", log),
    "ctrl-c": lambda log: log + "\n\ndmon was stopped do to receiving a signal",
}


@pytest.mark.parametrize("form", SAVED)
def test_each_tools_log_as_people_save_it(imported, form):
    assert figures(imported(SAVED[form](QUERY))) == expected(WATTS, 0.5)
    assert figures(imported(SAVED[form](DCGMI))) == expected(WATTS, 0.1, timed=False)
    result = imported(SAVED[form](DMON), interval_s=1.0)
    assert figures(result) == expected(WHOLE, 1.0)
    assert (result["devices"][0]["flags"], result["skipped_lines"]) == (("interval-assumed",), form == "title")


@pytest.mark.parametrize(
    "log",
    [
        german(QUERY),
        german(QUERY).replace(" W", ""),
        re.sub(r"([^;\n]+)", r'"\1"', german(QUERY)).replace(";", ","),
        "sep=;\n" + german(QUERY).replace("\n", ";;\n"),
        QUERY.partition("\n")[2],
        german(QUERY).partition("\n")[2],
        QUERY.replace("timestamp", "When"),
        QUERY.replace("W\n", "W\ntimestamp, index, temperature.gpu, power.draw [W]\n"),
        "$ nvidia-smi --query-gpu=timestamp,power.draw,index --format=csv\n" + QUERY,
        "\n".join([QUERY.split("\n")[0], *QUERY.split("\n")[:0:-1], ""]),
    ],
)
def test_a_query_after_a_spreadsheet_or_a_script(imported, log):
    assert figures(imported(log)) == expected(WATTS, 0.5)


@pytest.mark.parametrize("version", ENTITY_WIDTHS)
@pytest.mark.parametrize("trim", [False, True])
def test_each_layout_of_dcgmi(imported, version, trim):
    log = dcgmi_log(WATTS, version, gpu=3).replace("0.123", "     " if version > "4" else "0.123")
    result = imported(SAVED["trimmed"](log) if trim else log)
    assert figures(result) == expected(WATTS, 0.1, timed=False)
    assert (result["devices"][0]["id"], result["devices"][0]["temp_c"], result["skipped_lines"]) == ("3", 41, 0)


STAMPS = [
    "{0:%Y-%m-%d %H:%M:%S.%f}",
    "{0:%Y-%m-%dT%H:%M:%S}Z",
    "{0:%Y-%m-%dT%H:%M:%S}+05:30",
    "{0:%Y-%m-%d %H:%M:%S},000",
    "{0:%m/%d/%Y %I:%M:%S %p}",
    "{0:%d/%m/%Y %H:%M:%S}",
    "{0:%d.%m.%y %H:%M:%S}",
    "{0:%d-%b-%Y %H:%M:%S}",
    "{0:%b %d %H:%M:%S}",
    "{0:%a %b %e %H:%M:%S CET %Y}",
    "{0:%H:%M:%S}",
    "{0:%M:%S}.0",
    "{1:.0f}",
    "{1:.6f}",
    "{2:.0f}",
]


@pytest.mark.parametrize("stamp", STAMPS)
def test_times_in_any_spelling_across_midnight(imported, stamp):
    start = datetime(2025, 3, 14, 23, 59, 45)

    def spelled(time):
        since_s = (time - datetime(1970, 1, 1)).total_seconds()
        return stamp.format(time, since_s, 1000 * since_s)

    column = query_log(WATTS, spelled, start, 2.0)
    assert figures(imported(column.replace(", ", ";"))) == expected(WATTS, 2.0)
    for before in ("[{}] ", "{}\t", "{} "):
        lines = (
            before.format(spelled(start + timedelta(seconds=2 * at))) + x for at, x in enumerate(DMON.splitlines(True))
        )
        assert figures(imported("".join(lines))) == expected(WHOLE, 2.0)


def test_a_stamp_before_the_rows_of_dcgmi_or_of_a_query(imported):
    stamps = (smi_stamp(START + timedelta(seconds=at / 10)) for at in range(99))
    log = re.sub("(?m)^GPU", lambda _: f"{next(stamps)}: GPU", dcgmi_log(WATTS, "4.5"))
    assert figures(imported(log)) == expected(WATTS, 0.1)
    assert figures(imported(QUERY.replace("timestamp, ", ""))) == expected(WATTS, 0.5)
    assert figures(imported(re.sub("(?m)^(?=.)", "09:00:00 ", QUERY))) == expected(WATTS, 0.5)


def test_a_spreadsheets_day_numbers_and_lost_digits(imported):
    days = query_log(WATTS, lambda time: f"{(time - datetime(1899, 12, 30)) / timedelta(days=1):.11f}")
    assert figures(imported(days))[3] == pytest.approx(JOULES, rel=1e-5)
    seconds = query_log(WATTS, lambda time: f"{time:%m/%d/%Y %H:%M:%S}", START + timedelta(seconds=0.5))
    assert figures(result := imported(seconds)) == expected(WATTS, 0.5)
    assert result["devices"][0]["flags"] == ("coarse-times",)
    minutes = query_log(WATTS, lambda time: f"{time:%m/%d/%Y %H:%M}")
    assert figures(imported(minutes))[2:] == (None, None)
    assert figures(imported(minutes, interval_s=0.5)) == expected(WATTS, 0.5)


@pytest.mark.parametrize("lost", range(2, 30))
def test_a_last_line_that_is_cut_is_dropped_and_told(imported, lost):
    result = imported(QUERY[:-lost])
    assert figures(result) == expected(WATTS[:-1], 0.5)
    assert "cut short" in result["notes"][0]


def test_numbers_cut_in_the_other_logs(imported):
    assert figures(imported(QUERY.replace(" W", "")[:-2]))[0] == 29
    assert figures(imported(DMON[:-3]))[0] == 29
    assert figures(imported(DCGMI[:-35])) == expected(WATTS[:-1], 0.1, timed=False)


def test_lines_that_are_no_rows_are_counted_and_the_first_is_shown(imported):
    lines = QUERY.splitlines()
    lines[5:5] = ["Unable to determine the device handle \x1b[31m", lines[5][:30], lines[5].replace(" W", " mW")]
    result = imported("\n".join(lines))
    assert figures(result) == expected(WATTS, 0.5)
    assert (result["skipped_lines"], result["devices"][0]["flags"]) == (3, ("lines-skipped",))
    assert "line 6: Unable to determine the device handle \\x1b" in result["notes"][0]


def test_the_time_between_appended_logs_is_not_counted(imported):
    later = query_log(WATTS, start=START + timedelta(hours=3))
    swapped = re.sub(r"(?m)^(.*?), (.*), (.*)$", r"\3, \2, \1", later)
    for log in (QUERY + later, later + QUERY, QUERY + QUERY, QUERY + swapped, QUERY + "\ufeff" + later):
        assert figures(result := imported(log)) == pytest.approx((60, np.mean(WATTS), 29.0, 2 * JOULES))
        assert result["devices"][0]["flags"] == ("logs-joined",)
    for counter_j in (0.0, 6500.0, 1e7):
        result = imported(DCGMI + dcgmi_log(WATTS, counter_j=counter_j))
        assert figures(result)[3] == pytest.approx(2 * JOULES / 5)


def test_gpus_are_told_apart_by_uuid_or_by_their_turn(imported):
    def log(header, *names):
        times = (START + timedelta(seconds=at // 2, milliseconds=at % 2) for at in range(40))
        rows = (f"{smi_stamp(time)}, {names[at % 2]}{100 + 200 * (at % 2)}.00 W\n" for at, time in enumerate(times))
        return header + "".join(rows)

    def joules(result):
        return {gpu["id"]: round(gpu["energy_j"]) for gpu in result["devices"]}

    for header in ("timestamp, uuid, power.draw [W]\n", ""):
        assert joules(imported(log(header, "GPU-a1, ", "GPU-b2, "))) == {"GPU-a1": 1900, "GPU-b2": 5700}
    assert joules(imported(log("", "0, ", "1, "))) == {"0": 1900, "1": 5700}
    for nameless in (log("timestamp, power.draw [W]\n", "", ""), "100.00 W\n300.00 W\n" * 20):
        with pytest.raises(LogError, match=r"lines \d to \d look like 2 GPUs.*--gpus 2"):
            imported(nameless)
        assert joules(imported(nameless, gpus=2, interval_s=1.0)) == {"0": 1900, "1": 5700}


@pytest.mark.parametrize("step_s", [0.1, 1.0])
@pytest.mark.parametrize(
    ("fault_w", "every", "flag"),
    [(0, 5, "sensor-gap"), (6553.5, 5, "impossible-reading"), (6553.5, 40, "impossible-reading")],
)
def test_one_gpus_faulty_readings_are_neither_other_gpus_nor_a_unit(imported, fault_w, every, flag, step_s):
    log = query_log([fault_w if at % every == 2 else 200 for at in range(101)], step_s=step_s)
    for each in (log, log.replace("index", "fan.speed")):
        (gpu,) = imported(each)["devices"]
        assert (gpu["peak_power_w"], gpu["energy_j"], *gpu["flags"]) == pytest.approx((200, 20_000 * step_s, flag))


@pytest.mark.parametrize(("rows_on", "step_s"), [(1, 1.0), (2, 5.0), (5, 0.1)])
def test_a_load_that_repeats_with_the_rows_is_one_gpu(imported, rows_on, step_s):
    watts = [300.0 if at // rows_on % 2 else 100.0 for at in range(60)]
    assert figures(imported(query_log(watts, step_s=step_s).replace("index", "fan.speed"))) == expected(watts, step_s)


def test_phases_that_take_turns_are_no_gpus(imported):
    rows = (f"{at},{('prefill', 'decode')[at % 2]},{power}\n" for at, power in enumerate(WATTS))
    assert figures(imported("time_s,phase,power_w\n" + "".join(rows))) == expected(WATTS, 1.0)


def test_mig_rows_are_never_added_and_other_entities_are_no_gpus(imported):
    def log(*entities):
        rows = [dcgmi_row(entity, ["N/A" if entity == "GPU 1" else "400.000"], "4.5") for entity in entities]
        return "\n".join([dcgmi_header(["POWER"], "4.5"), *rows * 3, ""])

    result = imported(log("GPU-I 0", "GPU 0", "GPU-CI 0", "Switch 0", "GPU 0 LINK 1", "GPU 1"), interval_s=1.0)
    assert [(gpu["id"], gpu["samples"], gpu["energy_j"]) for gpu in result["devices"]] == [
        ("0", 3, 800),
        ("1", 0, None),
    ]
    assert (result["skipped_lines"], result["notes"][0][:18]) == (0, "Rows of MIG slices")
    slices = imported(log("GPU-I 0", "GPU-I 1"))["devices"]
    assert [(gpu["id"], "shared-card" in gpu["flags"]) for gpu in slices] == [("GPU-I 0", True), ("GPU-I 1", True)]


@pytest.mark.parametrize(
    ("log", "message", "options", "energy_j"),
    [
        ("100.0, 41\n300.0, 42\n", "line 1 .*--columns", {"columns": ("power.draw", "temperature.gpu")}, 200),
        ("100.0 W, 700.0 W\n300.0 W, 700.0 W\n", "line 1 .*--columns", {"columns": ("power.draw", "limit")}, 200),
        ("    0   100   41\n    0   300   41\n", "line 1 .*--columns", {"columns": ("gpu", "pwr", "temp")}, 200),
        ("GPU 0  100.000\nGPU 0  300.000\n", "line 1 .*--columns", {"columns": ("power",)}, 200),
        ('power.draw, a\n"1,100", 1\n"1,300", 1\n', "line 2 .*--decimal", {"decimal_comma": False}, 1200),
        (
            "timestamp, power.draw\n1/2/2025 23:59:58, 10\n1/2/2025 23:59:59, 10\n2/2/2025 0:00:00, 10\n",
            "line 4 .*--date-order",
            {"day_first": True},
            20,
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line_and_its_flag(imported, log, message, options, energy_j):
    with pytest.raises(LogError, match=message):
        imported(log, interval_s=1.0)
    assert figures(imported(log, interval_s=1.0, **options))[3] == energy_j


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (b"", "it is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0" * 99, "not a log"),
        (b"Dear all,\nthe cluster is down.\n", "not a log"),
        (b"x" * 1_000_001, "line 1 is over 1 MB"),
        (QUERY.encode() + b"x" * 1_000_002 + b"\n", "line 32 is over 1 MB"),
        (b"timestamp, temperature.gpu\n2025/01/01 10:00:00, 41\n", "no column of power"),
        (b"power.draw [hp]\n4100\n", "is in hp, which is none of W"),
        (b"power.draw [W]\n[N/A]\n[Not Supported]\n", "not available"),
        (b"Error: unable to establish a connection to the specified host: localhost\n", "not a log"),
    ],
    ids=range(9),
)
def test_what_is_no_log_is_refused_and_leaves_nothing(imported, tmp_path, log, message):
    with pytest.raises(LogError, match=message):
        imported(log)
    assert [path.name for path in tmp_path.iterdir()] == ["log.txt"]


def test_the_size_of_a_chunk_changes_nothing(imported, monkeypatch):
    log = SAVED["crlf"](DCGMI + "oops\n" + QUERY + DMON + DCGMI)[:-30]
    whole = imported(log)
    monkeypatch.setattr(log_lines, "_CHUNK_SIZE", 777)
    assert {**imported(log), "run": None} == {**whole, "run": None}


EDITS = st.tuples(
    st.floats(0, 1),
    st.integers(0, 40),
    st.sampled_from([b"", b"\n", b",", b";", b'"', b" ", b":", b"9" * 20, b"-", b"e9", b"nan", b"\0", b"#"])
    | st.binary(max_size=4),
)


@settings(max_examples=400)
@given(
    st.sampled_from([QUERY, german(QUERY), DMON, dcgmi_log(WATTS[:4], "2.3"), DCGMI]),
    st.lists(EDITS, min_size=1, max_size=8),
)
def test_any_mutation_gives_a_result_or_a_clear_error(imported, log, edits):
    data = log.encode()
    for place, lost, new in edits:
        at = round(place**3 * len(data))
        data = data[:at] + new + data[at + lost :]
    with suppress(LogError):
        result = json.loads(json.dumps(imported(data), allow_nan=False))
        for gpu in result["devices"]:
            assert not gpu["samples"] or 0 <= gpu["min_power_w"] <= gpu["mean_power_w"] + 1e-9 <= 20_001
            assert (gpu["energy_j"] or 0) >= 0
