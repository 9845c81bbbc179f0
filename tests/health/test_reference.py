"""Whether a card is normal for its model: the shipped references, a site's own, and their file."""

import json
import math
import shutil
import time
from pathlib import Path

import msgspec
import pytest
from bench_nightly import DAY_S, Site, nights
from msgspec.structs import replace
from typer.testing import CliRunner

from powerbench.campaign.plan_file import read_plan
from powerbench.campaign.prepare import prepare_on
from powerbench.campaign.rig import Rig
from powerbench.cli.main import app
from powerbench.core.clock import HostClock
from powerbench.health.diagnosis.normal import compare
from powerbench.health.history import History
from powerbench.health.nights import Value
from powerbench.health.reference import stored
from powerbench.health.reference_building import build
from powerbench.health.setup import setup_of
from powerbench.health.slurm.checks import assess_fleet
from powerbench.health.slurm.fleet import Fleet, Task
from powerbench.results.derive import derive
from powerbench.store.reader import open_run
from tests.support import DATA, ROOT

FIXTURE = DATA / "reference-1" / "h100.json"
REAL = {model: History(ROOT / "results" / f"{model}-nightly", as_of=1_798_588_800.0) for model in ("h100", "h200")}
H100 = REAL["h100"].read(max(REAL["h100"].gpus())).nights[0]
BUSY = replace(H100, status="busy", values={}, setup=None)
FIRST_NIGHTS = ("inconclusive", {"too-little-history"})


def scaled(night=H100, **gains):
    changed = {key: replace(night.values[key], value=gain * night.values[key].value) for key, gain in gains.items()}
    return replace(night, values=night.values | changed)


COSTLY = scaled(gemm_j=2.4)


def write(*gpus, folder="history"):
    """Each GPU's nights, a day apart and up to an hour ago."""
    for own in gpus:
        (path := Path(folder, own[0].gpu, "a.jsonl")).parent.mkdir(parents=True, exist_ok=True)
        dated = (replace(night, at=time.time() - 3600 - DAY_S * age) for age, night in enumerate(reversed(own)))
        path.write_bytes(msgspec.json.Encoder().encode_lines(list(dated)[::-1]))


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def report(*options):
    result = invoke("history", "report", "history", "--json", *options)
    document = json.loads(result.stdout)
    assert result.exit_code == ["pass", "warn", "fail", "inconclusive"].index(document["verdict"])
    return document


def outcome(*options):
    document = report(*options)
    return document["verdict"], {each["diagnosis"] for gpu in document["gpus"] for each in gpu["findings"]}


def words(result):
    return " ".join(result.output.split())


@pytest.mark.parametrize("model", REAL)
def test_the_shipped_reference_is_that_of_the_stored_checks(model):
    assert stored.encode(build(REAL[model])[0]) == Path(stored.__file__).with_name(f"{model}.json").read_bytes()


@pytest.mark.parametrize("history", REAL.values(), ids=REAL)
def test_the_shipped_reference_is_of_the_work_that_check_gives_the_card_today(history):
    for gpu in history.gpus():
        night = history.read(gpu).nights[0]
        (device,) = open_run(history.path / gpu / "runs" / night.run).manifest.devices
        rig = Rig(device, "cuda", HostClock(), None, pytest.fail)
        cells = prepare_on(rig, *read_plan("nightly"), None).plan.cells
        assert stored.References().find(replace(night, setup=setup_of("cuda", cells)))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("model", "least", "most"), [("h100", 0.02, 0.03), ("h200", 0.13, 0.17)])
def test_each_card_is_normal_against_a_reference_made_without_it(model, least, most, order):
    made_from, checked = sorted(REAL[model].gpus())[::order]
    shutil.copytree(REAL[model].path / made_from, Path("others", made_from))
    invoke("history", "reference", "others", "--out", "site.json")
    write(REAL[model].read(checked).nights[:1])
    (gpu,) = report("--reference", "site.json")["gpus"]
    assert gpu["reference"].items() >= {"normal": True, "source": "site.json", "cards": 1}.items()
    changes = [abs(gpu["metrics"][key]["reference"]["change"]) for key in ("pi_j", "gemm_j", "memory_j")]
    assert least < max(changes) < most


def test_a_card_whose_memory_costs_a_fifth_more_is_not_set_apart_from_its_peers():
    write(*([replace(scaled(memory_j=1.2 if at == 0 else 1), gpu=f"GPU-{at}")] * 6 for at in range(4)))
    assert outcome() == ("pass", set())


