"""What a release stored can still be used to measure: its calibrations, and its unfinished runs."""

import json
import shutil
from pathlib import Path

import pytest

import powerbench
from tests.released.comparison import ANY, differences
from tests.released.observations import PLANS, SIM, STORED, invoke, pinned


def test_a_stored_calibration_is_used(tmp_path, monkeypatch):
    cache = shutil.copytree(STORED / "cache", tmp_path / "stored-cache")
    monkeypatch.setenv("POWERBENCH_CACHE", str(cache))
    (file,) = cache.glob("calibrations/*.json")
    invoke("run", "idle", *SIM, "--out", "run", "--no-report")
    assert json.loads(file.read_text())["calibrated_at"] in Path("run/manifest.json").read_text(encoding="utf-8")


def test_an_unfinished_run_resumes():
    shutil.copytree(STORED / "unfinished", "run")
    assert not invoke("show", "run")["complete"]
    assert invoke("run", "--resume", "run", "--no-report")["complete"]
    whole = pinned("seeded-run")["trials"]
    assert list(powerbench.load("run").trials.seed) == [trial["seed"] for trial in whole]


def begin_as_released(name):
    """Store in `run` a built-in plan as the release defined it, stopped before its first trial."""
    released = pinned(f"plan-{name}")
    columns = released["cells"]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    cells = [{key: value for key, value in row.items() if value != ANY} for row in rows]
    manifest = json.loads((STORED / "unfinished" / "manifest.json").read_text(encoding="utf-8"))
    shutil.copytree(STORED / "unfinished", "run")
    Path("run/trials.jsonl").write_text("")
    Path("run/manifest.json").write_text(json.dumps(manifest | {"plan": released["plan"] | {"cells": cells}}))
    return released


@pytest.mark.parametrize("name", PLANS)
def test_a_run_of_a_released_plan_resumes_by_its_folder_alone(name):
    released = begin_as_released(name)
    resumed = invoke("run", "--resume", "run", "--dry-run")
    assert resumed["trials"] == released["trials"]
    assert list(differences(released["plan"], resumed["plan"])) == []


def test_a_run_of_a_released_plan_is_finished_as_it_began():
    released = begin_as_released("quick")
    assert invoke("run", "--resume", "run", "--no-report")["complete"]
    assert len(powerbench.load("run").trials) == released["trials"]
