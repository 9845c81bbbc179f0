"""No verdict decays into a pass: with nights that measure nothing, with age, or with a wrong clock."""

import json
import os
import time
from pathlib import Path

import msgspec
import pytest
from bench_nightly import DAY_S, nights
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from typer.testing import CliRunner

from powerbench.cli.main import app
from powerbench.core.formats import day
from powerbench.health.history_file import in_order
from powerbench.health.nights import Value
from tests.support import ROOT

NOW = time.time()
NO_ERRORS = {"uncorrected": 0, "remap_failed": 0}
GOOD = [replace(night, errors=NO_ERRORS, setup="cuda") for night in nights(1, 12, 0.002)]
WELL = GOOD[-1]


def unmeasured(status, **more):
    return replace(WELL, **{"status": status, "values": {}, "setup": None, "errors": {}} | more)


def scaled(night, key, gain):
    return replace(night, values=night.values | {key: replace(night.values[key], value=gain * night.values[key].value)})


BUSY, WRONG, SLOW = unmeasured("busy"), unmeasured("wrong-results"), scaled(WELL, "bytes_per_s", 0.8)
FAULTS = {
    "wrong-results": (WRONG, "fail"),
    "hung": (unmeasured("hung"), "fail"),
    "gpu-missing": (unmeasured("missing"), "fail"),
    "stuck-sensor": (unmeasured("sensor-lost"), "warn"),
    "lost-bandwidth": (SLOW, "fail"),
    "more-energy": (scaled(WELL, "gemm_j", 1.08), "warn"),
    "runs-hot": (replace(WELL, flags=("thermally-throttled",)), "warn"),
    "memory-errors": (unmeasured("busy", errors={"uncorrected": 1}), "fail"),
}


def write(entries, times=None, file="a.jsonl"):
    """A night a day, up to an hour ago, unless `times` has others for the last of them."""
    times = times or []
    first = min(times, default=NOW - 3600 + DAY_S) - DAY_S * (len(entries) - len(times))
    times = [first + DAY_S * at for at in range(len(entries) - len(times))] + times
    (path := Path("history", entries[0].gpu, file)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines(replace(e, at=t) for e, t in zip(entries, times, strict=True)))
    return path


def invoke(*arguments):
    return CliRunner().invoke(app, ["history", *map(str, arguments)], catch_exceptions=False)


def report(*options, folder="history"):
    result = invoke("report", folder, "--json", *options)
    document = json.loads(result.stdout)
    assert result.exit_code == ["pass", "warn", "fail", "inconclusive"].index(document["verdict"])
    return document


def outcome(*options):
    document = report(*options)
    return document["verdict"], {each["diagnosis"] for each in document["gpus"][0]["findings"]}


@pytest.mark.parametrize("diagnosis", FAULTS)
def test_a_finding_stands_through_nights_that_measure_nothing(diagnosis):
    fault, verdict = FAULTS[diagnosis]
    for later in ([BUSY], [unmeasured("not-run")] * 40, [replace(WELL, flags=("foreign-process",), errors={}), BUSY]):
        write([*GOOD, fault, *later])
        document = report()
        (finding,) = (each for each in document["gpus"][0]["findings"] if each["diagnosis"] == diagnosis)
        seen = day(NOW - 3600 - DAY_S * len(later))
        assert (document["verdict"], finding["seen_at"][:10], seen in finding["evidence"]) == (verdict, seen, True)


@pytest.mark.parametrize("diagnosis", sorted(FAULTS.keys() - {"wrong-results", "memory-errors"}))
def test_a_measured_night_clears_a_finding(diagnosis):
    write([*GOOD, FAULTS[diagnosis][0], BUSY, WELL])
    assert outcome() == ("pass", set())


def with_errors(count):
    return replace(WELL, errors=NO_ERRORS | {"uncorrected": count})


@pytest.mark.parametrize(
    ("history", "verdict", "diagnosis"),
    [
        ([*GOOD, WRONG, *[WELL] * 30], "fail", "wrong-results"),
        ([*GOOD, *[with_errors(7)] * 30], "fail", "memory-errors"),
        ([*GOOD, with_errors(7), WELL], "fail", "memory-errors"),
        ([with_errors(7)] * 12, "warn", "memory-errors"),
        ([*[with_errors(7)] * 12, with_errors(2)], "fail", "memory-errors"),
    ],
)
def test_wrong_results_and_uncorrected_errors_stand_until_they_are_accepted(history, verdict, diagnosis):
    write(history)
    assert outcome() == (verdict, {diagnosis})
    assert "keeps its baseline" in invoke("accept", "history", "all", "--note", "reset").stdout
    assert outcome() == ("pass", set())


