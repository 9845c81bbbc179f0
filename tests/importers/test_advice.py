"""Every option that a refusal of `import` names gives the right energy or another refusal.

The cases are traced, so a refusal that names an option and has no case here fails the last test.
"""

import ast
import gc
import json
import os
import re
import shlex
import sys
from contextlib import chdir, nullcontext
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pytest
from typer.testing import CliRunner

from powerbench.cli import importing
from powerbench.cli.main import app
from powerbench.core.errors import PowerbenchError
from powerbench.importers import detection
from powerbench.importers.formats.log_format import LogFormat
from tests.support import ROOT

SOURCES = [*(ROOT / "powerbench" / "importers").rglob("*.py"), *(ROOT / "powerbench" / "cli").glob("import*.py")]
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
NOT_REFUSALS = {"describe_assumptions"}
"""These functions name options in the notes of an import that succeeds."""
WATTS = [100, 130, 170, 220, 280, 350, 330, 290, 240, 180, 150, 110]
JOULES = float(np.trapezoid(WATTS))
EPOCH = 1_772_618_400
REFUSED, NO_ENERGY = "refused", [None]
NO_UNITS = LogFormat("a tool that states no units", power={"draw": "board"}, time=("tick",), header=r"^Tick.*,Draw")
NO_SERVER = "--prometheus nowhere"
"""It is refused as no address, so nothing is ever asked of a server."""


class Case(NamedTuple):
    """Some files, words of their refusal, and what each way to follow it gives: each GPU's joules, or a refusal."""

    files: str | dict[str, str]
    refusal: str
    followed: dict[str, object]
    arguments: str = ""


def table(header, row, watts=WATTS):
    rows = (row.format(i=i, w=w, t=EPOCH + i, ms=1000 * i, mw=1000 * w, kw=w / 1000) for i, w in enumerate(watts))
    return "".join(f"{line}\n" for line in ([header] if header else []) + list(rows))


def dated(start, spelling, suffix=""):
    return [f"{start + timedelta(seconds=i):{spelling}},{suffix}{w}\n" for i, w in enumerate(WATTS)]


def scrapes(labels='gpu="0",pod="a"', stamp=" {t}000"):
    return table(None, "DCGM_FI_DEV_POWER_USAGE{{" + labels + "}} {w}" + stamp)


def both(first, second):
    return "".join(a + b for a, b in zip(first.splitlines(True), second.splitlines(True), strict=True))


