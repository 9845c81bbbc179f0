"""A stored run gives its true values, or says what is damaged and still gives what is valid."""

import json
import shutil
from pathlib import Path

import bench_damage
import pyarrow as pa
import pytest

import powerbench
from powerbench.store.files import MANIFEST, READINGS, TRIALS, WINDOWS
from powerbench.store.reader import open_run
from tests.support import DATA, cli, cli_json

STORED = DATA / "format-2"
PLAN_W = [123.5, 440.4, 292.6]


def copied(name, version=2):
    return Path(shutil.copytree(DATA / f"format-{version}" / name, "run"))


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def flip_in_batch(run, number):
    at = open_run(run).batches[number].end - 20
    rewrite(run / READINGS, lambda data: data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])


@pytest.fixture(scope="module")
def long_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return {make.__name__: make(folder) for make in (bench_damage.recorded, bench_damage.imported)}


def test_runs_of_format_2_open_whole():
    runs = {path.name: powerbench.load(path) for path in STORED.iterdir()}
    assert {name: (run.complete, run.damage) for name, run in runs.items()} == {
        "plan": (True, ()),
        "recording": (True, ()),
        "import": (True, ()),
        "unfinished": (False, ()),
        "job": (True, ()),
        "profile": (True, ()),
    }
    assert list(runs["profile"].operators.energy_j) == pytest.approx([2.226, 0.036, 0, -0.063], abs=0.005)
    assert list(runs["plan"].cells.power_w) == pytest.approx(PLAN_W, rel=0.005)
    assert list(runs["recording"].windows.mean_power_w) == pytest.approx([72] * 4, rel=0.01)
    assert list(runs["import"].windows.energy_j) == [7375, 13275, 1000, 2000]


def test_runs_of_format_3_open_whole():
    runs = {path.name: powerbench.load(path) for path in (DATA / "format-3").iterdir()}
    assert {name: (run.complete, run.damage) for name, run in runs.items()} == {
        "recording": (True, ()),
        "job": (True, ()),
        "unfinished": (False, ()),
        "commands": (True, ()),
    }
    for name, steps, epochs in (("recording", 40, 1), ("job", 120, 2)):
        totals = runs[name].window_totals.set_index("path")
        assert dict(totals["count"]) == {
            "epoch": epochs,
            "epoch / checkpoint": epochs,
            **dict.fromkeys(("epoch / step", "epoch / step / forward", "epoch / step / backward"), steps),
        }
        assert totals.count_tokens["epoch / step"] == 512 * steps
    totals = runs["recording"].window_totals
    assert list(totals.energy_j / totals.duration_s) == pytest.approx([72] * 5, rel=0.03)


def test_readings_with_checksums_are_still_a_plain_arrow_stream():
    table = pa.ipc.open_stream(STORED / "plan" / READINGS).read_all()
    assert table.num_rows == len(powerbench.load(STORED / "plan").readings) > 500


@pytest.mark.parametrize("harm", [bench_damage.flip, bench_damage.cut])
@pytest.mark.parametrize("name", ["plan", "recording", "import"])
def test_no_flipped_bit_or_cut_changes_a_value_without_a_word(name, harm):
    for file in sorted(copied(name).iterdir()):
        found = bench_damage.damage(file, harm, tries=12)
        assert found.counts["silent"] == 0, file
        assert found.counts["told"] + found.counts["refused"] > 0, file
        assert found.worst < 0.002, file


