"""A sensor states its own tolerance, limit and timings. Its name implies nothing, except in old stored runs."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from powerbench.cli.main import app
from powerbench.core.device import NVML_FACTS, Device, SensorFacts, SensorInfo, Source
from powerbench.core.flags import Flag
from powerbench.core.response import Response, SensorModel
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.estimator import Estimator
from powerbench.store import checksums
from powerbench.store.manifest import read_manifest, write_manifest
from tests.log_files import START, dcgmi_header, dcgmi_row, smi_stamp
from tests.support import DATA, cli_json

NAMES = ["simple", "sim", "nvml-like", "dcgm-proxy", "nvidia-smi-2"]
ON_DEMAND = SensorModel({Source.INSTANT: Response(0.05, 0.0, 0.05, 0.0, 0.1)}, timing="on-demand")
T_S = np.arange(0, 10, 0.01)


def device(name, **facts):
    return Device("Board", "accelerator", sensor=SensorInfo(name, (Source.INSTANT,), facts=SensorFacts(**facts)))


def measured(board, power_w, model=ON_DEMAND):
    readings = Series((T_S * 1e9).astype(np.int64), np.broadcast_to(power_w, T_S.shape).astype(float))
    return Estimator(Trace({Channel.INSTANT_W: readings}), model, board).energy(3 * 10**9, 7 * 10**9)


def invoke(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def edit_manifest(run, edit):
    """Change a run's manifest, and give it the checksum of its new contents."""
    path = Path(run, "manifest.json")
    document = json.loads(path.read_text())
    del document[checksums.KEY]
    edit(document)
    path.write_text(json.dumps(checksums.with_checksum(document)))


@pytest.mark.parametrize("name", NAMES)
def test_a_name_gives_no_tolerance_and_no_limit(name):
    energy = measured(device(name), 5000)
    assert (energy.power_w, energy.sensor_tolerance, energy.flags) == (pytest.approx(5000), None, ())


@pytest.mark.parametrize("name", NAMES)
def test_only_a_sensor_that_reads_nvml_cannot_read_zero(name):
    asleep_half_the_time = np.where((T_S >= 4) & (T_S < 6), 0, 30 + T_S.round(1) / 1000)
    energy = measured(device(name), asleep_half_the_time)
    assert (energy.power_w, energy.flags) == (pytest.approx(15, rel=0.02), ())
    assert Flag.SENSOR_GAP in measured(device(name, reads_nvml=True), asleep_half_the_time).flags


def test_a_sensor_states_its_tolerance_and_its_limit():
    board = device("simple", tolerance=0.02, default_limit_w=75.0)
    assert measured(board, 60).sensor_tolerance == 0.02
    assert Flag.IMPOSSIBLE_READING in measured(board, 200).flags
    told_more = replace(board, sensor=replace(board.sensor, power_limit_w=250.0))
    assert measured(told_more, 200).power_w == pytest.approx(200)


def test_a_sensor_that_updates_on_a_grid_keeps_its_own_timings():
    late = SensorModel({Source.INSTANT: Response(0.1, 0.1, 0.001, 0.5, 0.01)})
    updated_s = np.floor(T_S * 10) / 10
    energy = measured(device("simple"), np.where(updated_s > 5.55, 200, 100) + updated_s / 1000, late)
    assert (energy.energy_j, energy.timings) == (pytest.approx(600, rel=0.02), "assumed")


@pytest.mark.parametrize("name", ["simple", "sim", "nvml"])
def test_a_stored_run_keeps_the_facts_that_its_sensor_stated(name, tmp_path):
    stored = read_manifest(DATA / "format-2" / "recording")
    boards = tuple(device(name, default_limit_w=75.0) for _ in stored.manifest.devices)
    write_manifest(tmp_path, replace(stored.manifest, devices=boards), stored.contents)
    assert read_manifest(tmp_path).manifest.devices == boards


@pytest.mark.parametrize("manifest", sorted(DATA.glob("format-*/*/manifest.json")), ids=lambda path: path.parent.name)
def test_an_old_run_gets_the_facts_of_what_it_read(manifest):
    for stored in read_manifest(manifest.parent).manifest.devices:
        assert stored.sensor.facts == NVML_FACTS


@pytest.mark.parametrize("options", [(), ("--sensor", "nvml")])
def test_nvml_states_its_facts(options):
    result = cli_json("record", "--duration", 0.5, *options, cards=[{}])
    assert SensorFacts(**result["sensor"]["facts"]) == NVML_FACTS


@pytest.mark.parametrize(("tag", "averaged"), [("POWER", None), ("POWINST", False)])
def test_a_dcgmi_log_states_its_delay_and_an_old_one_is_given_it(tag, averaged):
    rows = [dcgmi_row("GPU 0", [f"{(400 if row >= 50 else 100) + row % 7 / 1000:.3f}"]) for row in range(100)]
    stamps = (smi_stamp(START + timedelta(seconds=row / 10)) for row in range(100))
    Path("log.txt").write_text("\n".join([dcgmi_header([tag]), *map("{} {}".format, stamps, rows), ""]))
    Path("marks.csv").write_text("step,3,7\n")
    new = invoke("import", "log.txt", "--marks", "marks.csv", "--out", "run")
    assert (new["logs"][0]["delay_s"], new["logs"][0]["column_averaged"]) == (0.05, averaged)

    edit_manifest("run", lambda document: document["imported"]["parts"][0].update(delay_s=0.0))
    (undelayed,) = invoke("show", "run")["windows"]
    assert new["windows"][0]["energy_j"] - undelayed["energy_j"] == pytest.approx(0.05 * 300, rel=0.05)

    def as_released(document):
        del document["devices"][0]["sensor"]["facts"]
        del document["imported"]["parts"][0]["delay_s"], document["imported"]["parts"][0]["column_averaged"]

    edit_manifest("run", as_released)
    assert invoke("show", "run") == new