@pytest.mark.parametrize(
    ("run", "keys"),
    [
        ("tests/data/format-1/h100-quick", {"idle_w", "pi_j", "pi_per_s", "capped_flops"}),
        ("results/h100-patterns-full", {"capped_flops"}),
    ],
)
def test_other_real_h100s_are_normal(run, keys):
    result, values = derive(open_run(ROOT / run)), {}
    for cell in result.cells.values():
        if cell.experiment == "context":
            values["idle_w"] = Value(cell.power_w, cell.temp_c)
        elif cell.workload == "pi":
            values["pi_j"] = Value(cell.energy_per_op_j, cell.temp_c)
            values["pi_per_s"] = Value(cell.own["samples_per_s"], cell.temp_c)
        elif cell.experiment == "baseline":
            values["capped_flops"] = Value(2 * 2048**3 * cell.ops_per_s, cell.temp_c, cell.power_w)
    assert result.manifest.devices[0].uuid not in REAL["h100"].gpus()
    figures = compare(replace(H100, values=values), stored.References()).by_metric
    assert set(figures) == keys
    assert all(each.is_normal and abs(each.change) < 0.06 for each in figures.values())


def test_a_first_night_is_inconclusive_and_normal_in_every_output():
    write([H100])
    (gpu,) = report()["gpus"]
    assert (gpu["verdict"], "normal for its model" in gpu["findings"][0]["evidence"]) == ("inconclusive", True)
    assert gpu["reference"].items() >= {"normal": True, "source": "shipped", "cards": 2, "checks": 10}.items()
    assert [each["reference"]["normal"] for each in gpu["metrics"].values()] == [True] * 8
    for shown in (words(invoke("history", "report", "history", "--html", "a.html")), Path("a.html").read_text("utf-8")):
        assert all(each in shown for each in ("10 checks of 2 cards", "is normal for its model", "206 mJ"))


@pytest.mark.parametrize(
    ("gains", "verdict", "diagnosis"),
    [
        ({"pi_j": 1.15, "gemm_j": 0.87, "idle_w": 1.2, "capped_flops": 0.92}, "inconclusive", "too-little-history"),
        ({"gemm_j": 1.3}, "warn", "more-energy"),
        ({"gemm_j": 2.4}, "fail", "more-energy"),
        ({"memory_j": 0.4}, "warn", "less-energy"),
        ({"idle_w": 1.5}, "warn", "high-idle"),
        ({"pi_per_s": 0.9}, "warn", "slow"),
        ({"capped_flops": 0.7}, "fail", "slow-at-cap"),
        ({"bytes_per_s": 0.5}, "fail", "lost-bandwidth"),
        ({"c_per_w": 2.5}, "warn", "runs-hot"),
    ],
)
def test_far_from_the_reference_on_the_first_night(gains, verdict, diagnosis):
    write([scaled(**gains)])
    assert outcome() == (verdict, {diagnosis, "too-little-history"})
    assert ("normal for its model" in str(report()["gpus"][0]["findings"])) == (verdict == "inconclusive")


def test_a_hot_card_is_compared_at_equal_temperature():
    hot = Value(1.4 * H100.values["idle_w"].value, H100.values["idle_w"].temp_c + 40)
    write([replace(H100, values=H100.values | {"idle_w": hot})])
    assert report()["gpus"][0]["metrics"]["idle_w"]["reference"]["change"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"name": "NVIDIA B200"}, "There is no reference for NVIDIA B200."),
        ({"limit_w": 400.0}, "at 400 W, only for 700 W."),
        ({"setup": H100.setup.replace("cuda", "opencl")}, "is of other work"),
        ({"simulated": True}, "There is no reference for a simulated NVIDIA H100"),
    ],
)
def test_with_no_reference_it_says_so(other, said):
    write([replace(COSTLY, **other)])
    assert (outcome(), report()["gpus"][0]["reference"]["normal"]) == (FIRST_NIGHTS, None)
    assert said in words(invoke("history", "report", "history", "--html", "a.html"))
    assert said in Path("a.html").read_text("utf-8")


@pytest.mark.parametrize(
    "later",
    [
        COSTLY,
        BUSY,
        replace(H100, values={"pi_j": H100.values["pi_j"]}),
        replace(H100, setup="opencl"),
        replace(COSTLY, limit_w=650.0),
    ],
)
def test_a_card_that_was_never_well_fails_until_a_night_clears_it(later):
    write([COSTLY] * 8 + [later])
    assert (outcome()[0], report()["gpus"][0]["reference"]["normal"] is False) == ("fail", later is COSTLY)
    write([COSTLY, later, H100])
    assert outcome() == FIRST_NIGHTS


def test_accepting_covers_what_was_seen_and_no_more():
    write([COSTLY, BUSY])
    invoke("history", "accept", "history", "all", "--note", "known")
    for night, verdict in (
        (scaled(gemm_j=2.45), "inconclusive"),
        (scaled(gemm_j=2.7), "warn"),
        (scaled(COSTLY, pi_j=2), "fail"),
    ):
        History(Path("history")).add_latest(night)
        assert (outcome()[0], report()["gpus"][0]["reference"]["normal"]) == (verdict, False)


def test_many_gpus_show_each_figures_lowest_and_highest():
    write(*([replace(scaled(pi_j=1 + at / 22), gpu=f"GPU-{at}")] for at in range(6)))
    shown = words(invoke("history", "report", "history"))
    assert "Not normal for their model: 1 of 6 GPUs (vm GPU-5)" in shown
    assert "206 mJ -17% to +21% 206 mJ (+0.6%) 253 mJ (+23.5%, outside)" in shown