PLAIN = table("time_s,power_w", "{i},{w}")
TWO = [JOULES, JOULES + 11 * 400]
HIGHER = [w + 400 for w in WATTS]
MIDNIGHT = "time,power_w\n" + "".join(dated(datetime(2026, 2, 1, 23, 59, 55), "%d/%m/%Y %H:%M:%S"))
DCGM_HEADER = "time,metric,gpu,value\n"
STUDY = {"log/fp16-t/baseline/3.tsv": "time_s,gpu,power_w\n" + both(*(table(None, f"{{i}},{g},200") for g in (0, 1)))}
CASES = {
    "no header": Case(table(None, "{t},{w}"), "it has no header", {"--columns timestamp,power.draw": [JOULES]}),
    "a header wider than its rows": Case(
        table("time_s,util,power_w,temp", "{i},90,{w}"), "which is missing", {"--columns time_s,util,power_w": [JOULES]}
    ),
    "a header narrower than its rows": Case(
        table("time_s,power_w", "{i},90,41,{w}"), "has 2 fields", {"--columns time_s,util,temp,power_w": [JOULES]}
    ),
    "an unknown heading of power": Case(
        table("time_s,util,leistung", "{i},90,{w}"), "is in leistung,", {"--power-column leistung": [JOULES]}
    ),
    "power that is not plainly the GPU's": Case(
        table("time_s,cpu_power,core_power", "{i},50,{w}"),
        "one of: core_power$",
        {"--power-column core_power": [JOULES]},
    ),
    "two columns of power": Case(
        table("time_s,power_a,power_b", "{i},{w},400"),
        "several columns may be the GPU's",
        {"--power-column power_a": [JOULES], "--power-column power_a,power_b": [JOULES, 4400]},
    ),
    "an empty column of power beside a full one": Case(
        table("timestamp, power.draw [W], ipmi_power [W]", "{t}, [N/A], {w} W"),
        "one of: ipmi_power",
        {"--power-column ipmi_power": [JOULES]},
    ),
    "a total that only rises": Case(
        table("time_s,total_power", "{i},{w}", range(20, 740, 60)),
        "running sum",
        {"--power-column total_power": [3850]},
    ),
    "columns that only name a GPU": Case(
        table("time_s,gpu0", "{i},{w}", [50] * 12), "a load or a temperature", {"--power-unit W": [550]}
    ),
    "milliwatts": Case(
        table("time_s,power", "{i},{mw}"),
        "no GPU draws",
        {"--power-unit mW": [JOULES], "--scope wall": [1000 * JOULES]},
    ),
    "too little power": Case(
        table("time_s,power_uw", "{i},{w}"),
        "would be at most",
        {"--power-unit W": [JOULES], "--power-unit uW": REFUSED},
    ),
    "two units of power": Case(
        table("time_s,power_w", "{i},{mw} mW"), "has figures in mW", {"--power-unit mW": [JOULES]}
    ),
    "a decimal mark": Case(
        table("time_s,power_mw", '{i},"{w},000"'),
        "thousands",
        {"--decimal point": [JOULES], "--decimal comma": [JOULES / 1000]},
    ),
    "a point among semicolons": Case(
        table("time_s;power_mw", "{i};{w}.000"), "group its", {"--decimal comma": [JOULES]}
    ),
    "large steps": Case(table("time,power_w", "{ms},{w}"), "in no stated unit", {"--time-unit ms": [JOULES]}),
    "steps of seconds or milliseconds": Case(
        "time,power_w\n" + "".join(f"{2 * i},{100.5 if i < 20 else 200.5}\n" for i in range(40)),
        "may be s or ms",
        {"--time-unit ms": [0.078 * 150.5]},
    ),
    "minutes or seconds": Case(
        table("time,power_w", "00:{i:02},{w}"),
        "may end in minutes",
        {"--time-unit s": [JOULES], "--time-unit min": [60 * JOULES]},
    ),
    "centuries": Case(
        table("time_s,power_w", "{t}000,{w}"), "over 150 years", {"--time-unit ms": [JOULES], "--time-unit s": REFUSED}
    ),
    "a date in a larger unit": Case(table("time_ms,power_w", "{t},{w}"), "larger unit", {"--time-unit s": [JOULES]}),
    "no unit of time": Case(
        table("time [ticks],power_w", "{i},{w}"),
        "no unit of time",
        {"--time-unit s": [JOULES], "--time-column none": NO_ENERGY},
    ),
    "a tool's count with no unit": Case(
        table("Tick,Draw [W]", "{i},{w}"), "nor its format", {"--time-unit s": [JOULES]}
    ),
    "a tool's power with no unit": Case(
        table("Tick [s],Draw", "{i},{w}"), "nor its format", {"--power-unit W": [JOULES]}
    ),
    "two clocks": Case(
        table("time_s,elapsed_s,power_w", "{i},{ms},{w}"), "may be the time", {"--time-column time_s": [JOULES]}
    ),
    "day or month": Case(MIDNIGHT, "day or its month", {"--date-order dmy": [JOULES]}),
    "a wrong order of dates": Case(
        MIDNIGHT.replace("01/02", "21/02").replace("02/02", "22/02"),
        "does not fit",
        {"--date-order dmy": [JOULES]},
        "--date-order mdy",
    ),
    "rows out of order": Case(
        "time_s,slot,power_w\n"
        + "".join(f"{i + 50 * g},{7 + 2 * g},{w + 400 * g}\n" for i, w in enumerate(WATTS) for g in (0, 1)),
        "not in order of time|GPUs in turn",
        {"--gpu-column slot": TWO, "--gpus 2": TWO, "--gpus 1": REFUSED, "--time-column time_s": REFUSED},
    ),
    "a duration for a clock": Case(
        "time,tick_s,power_w\n"
        + "".join(f"{(5, 3, 4, 9, 1, 2, 0, 8, 6, 7, 3, 2)[i]},{i},{w}\n" for i, w in enumerate(WATTS)),
        "not in order of time",
        {"--time-column tick_s": [JOULES], "--gpu-column none": REFUSED},
    ),
    "GPUs in turn": Case(
        "time_s,slot,power_w\n" + both(table(None, "{i},a,{w}"), table(None, "{i},b,{w}", HIGHER)),
        "2 GPUs in turn",
        {"--gpu-column slot": TWO, "--gpus 2": TWO},
    ),
    "one GPU that looks like two": Case(
        table("time_s,power_w", "{i},{w}", [100, 300] * 6),
        "2 GPUs in turn",
        {"--gpus 1": [2200], "--gpus 2": [1000, 3000]},
    ),
    "GPUs in turn at the end": Case(
        "time_s,slot,power_w\n" + "".join(f"{i},7,100\n" + f"{i},9,300\n" * (i >= 3000) for i in range(5000)),
        "its last rows",
        {"--gpu-column slot": [499_900, 599_700]},
    ),
    "an index or a load": Case(
        "time_s,gpu,power_w\n" + "".join(f"{i},{0 if i < 70 else 97},200\n" for i in range(101)),
        "index or its load",
        {"--gpu-column none": [20_000], "--gpu-column gpu": [13_800, 6000]},
    ),
    "too many GPUs": Case(
        "time_s,device,power_w\n" + "".join(f"{i},{i},200\n" for i in range(301)),
        "over 255 GPUs",
        {"--gpu-column none": [60_000]},
    ),
    "marks with no times": Case(
        {"log": table("power_w", "{w}"), "marks": "a,0,5\n"},
        "marks need",
        {"--marks marks --interval 1s": [JOULES]},
        "--marks marks",
    ),
    "marks in a zone": Case(
        {
            "log": "time,power_w\n" + "".join(dated(datetime(2026, 3, 4, 11), "%Y-%m-%d %H:%M:%S")),
            "marks": "a,2026-03-04T10:00:00Z,2026-03-04T10:00:11Z\n",
        },
        "time zone",
        {"--marks marks --timezone +01:00": [JOULES], "--marks marks --timezone UTC": REFUSED},
        "--marks marks",
    ),
    "a study of two GPUs": Case(STUDY, "several GPUs or headers", {"--device 0": []}),
    "a study with marks": Case(
        STUDY | {"marks": "a,0,5\n"}, "Leave out", {"--device 0": []}, "--device 0 --marks marks"
    ),
    "no log": Case("Dear reader,\nhello.\n", "not a log", {}),
    "two metrics of power": Case(
        DCGM_HEADER + table(None, "{t},power_a,0,{w}") + table(None, "{t},power_b,0,400") + table(None, "{t},util,0,9"),
        "several metrics",
        {"--power-column power_a": [JOULES], "--power-column power_b": [4400], "--power-column value": REFUSED},
    ),
    "an unknown metric of power": Case(
        DCGM_HEADER + table(None, "{t},gpu_util,0,90") + table(None, "{t},leistung,0,{w}"),
        "is in leistung,",
        {"--power-column leistung": [JOULES], "--power-column value": REFUSED},
    ),
    "a history's decimal mark": Case(
        DCGM_HEADER + table(None, '{t},DCGM_FI_DEV_POWER_USAGE,0,"{w},0"'),
        "may be a decimal mark",
        {"--decimal comma": [JOULES], "--decimal point": REFUSED},
    ),
    "a history's day or month": Case(
        DCGM_HEADER + "".join(dated(datetime(2026, 2, 1), "%d/%m/%Y %H:%M:%S", "DCGM_FI_DEV_POWER_USAGE,0,")),
        "day or its month",
        {"--date-order dmy": [JOULES]},
    ),
    "a history with a unit": Case(scrapes(), "Leave out", {"": [JOULES]}, "--power-unit mW"),
    "a log with labels": Case(PLAIN, "Leave out", {"": [JOULES]}, "--by pod"),
    "an unknown label": Case(scrapes(), "one of: gpu, pod", {"--by pod": [JOULES], "--by gpu": [JOULES]}, "--by job"),
    "labels with no times": Case(
        scrapes(stamp=""), "need --interval", {"--by pod --interval 1s": [JOULES]}, "--by pod"
    ),
    "a large cluster": Case(
        "".join(scrapes(f'gpu="0",Hostname="n{host}"') for host in range(256)),
        "--select Hostname=n0,",
        {"--select Hostname=n0": [JOULES], "--select Hostname=n25*": [JOULES] * 7},
    ),
    "a log with a start": Case(PLAIN, "Leave out", {"": [JOULES]}, "--start now-1d"),
    "no source": Case({}, "either a log", {NO_SERVER: REFUSED}),
    "a server with no start": Case({}, "needs a start", {f"{NO_SERVER} --start now-7d": REFUSED}, NO_SERVER),
    "a start with no zone": Case(
        {}, "time zone", {f"{NO_SERVER} --start 2026-03-04 --timezone UTC": REFUSED}, f"{NO_SERVER} --start 2026-03-04"
    ),
    "a bad --by": Case(scrapes(), "takes names", {"--by gpu,pod": [JOULES]}, "--by pod,"),
    "a bad --select": Case(scrapes(), "takes a label", {"--select pod=a*": [JOULES]}, "--select pod=~a.*"),
    "a bad unit": Case(PLAIN, "takes W", {"--power-unit W": [JOULES]}, "--power-unit hp"),
    "a bad zone": Case(PLAIN, "takes UTC", {"--timezone UTC": [JOULES]}, "--timezone CST"),
    "a bad interval": Case(table("power_w", "{w}"), "takes a time", {"--interval 1s": [JOULES]}, "--interval soon"),
    "an interval with no unit": Case(
        table("power_w", "{w}"), "needs its unit", {"--interval 100ms": [JOULES / 10]}, "--interval 100"
    ),
}