def test_an_import_that_is_cut_short_gives_no_total_and_keeps_its_valid_marks(long_runs):
    true, run = cli_json("show", long_runs["imported"]), Path(shutil.copytree(long_runs["imported"], "run"))
    rewrite(run / READINGS, lambda data: data[: len(data) * 5 // 6])
    cut = cli_json("show", run)
    assert not cut["complete"]
    assert "readings.arrows is damaged or cut short" in cut["damage"][0]
    assert cut["devices"][0]["energy_j"] == true["devices"][0]["energy_j"]
    assert (cut["devices"][1]["energy_j"], cut["devices"][1]["flags"]) == (None, ["damaged"])
    true_j = {(each["name"], each["id"]): each["energy_j"] for each in true["windows"]}
    found_j = {(each["name"], each["id"]): each["energy_j"] for each in cut["windows"]}
    kept = {key: joules for key, joules in found_j.items() if key in true_j and joules is not None}
    assert len(true_j) / 2 < len(kept) < len(true_j)
    assert kept.items() <= true_j.items()
    assert any(name.startswith("undamaged, 0.0 to ") for name, _ in found_j)
    assert "DAMAGED: readings.arrows" in cli("show", run).stdout


def test_a_recording_keeps_the_windows_on_both_sides_of_a_damaged_batch(long_runs):
    true, run = powerbench.load(long_runs["recorded"]).windows, Path(shutil.copytree(long_runs["recorded"], "run"))
    flip_in_batch(run, len(open_run(run).batches) // 2)
    found = powerbench.load(run).windows.set_index("name").energy_j.dropna()
    assert {"step 0", "step 7"} <= set(found.index)
    assert "recording" not in found.index
    both = true.set_index("name").energy_j.align(found, join="inner")
    assert list(both[1]) == pytest.approx(list(both[0]), rel=0.001)


def test_resuming_runs_again_the_trials_whose_readings_were_lost():
    run = copied("plan")
    flip_in_batch(run, -1)
    damaged = powerbench.load(run)
    assert not damaged.complete
    assert 0 < damaged.trials.power_w.isna().sum() < len(damaged.trials)
    resumed = powerbench.run(resume=True, out=run)
    assert resumed.complete
    assert list(resumed.cells.power_w) == pytest.approx(PLAN_W, rel=0.02)


@pytest.mark.parametrize(
    ("name", "file", "change", "words"),
    [
        ("plan", TRIALS, lambda data: data.replace(b'"ops":30500', b'"ops":30501'), "is damaged on lines 2, 4"),
        ("plan", TRIALS, lambda data: b"".join(data.splitlines(True)[:3]), "has lost 2 of its 5 trials"),
        ("recording", WINDOWS, None, "is missing"),
        ("import", READINGS, None, "is missing"),
        ("import", READINGS, lambda data: bytes(len(data)), "has lost 2 of its 2 batches"),
        ("import", MANIFEST, lambda data: data.replace(b"gpu.csv", b"cpu.csv"), "has changed since it was written"),
    ],
)
def test_damage_is_named(name, file, change, words):
    path = copied(name) / file
    rewrite(path, change) if change else path.unlink()
    run = powerbench.load("run")
    assert not run.complete
    assert [note for note in run.damage if note.startswith(file) and words in note]


def test_every_reader_of_a_run_tells_of_its_damage():
    flip_in_batch(copied("plan"), -1)
    assert "DAMAGED" in cli("compare", STORED / "plan", "run").stdout
    assert "readings.arrows is damaged" in cli("export", "run", "--out", "tables").stderr
    cli("report", "run", "--out", "page.html")
    assert "DAMAGED: readings.arrows" in Path("page.html").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_that_an_editor_saved_again_are_not_damaged(encoding):
    run = copied("plan")
    (run / MANIFEST).write_text(json.dumps(json.loads((run / MANIFEST).read_text()), sort_keys=True), encoding)
    (run / TRIALS).write_text((run / TRIALS).read_text(), encoding, newline="\r\n")
    assert (powerbench.load(run).complete, powerbench.load(run).damage) == (True, ())


def test_a_manifest_may_be_edited_on_purpose():
    path = copied("recording") / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text().replace("Simulated GPU", "mine")) | {"crc32": None}))
    run = powerbench.load("run")
    assert (run.device["name"], run.damage) == ("mine", ())


@pytest.mark.parametrize("name", ["plan", "recording", "import", "study"])
@pytest.mark.parametrize("harm", [bench_damage.flip, bench_damage.cut])
def test_damage_to_format_1_is_never_a_traceback(name, harm):
    for file in sorted(copied(name, 1).iterdir()):
        assert sum(bench_damage.damage(file, harm, tries=6).counts.values()) == 6


def test_an_import_of_format_1_that_is_cut_short_is_refused():
    rewrite(copied("import", 1) / READINGS, lambda data: data[:-30])
    with pytest.raises(powerbench.PowerbenchError, match=r"readings\.arrows is damaged"):
        powerbench.load("run")