def test_a_site_makes_a_reference_from_its_healthy_cards():
    never_well, broke = nights(6, 8, 0.002, lambda _: 2.4), nights(7, 8, 0.002, lambda night: 1 + (night == 7))
    write(*(nights(seed, 5, 0.002) for seed in range(5)), never_well, broke, folder="site")
    made = json.loads(invoke("history", "reference", "site", "--json").stdout)
    (reference,) = stored.read(Path(made["file"]))
    assert (reference.cards, reference.checks, reference.simulated) == (5, 25, True)
    assert sorted(made["notes"]) == [f"SIM-{seed} is left out: more-energy" for seed in (6, 7)]
    write(never_well[:1])
    assert (outcome(), outcome("--reference", made["file"])[0]) == (FIRST_NIGHTS, "fail")
    Path("node0.done").write_text("SIM-6\n")
    named = {"name": "f", "partition": "p", "options": [], "devices": [], "backend": None, "timeout_s": 1}
    fleet = Fleet(**named, history="history", tasks=[Task(name="node0", state="done")])
    assert assess_fleet(Path(), fleet, math.inf, stored.References(Path(made["file"]))).verdict == "fail"
    write([replace(never_well[0], simulated=False)])
    assert outcome("--reference", made["file"]) == FIRST_NIGHTS


def test_a_reference_has_its_own_cards_effect_of_heat():
    write(nights(1, 60, Site(0.002, w_per_c=0.0, swing_c=15)))
    assert build(History(Path("history")))[0][0].figures["idle_w"].per_c == pytest.approx(0, abs=0.001)


def test_a_sites_reference_replaces_the_shipped_one_and_its_names_stay_text():
    write([COSTLY], [replace(H100, gpu="GPU-2", name="<script>\x1b[2J")])
    made = invoke("history", "reference", "history", "--out", "<b>.json")
    assert "outside the shipped reference" in words(made)
    shown = invoke("history", "report", "history", "--reference", "<b>.json", "--html", "a.html")
    assert (shown.exit_code, "\x1b" in shown.output + made.output) == (3, False)
    page = Path("a.html").read_text("utf-8")
    assert "&lt;b&gt;.json for &lt;script&gt;" in page


@pytest.mark.parametrize(
    ("gpus", "said"),
    [
        ([[BUSY]], "no measured check"),
        ([[replace(BUSY, status="hung")]], "left out: hung"),
        ([[H100], [replace(COSTLY, gpu="GPU-2")]], "its checks differ by"),
    ],
)
def test_no_reference_is_made_from_cards_that_may_be_faulty(gpus, said):
    write(*gpus)
    result = invoke("history", "reference", "history")
    assert (result.exit_code, said in result.output, Path("reference.json").exists()) == (3, True, False)


def test_only_a_reference_is_overwritten():
    write([H100])
    before = (file := Path("history", H100.gpu, "a.jsonl")).read_bytes()
    statuses = [invoke("history", "reference", "history", "--out", out).exit_code for out in (file, "a.json", "a.json")]
    assert (statuses, file.read_bytes()) == ([3, 0, 0], before)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens(encoding):
    Path("a.json").write_text(FIXTURE.read_text("utf-8"), encoding, newline="\r\n")
    write([COSTLY])
    (gpu,) = report("--reference", "a.json")["gpus"]
    assert (gpu["verdict"], gpu["reference"]["source"]) == ("fail", "a.json")
    assert gpu["metrics"]["gemm_j"]["reference"]["change"] == pytest.approx(1.4, abs=0.005)


def edited(change):
    document = json.loads(FIXTURE.read_bytes())
    del document["crc32"]
    change(document, document["references"][0]["figures"])
    return json.dumps(document).encode()


BAD_FILES = {
    "cannot read": None,
    "truncated": FIXTURE.read_bytes()[:300],
    "is no reference file": (DATA / "format-1" / "model.json").read_bytes(),
    "checksum": FIXTURE.read_bytes().replace(b"0.20884", b"0.30884"),
    "later powerbench": edited(lambda document, _: document.update(format=2)),
    "two references": edited(lambda document, _: document["references"].extend(document["references"])),
    "does not know: pi": edited(lambda _, figures: figures.update(pi=figures["pi_j"])),
    ".cards": edited(lambda _, figures: figures["pi_j"].update(cards=0)),
}


@pytest.mark.parametrize("said", BAD_FILES)
def test_a_bad_file_is_one_error_and_hides_no_failure(said):
    if BAD_FILES[said]:
        Path("a.json").write_bytes(BAD_FILES[said])
    for night, verdict in ((H100, "inconclusive"), (COSTLY, "fail")):
        write([night] * 6)
        document = report("--reference", "a.json")
        (error,) = document["errors"]
        assert (document["verdict"], "a.json" in error, said in error) == (verdict, True, True)