def run(files, arguments, trace=None):
    """Import some files, and return each GPU's joules or the refusal."""
    files = {"log": files} if isinstance(files, str) else files
    with TemporaryDirectory() as folder, chdir(folder), pytest.MonkeyPatch.context() as patch:
        # The command would change this process's collector and signals, and these runs need not outlive a power cut.
        patch.setattr(importing, "_quick_start", nullcontext)
        patch.setattr(importing, "unwind_on_termination", gc.isenabled)
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr(detection, "FORMATS", (NO_UNITS, *detection.FORMATS))
        patch.setenv("no_proxy", "*")
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content, encoding="utf-8")
        command = ["import", *["log"] * bool(files), *shlex.split(arguments), "--out", "run", "--json"]
        earlier = sys.gettrace()
        sys.settrace(trace or earlier)
        try:
            done = CliRunner().invoke(app, command, catch_exceptions=False)
        except PowerbenchError as error:
            return str(error)
        finally:
            sys.settrace(earlier)
    if done.exit_code:
        return done.output
    document, _ = json.JSONDecoder().raw_decode(done.stdout)
    return [gpu["energy_j"] for gpu in document.get("devices", [])]


@cache
def refusal_of(name):
    """Return a case's refusal, and the lines of the importers that ran for it."""
    files = set(map(str, SOURCES))
    lines = set()

    def trace(frame, event, _):
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace if frame.f_code.co_filename in files else None

    return run(CASES[name].files, CASES[name].arguments, trace), lines