SPEEDS = ("pi_per_s", "capped_flops", "bytes_per_s")
NO_POWER = replace(WELL, values={key: Value(WELL.values[key].value) for key in SPEEDS})


def test_a_sensor_that_has_gone_is_a_warning_and_one_that_never_was_is_no_pass():
    write([*GOOD, *[replace(NO_POWER, setup="other work")] * 8, BUSY])
    assert outcome() == ("warn", {"stuck-sensor", "busy"})
    write([NO_POWER] * 12)
    assert outcome() == ("inconclusive", {"not-checked"})
    accepted = {"type": "accepted", "at": NOW - 8 * DAY_S, "since": NOW - 8 * DAY_S, "note": "it has none"}
    write([NO_POWER] * 12).with_name("admin.jsonl").write_text(json.dumps(accepted))
    assert outcome() == ("pass", set())


def without(night, key):
    kept = {name: {k: v for k, v in getattr(night, name).items() if k != key} for name in ("values", "errors")}
    return replace(night, **kept)


@given(
    fault=st.sampled_from([*(fault for fault, _ in FAULTS.values()), with_errors(1), scaled(WELL, "c_per_w", 2)]),
    later=st.lists(st.sampled_from([WELL, BUSY, with_errors(1)]), max_size=2),
    data=st.data(),
)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_history_that_loses_evidence_never_comes_to_pass(fault, later, data):
    history = [*GOOD, fault, *later]
    write(history)
    assume(report()["verdict"] != "pass")
    place = data.draw(st.integers(len(GOOD) - 1, len(history) - 1))
    spoiled = data.draw(st.sampled_from(["the latest night", "the baseline", "every night", "a line"]))
    key = data.draw(st.sampled_from([*WELL.values, "uncorrected"]))
    if spoiled == "the latest night":
        write([*history[:-1], without(history[-1], key)])
    elif spoiled == "the baseline":
        write([*(without(night, key) for night in GOOD), fault, *later])
    elif spoiled == "every night":
        speeds = ({name: Value(night.values[name].value) for name in SPEEDS if night.values} for night in history)
        write([replace(night, values=values) for night, values in zip(history, speeds, strict=True)])
    else:
        path = write(history)
        lines = path.read_bytes().splitlines(keepends=True)
        lines[place] = data.draw(st.sampled_from([lines[place][:150], b"\0" * 300, b"#" + lines[place][1:-1]])) + b"\n"
        path.write_bytes(b"".join(lines))
        # A lone night's count of errors that the next night takes back is known from that line alone.
        assume(b'"uncorrected":1' not in msgspec.json.encode(history[place]) or with_errors(1) in history[place + 1 :])
    assert report()["verdict"] != "pass"


@given(key=st.sampled_from(["pi_j", "gemm_j", "memory_j", "idle_w"]), gains=st.tuples(*[st.floats(1, 1.5)] * 2))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_more_energy_tonight_never_improves_the_verdict(key, gains):
    ranks = []
    for gain in sorted(gains):
        write([*GOOD, scaled(WELL, key, gain)])
        ranks.append(["pass", "warn", "fail"].index(report()["verdict"]))
    assert ranks == sorted(ranks)


@pytest.mark.parametrize("diagnosis", FAULTS)
def test_accepting_ends_a_finding_and_passes_nothing_unmeasured(diagnosis):
    write([*GOOD, FAULTS[diagnosis][0], BUSY])
    assert invoke("accept", "history", "all", "--note", "mended").exit_code == 0
    assert outcome() == ("inconclusive", {"not-checked"})


def test_a_milder_fault_does_not_replace_a_failure():
    write([*GOOD, WRONG, unmeasured("sensor-lost")])
    assert outcome() == ("fail", {"wrong-results", "stuck-sensor"})


def test_a_night_clears_only_what_it_measured():
    write([*GOOD, SLOW, replace(WELL, values={k: v for k, v in WELL.values.items() if k != "bytes_per_s"})])
    assert outcome() == ("fail", {"lost-bandwidth", "not-checked"})
    write([*GOOD, replace(WELL, errors={"remap_failed": 1}), replace(WELL, errors={})])
    assert outcome() == ("fail", {"memory-errors", "not-checked"})


def test_other_work_does_not_clear_a_shift():
    write([*GOOD, SLOW, *[replace(SLOW, setup="opencl")] * 8])
    assert outcome() == ("fail", {"lost-bandwidth"})
    invoke("accept", "history", "all", "--note", "known")
    assert outcome() == ("inconclusive", {"too-little-history"})


def test_what_peers_showed_stands_through_busy_nights():
    for seed in range(2, 6):
        write([replace(night, setup="cuda") for night in nights(seed, 8, 0.002)])
    write([*(scaled(night, "bytes_per_s", 0.8) for night in GOOD), *[BUSY] * 45])
    assert outcome() == ("warn", {"busy", "lost-bandwidth"})


