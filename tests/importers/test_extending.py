"""A new log format is read by the facts that it states, and by nothing else."""

import ast
from dataclasses import replace

import numpy as np
import pytest

from powerbench.core.device import SensorFacts
from powerbench.core.errors import LogError
from powerbench.core.trace import Channel
from powerbench.importers import detection
from powerbench.importers.formats.log_format import LogFormat
from powerbench.importers.text.lines import read_chunks
from tests.importers.tool_logs import WATTS, log_text
from tests.log_files import dcgmi_log, dmon_log, query_log
from tests.support import ROOT

PACKAGE = "powerbench.importers"
JOULES = float(np.trapezoid(WATTS))
ACME = LogFormat(
    "acme-smi",
    power={"card power": "board", "die power": "chip"},
    power_unit="mw",
    time=("tick",),
    time_unit="ms",
    ids={"card": "index"},
    channels={"energy": Channel.COUNTER_J},
    counter_unit="j",
    header=r"^Tick,Card,",
)
"""The example in docs/extending.md."""


@pytest.fixture
def add_format(monkeypatch):
    """Puts a variant of ACME before the other formats."""
    formats = detection.FORMATS

    def add(**facts):
        monkeypatch.setattr(detection, "FORMATS", (replace(ACME, **facts), *formats))
        detection._recognise_bare_header.cache_clear()

    yield add
    detection._recognise_bare_header.cache_clear()


def acme_log(counter_heading="Energy", units_per_joule=1.0, first_tick=0):
    def row(power_w, _, second):
        counter = units_per_joule * (5000 + np.trapezoid(WATTS[: second + 1]))
        return f"{first_tick + 1000 * second},3,{1000 * power_w},{counter:.9f}"

    return log_text(row, f"Tick,Card,Card Power,{counter_heading}")


@pytest.mark.parametrize("first_tick", [0, 1_500_000_000])
def test_a_format_is_read_by_its_facts(imported, add_format, first_tick):
    add_format()
    result = imported(acme_log(first_tick=first_tick))
    (gpu,) = result["devices"]
    assert (gpu["id"], gpu["method"], result["notes"]) == ("3", "counter", ())
    assert (gpu["duration_s"], gpu["energy_j"], gpu["mean_power_w"]) == pytest.approx((11, JOULES, np.mean(WATTS)))


@pytest.mark.parametrize(
    ("counter_unit", "heading", "units_per_joule"),
    [
        (None, "Energy [J]", 1),
        ("mj", "Energy [J]", 1),
        ("j", "Energy (mJ)", 1e3),
        ("j", "Energy [Wh]", 1 / 3600),
        ("uj", "Energy", 1e6),
    ],
)
def test_a_counter_is_in_its_headings_unit_or_else_its_formats(
    imported, add_format, counter_unit, heading, units_per_joule
):
    add_format(counter_unit=counter_unit)
    (gpu,) = imported(acme_log(heading, units_per_joule))["devices"]
    assert (gpu["method"], gpu["energy_j"]) == ("counter", pytest.approx(JOULES))


@pytest.mark.parametrize(
    ("facts", "heading", "message"),
    [
        ({"counter_unit": None}, "Energy", "neither its energy counter Energy nor its format states a unit"),
        ({}, "Energy [BTU]", r"Energy \[BTU\] is in btu, which is none of J"),
        ({"power_unit": None}, "Energy", "neither its column Card Power nor .* --power-unit"),
        ({"time_unit": None}, "Energy", "neither its column Tick nor .* --time-unit"),
    ],
)
def test_a_unit_that_cannot_be_known_is_refused(imported, add_format, facts, heading, message):
    add_format(**facts)
    with pytest.raises(LogError, match=message):
        imported(acme_log(heading))


def test_every_format_with_a_counter_states_its_unit():
    with_counter = [log_format for log_format in detection.FORMATS if Channel.COUNTER_J in log_format.channels.values()]
    assert with_counter
    assert all(log_format.counter_unit for log_format in with_counter)


def test_a_tools_own_columns_are_never_guessed(imported, add_format):
    log = log_text(lambda power_w, time, second: f"{second},0,{time},{power_w}", "Tick,Card,time,gpu_power_w")
    add_format(time=())
    with pytest.raises(LogError, match="--power-column"):
        imported(log)
    assert imported(log, power_column="gpu_power_w")["devices"][0]["flags"] == ("no-times",)
    add_format(time=(), tool_columns="tick")
    assert imported(log)["devices"][0]["energy_j"] == JOULES


@pytest.mark.parametrize("log", [query_log(WATTS), dmon_log(WATTS), dcgmi_log(WATTS)], ids=["query", "dmon", "dcgmi"])
def test_nvidias_tables_leave_no_column_to_guess(tmp_path, log):
    (tmp_path / "log").write_text(log)
    chunks = read_chunks(tmp_path / "log", is_document=lambda start: False)
    assert detection.detect_log(chunks, ()).first_header.script_columns == {}


@pytest.mark.parametrize(("name", "reads_nvml", "skipped_lines"), [("nvidia-smi next", False, 1), ("acme", True, 0)])
def test_a_faulty_reading_is_kept_for_screening_by_a_fact_and_not_by_a_name(
    imported, add_format, name, reads_nvml, skipped_lines
):
    add_format(name=name, sensor_facts=SensorFacts(reads_nvml=reads_nvml))
    assert imported(acme_log().replace(",299000,", ",65535000,"))["skipped_lines"] == skipped_lines


def imports_of(path):
    """The modules of the importers package that a file imports from, with type-only imports."""
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return [module.split(".")[2:] for module in modules if module.startswith(PACKAGE)]


def test_each_stage_imports_only_those_before_it():
    stages = "options text times formats columns guessing detection tables readings marks storing importing __init__"
    order, folder = stages.split(), ROOT / "powerbench" / "importers"
    for path in folder.rglob("*.py"):
        stage = path.relative_to(folder).parts[0].removesuffix(".py")
        assert all(order.index(module[0]) <= order.index(stage) for module in imports_of(path)), path


def test_the_rest_of_the_package_has_one_way_in():
    for path in (ROOT / "powerbench").rglob("*.py"):
        assert "importers" in path.relative_to(ROOT).parts or not any(imports_of(path)), path