@pytest.mark.parametrize("name", CASES)
def test_following_a_refusal_gives_the_right_energy_or_another_refusal(name):
    case = CASES[name]
    refusal, _ = refusal_of(name)
    assert isinstance(refusal, str)
    assert re.search(case.refusal, refusal)
    suggested = set(OPTION.findall(refusal.partition("Leave out")[0])) - {"--help"}
    assert suggested <= set(OPTION.findall(" ".join(case.followed)))
    for arguments, expected in case.followed.items():
        result = run(case.files, arguments)
        assert (REFUSED if isinstance(result, str) else result) == pytest.approx(expected), (arguments, result)


def names_an_option(node, constants=()):
    return any(
        (isinstance(part, ast.Constant) and OPTION.search(str(part.value))) or getattr(part, "id", None) in constants
        for part in ast.walk(node)
    )


def statements_that_name_options():
    """Yield the file and the first line of every statement in a function that puts an option's name in a message."""
    modules = {path: ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES}
    assignments = [node for module in modules.values() for node in module.body if isinstance(node, ast.Assign)]
    is_message = [node for node in assignments if isinstance(node.value, ast.Constant) and names_an_option(node)]
    constants = {node.targets[0].id for node in is_message}
    for path, module in modules.items():
        for function in ast.walk(module):
            if isinstance(function, ast.FunctionDef) and function.name not in NOT_REFUSALS:
                for node in ast.walk(function):
                    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
                    is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body") and not is_docstring
                    if is_simple and names_an_option(node, constants):
                        yield str(path), node.lineno