@pytest.mark.parametrize("age_days", [3, 90, 400])
def test_an_old_history_passes_only_as_of_its_time(age_days):
    write(GOOD, [at := NOW - DAY_S * age_days])
    assert outcome() == ("inconclusive", {"not-checked"})
    assert outcome("--max-age-days", age_days + 1) == outcome("--as-of", day(at)) == ("pass", set())
    write([*GOOD, WRONG], [at])
    assert outcome() == ("fail", {"wrong-results", "not-checked"})
    assert outcome("--as-of", day(at - DAY_S)) == ("pass", set())


def test_the_h100s_history_is_judged_as_of_its_day():
    folder = ROOT / "results" / "h100-nightly"
    assert [report("--as-of", at, folder=folder)["verdict"] for at in ("2026-12-25", "2026-12-25T18:10+01:00")] == [
        "pass",
        "inconclusive",
    ]
    assert "not-checked" in report("--as-of", "2030-01-01", folder=folder)["summary"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--as-of", "12/25/26"), "is no date"),
        (("--as-of", "1999-01-01"), "later date"),
        (("--max-age-days", "-1"), "--max-age-days"),
    ],
)
def test_a_wrong_date_or_age_is_refused(options, message):
    write(GOOD)
    result = invoke("report", "history", *options)
    assert (result.exit_code, message in result.stderr) == (3, True)


@pytest.mark.parametrize("ahead_s", [-DAY_S / 2, 120, 3600, DAY_S / 2, 400 * DAY_S])
@pytest.mark.parametrize("fault", [WRONG, SLOW])
def test_a_night_from_a_clock_that_was_ahead_does_not_outrank_later_ones(ahead_s, fault):
    """Not even once its time has come."""
    write([*GOOD, WELL, fault], [NOW + ahead_s, NOW - DAY_S])
    assert outcome()[0] == "fail"


@pytest.mark.parametrize("ahead_s", [3600, 400 * DAY_S])
def test_a_night_in_the_future_can_fail_but_can_neither_clear_nor_refresh(ahead_s):
    write([*GOOD, SLOW])
    write([WELL], [NOW + ahead_s], "other-host.jsonl")
    assert (outcome()[0], "in the future" in report()["damaged"][0]) == ("fail", True)
    write(GOOD, [NOW - 90 * DAY_S])
    assert outcome() == ("inconclusive", {"not-checked"})
    write(GOOD)
    assert outcome() == ("pass", set())
    write([WRONG], [NOW + ahead_s], "other-host.jsonl")
    assert outcome()[0] == "fail"


def test_a_night_from_a_clock_that_was_behind_counts_as_the_latest():
    with write(GOOD).open("ab") as file:
        file.write(msgspec.json.encode(replace(SLOW, at=60.0)))
    assert outcome() == ("fail", {"lost-bandwidth"})


def test_an_acceptance_from_a_clock_that_was_ahead_hides_no_later_fault():
    entry = {"type": "accepted", "at": NOW + 30 * DAY_S, "since": NOW - 9 * DAY_S, "note": "x"}
    write([*GOOD, WRONG]).with_name("admin.jsonl").write_text(json.dumps(entry))
    assert outcome()[0] == "fail"


@given(st.lists(st.integers(0, 50).map(float)))
def test_times_are_put_in_order_and_ordered_ones_are_kept(times):
    found = in_order(times)
    assert (len(found), sorted(set(found))) == (len(times), found)
    assert in_order(rising := sorted(set(times))) == rising


def test_a_latest_night_that_cannot_be_read_is_no_pass():
    path = write([*GOOD, WRONG])
    path.write_bytes(path.read_bytes()[:-40])
    assert outcome() == ("inconclusive", {"not-checked"})
    write(GOOD)
    write([replace(WRONG, gpu="SIM-other")]).write_bytes(b"\0" * 100)
    assert (report()["verdict"], "SIM-other" in report()["errors"][0]) == ("inconclusive", True)


@pytest.mark.skipif(not hasattr(os, "seteuid"), reason="needs POSIX permissions")
def test_a_gpu_that_this_user_may_not_read_is_no_pass():
    from powerbench.health.diagnosis.assess import assess
    from powerbench.health.history import History

    write(GOOD)
    Path("history/lost+found").mkdir(0)
    write([replace(WRONG, gpu="SIM-other")]).parent.chmod(0)
    Path().chmod(0o755)
    is_root = os.geteuid() == 0
    try:
        if is_root:
            os.setresuid(65534, 65534, 0)
        found = assess(History(Path("history")))
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
    assert (found.verdict, len(found.gpus), len(found.errors)) == ("inconclusive", 1, 1)
    assert "SIM-other: Permission denied" in found.damaged[0]