def test_every_refusal_that_names_an_option_has_a_case():
    statements = set(statements_that_name_options())
    assert len(statements) > 40
    without_a_case = statements.difference(*(refusal_of(name)[1] for name in CASES))
    assert not without_a_case, sorted(without_a_case)


JOBS = [(100 + job, f"00:{10 + job}:00", 500 + job) for job in range(6)]
JOB_TABLES = {
    "sacct -P": "JobID|JobName|Elapsed|ConsumedEnergyRaw\n" + "".join(f"{j}|train|{e}|{w}00\n" for j, e, w in JOBS),
    "with a power": "JobID|Elapsed|AvePower\n" + "".join(f"{j}|{e}|{w}\n{j}.batch|{e}|{w}\n" for j, e, w in JOBS),
    "sacct": "       JobID    JobName    Elapsed ConsumedEnergy\n------------ ---------- ---------- --------------\n"
    + "".join(f"{j:<12} {'train':>10} {e:>10} {w:>13}K\n" for j, e, w in JOBS),
    "by end": "timestamp,job_id,power_w\n" + "".join(f"{EPOCH + 60 * j},{j},{w}\n" for j, _, w in JOBS),
    "by GPU": "job,gpu,start_time,power_w\n"
    + "".join(f"{j},{g},{EPOCH + j},{w}\n" for j, _, w in JOBS for g in (0, 1)),
    "two powers": "jobid,elapsed,power_a,power_b\n" + "".join(f"{j},{e},{w},9\n" for j, e, w in JOBS),
    "JSON": "".join(json.dumps({"job_id": j, "elapsed": j, "power": w}) + "\n" for j, _, w in JOBS),
}


@pytest.mark.parametrize("name", JOB_TABLES)
def test_no_option_makes_a_trace_of_a_table_of_jobs(name):
    refusal = run(JOB_TABLES[name], "")
    assert "a row for each job" in refusal
    assert not OPTION.search(refusal)
    for column in re.findall(r"(?i)\w*(?:power|energy)\w*", JOB_TABLES[name][:80]):
        assert "a row for each job" in run(JOB_TABLES[name], f"--power-column {column} --gpus 1 --interval 1s")


def test_a_trace_may_name_its_job_and_end_in_sacct():
    assert run(table("elapsed_s,job_id,power_w", "{i},77,{w}"), "") == [JOULES]
    assert run(PLAIN + JOB_TABLES["sacct"], "") == [JOULES]
    cluster = "".join(f"{EPOCH + t},{job},n{job},200\n" for t in range(3) for job in range(70))
    assert run("timestamp,job_id,node,power_w\n" + cluster, "") == [400] * 70


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (table("time_s,util,temp", "{i},90,41"), "no column of power"),
        (
            table("time_s,cpu_power,power_limit", "{i},90,300"),
            "not readings of a GPU's, by their names: cpu_power, power_l",
        ),
        (table("02, 10:00:00, Usage, Power", "80, 10:00:{i:02}, 90, {w}"), "line 1 names power"),
        (table("run,duration_s,avg_power_a,avg_power_b", "{i},{w},200,300"), "a row for each run"),
        (DCGM_HEADER + table(None, "{t},gpu_util,0,90"), "no metric of power"),
        ("time,what,x\n" + table(None, "{t},util,90") + table(None, "{t},power,{w}"), "column what has power"),
        (scrapes().replace("DCGM_FI_DEV_POWER_USAGE", "gpu_power_usage"), "It has: gpu_power_usage"),
    ],
    ids=range(7),
)
def test_a_refusal_that_no_option_cures_tells_the_true_cause_and_suggests_none(log, cause):
    refusal = run(log, "")
    assert cause in refusal
    assert not OPTION.search(refusal)
