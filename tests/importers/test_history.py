"""dcgm-exporter's history, saved in files, gives the energy of each GPU and each pod."""

import gzip
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import powerbench
from powerbench.core.errors import LogError, PowerbenchError
from powerbench.importers.readings.history import series
from powerbench.importers.text import lines
from tests.importers.histories import ENERGY, POWER, START, card, later, long_table, reply, scraped, scrapes
from tests.importers.test_formats import EDITS
from tests.support import cli, cli_json

RAMP = np.linspace(100, 400, 3600).round(3)
TWO_HOSTS = scraped(RAMP, card("a")) + scraped(RAMP + 50, card("b"))
FORMS = {
    "a reply": reply,
    "an indented reply": lambda samples: json.dumps(json.loads(reply(samples)), indent=2),
    "a reply from PowerShell": lambda samples: reply(samples).encode("utf-16"),
    "a zipped reply": lambda samples: gzip.compress(reply(samples).encode()),
    "pages that overlap": lambda samples: reply(samples[200:]) + "\n" + reply(samples[:300]),
    "promtool's list": lambda samples: json.dumps(json.loads(reply(samples))["data"]["result"]),
    "scrapes under dates": lambda samples: scrapes(samples, above="{iso}"),
    "scrapes under comments": lambda samples: scrapes(samples, above="# {s}"),
    "scrapes through ts": lambda samples: scrapes(samples, before="{iso} "),
    "federated scrapes": lambda samples: scrapes(samples, after=" {ms}"),
    "a long table": long_table,
    "a long table with decimal commas": lambda samples: long_table(samples, ";").replace(".", ","),
}


def energies(result, key="devices"):
    return {row["id" if key == "devices" else "name"]: row["energy_j"] for row in result[key]}


def covers(row, true_j):
    return row["energy_ci_j"][0] <= true_j <= row["energy_ci_j"][1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_each_hosts_counter(imported, form):
    result = imported(FORMS[form](TWO_HOSTS))
    assert energies(result) == pytest.approx({"a/0": RAMP.sum(), "b/0": RAMP.sum() + 50 * 3600})
    assert {(gpu["method"], gpu["flags"], gpu["duration_s"], gpu["name"]) for gpu in result["devices"]} == {
        ("counter", (), 3600, "NVIDIA H100")
    }
    assert (result["logs"][0]["started"], result["skipped_lines"]) == ("2026-03-02T00:00:00+00:00", 0)


def test_a_reply_may_be_longer_than_a_line_of_a_log(imported, monkeypatch):
    content = reply(scraped(np.full(30_000, 200), card(), step=1))
    assert len(content) > 1_000_000
    assert energies(imported(content)) == {"0": 6e6}
    monkeypatch.setattr(lines, "LARGEST_DOCUMENT", 1 << 20)
    with pytest.raises(LogError, match="over 1 MiB"):
        imported(content)
    monkeypatch.setattr(series, "MOST_READINGS", 100)
    with pytest.raises(LogError, match="over 100 readings"):
        imported(reply(TWO_HOSTS))


def test_a_folder_of_metrics_and_days_is_one_history(imported, tmp_path, monkeypatch):
    (tmp_path / "saved").mkdir()
    for metric in (POWER, ENERGY):
        samples = scraped(RAMP, card(), metrics=[metric])
        (tmp_path / "saved" / f"{metric}-1.json").write_text(reply(samples[:70]))
        (tmp_path / "saved" / f"{metric}-2.prom").write_text(scrapes(samples[60:], above="{s}"))
    assert energies(imported(tmp_path / "saved")) == pytest.approx({"0": RAMP.sum()})
    monkeypatch.setattr(series, "MOST_READINGS", 200)
    with pytest.raises(PowerbenchError, match="over 200 readings"):
        imported(tmp_path / "saved")


def test_scrapes_with_no_times_are_counted_whatever_their_labels(imported):
    samples = scraped(RAMP, lambda second: [card(pod=f"p{second // 600}")], metrics=[POWER])
    (gpu,) = imported(scrapes(samples))["devices"]
    assert (gpu["samples"], gpu["energy_j"], gpu["flags"]) == (121, None, ("no-times",))
    (gpu,) = imported("2026-03-02 00:00:00\n" + scrapes(samples), interval_s=30)["devices"]
    assert (gpu["energy_j"], gpu["energy_ci_j"]) == (pytest.approx(RAMP.sum(), rel=1e-3), None)
    assert energies(imported(scrapes(TWO_HOSTS)))["a/0"] == pytest.approx(RAMP.sum())


@pytest.mark.parametrize("form", [lambda samples: scrapes(samples, above="{s}"), long_table])
def test_a_last_value_that_is_cut_short_is_dropped(imported, form):
    result = imported(form(scraped(np.full(300, 250.125), card(), metrics=[POWER]))[:-6])
    assert (result["devices"][0]["min_power_w"], "cut short" in result["notes"][0]) == (250.125, True)


def test_a_reset_takes_its_step_from_power(imported):
    samples = scraped(np.full(1800, 200), card()) + later(scraped(np.full(1800, 200), card(), boot_j=900), 1830)
    (gpu,) = imported(reply(samples))["devices"]
    assert (gpu["energy_j"], gpu["duration_s"], gpu["flags"]) == (pytest.approx(200 * 3630), 3630, ("counter-reset",))


def test_the_counter_bridges_an_outage_and_power_does_not(imported):
    samples = [sample for sample in scraped(RAMP, card()) if not 600 < sample[2] - START < 3000]
    (gpu,) = imported(reply(samples))["devices"]
    assert (gpu["energy_j"], gpu["flags"]) == (pytest.approx(RAMP.sum()), ("sensor-gap",))
    (gpu,) = imported(reply(sample for sample in samples if sample[0] == POWER))["devices"]
    assert gpu["energy_j"] == pytest.approx(RAMP[:600].sum() + RAMP[3000:].sum(), rel=1e-3)
    assert (gpu["left_out_s"], gpu["flags"]) == (2400, ("power-lost", "slow-readings"))


@pytest.mark.parametrize("count", [0, 9223372036854775794, "NaN"])
def test_a_card_with_no_counter_is_measured_by_its_power(imported, count):
    samples = [(*sample[:3], count if sample[0] == ENERGY else sample[3]) for sample in scraped(RAMP * 0 + 200, card())]
    (gpu,) = imported(reply(samples))["devices"]
    assert (gpu["energy_j"], gpu["method"]) == (pytest.approx(720_000), "trapezoid")


def test_a_counter_that_power_belies_is_flagged_and_covered(imported):
    samples = scraped(RAMP, card(), metrics=[POWER]) + scraped(RAMP / 2, card(), metrics=[ENERGY])
    (gpu,) = imported(reply(samples))["devices"]
    assert (gpu["flags"], covers(gpu, RAMP.sum())) == (("sources-disagree",), True)


@pytest.mark.parametrize("metrics", [(POWER,), (ENERGY,), (POWER, ENERGY)])
def test_two_exporters_of_one_card_count_once(imported, metrics):
    first = scraped(RAMP, card(instance="x"), step=15, collect=30, metrics=metrics)
    second = scraped(RAMP, card(instance="y"), step=20, first=7, collect=50, metrics=metrics)
    (gpu,) = imported(reply(first + second))["devices"]
    assert gpu["energy_j"] == pytest.approx(RAMP.sum(), rel=0.015)
    assert set(gpu["flags"]) <= {"slow-readings"}


@pytest.mark.parametrize(("step", "collect"), [(30, 1), (2, 30), (60, 30)])
def test_the_interval_covers_what_lies_between_scrapes_of_power(imported, step, collect):
    rng = np.random.default_rng(1)
    loads = [np.repeat(rng.choice([80, 650], 900), rng.integers(2, 12, 900))[:1800] for _ in range(100)]
    loads = [load + rng.normal(0, 2, len(load)).round(3) for load in loads]
    samples = [scraped(load, card(gpu=n), step, collect=collect, metrics=[POWER]) for n, load in enumerate(loads)]
    gpus = imported(reply(sample for gpu in samples for sample in gpu))["devices"]
    assert sum(covers(gpu, load.sum()) for gpu, load in zip(gpus, loads, strict=True)) >= 93
    errors = [
        (gpu["energy_j"] - load.sum()) / np.ptp(gpu["energy_ci_j"]) for gpu, load in zip(gpus, loads, strict=True)
    ]
    assert np.std(errors) > 0.1, "it is over twice as wide as it need be"


def held(*pods, **labels):
    """Return the labels of a GPU that each pod holds from its start to its end."""
    return lambda second: (
        [card(**labels, pod=name) for name, start, end in pods if start <= second < end] or [card(**labels)]
    )


def test_pods_divide_a_shared_card_and_add_up_over_hosts(imported):
    steady = np.full(3600, 300)
    samples = scraped(steady, held(("train", 585, 2985), ("eval", 1785, 2985), host="a"))
    samples += scraped(steady, held(("train", 585, 2985), host="b"))
    result = imported(reply(samples), by=("pod",))
    assert energies(result, "label_totals") == pytest.approx({"train": 1_260_000, None: 720_000, "eval": 180_000})
    train = result["label_totals"][0]
    assert (train["devices"], train["gpu_time_s"], train["flags"]) == (("a/0", "b/0"), 4800, ("overlapping",))


@pytest.mark.parametrize("uuid", ["GPU-a1", "MIG-a{}"])
def test_mig_instances_repeat_one_card(imported, uuid):
    instances = [card(UUID=uuid.format(n), GPU_I_ID=str(n), pod=pod) for n, pod in enumerate(["x", "y", ""])]
    result = imported(scrapes(scraped(RAMP, lambda _: instances), above="{s}"), by=("pod",))
    assert energies(result) == pytest.approx({"0": RAMP.sum()})
    assert energies(result, "label_totals") == pytest.approx({"x": RAMP.sum() / 2, "y": RAMP.sum() / 2})
    assert result["label_totals"][0]["flags"] == ("shared-card", "overlapping")


def test_the_exporters_own_pod_is_not_taken_for_the_workloads(imported):
    def labels(second):
        return [card(pod="dcgm-exporter-x7", **{"exported_pod": "train"} if second < 1785 else {})]

    result = imported(reply(scraped(np.full(3600, 100), labels)), by=("job", "pod"))
    assert energies(result, "label_totals") == pytest.approx({"dcgm/train": 178_500, "dcgm/": 181_500})
    assert "exported_pod" in result["notes"][0]


PODS = st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 1200), st.integers(0, 1200)), max_size=6)


@given(PODS, st.sampled_from([(POWER,), (ENERGY,), (POWER, ENERGY)]), st.integers(0, 1200), st.integers(0, 600))
def test_totals_by_label_add_up_to_the_gpus(imported, pods, metrics, outage_start, outage_s):
    samples = scraped(RAMP[:1200], held(*pods), step=15, collect=30, metrics=metrics)
    samples = [sample for sample in samples if not 0 < sample[2] - START - outage_start < outage_s]
    result = imported(reply(samples + scraped(RAMP[:60], card("b", pod="a"))), by=("pod",))
    by_pod_j = sum(filter(None, energies(result, "label_totals").values()))
    assert by_pod_j == pytest.approx(sum(filter(None, energies(result).values())))


def test_a_jobs_interval_covers_where_it_starts_between_scrapes(imported):
    rng = np.random.default_rng(2)
    edges = np.cumsum(rng.integers(70, 900, 201))
    pods = [(str(n), *edges[n : n + 2]) for n in range(0, 200, 2)]
    watts = np.full(edges[-1], 70)
    for _, start, end in pods:
        watts[start:end] = 690
    result = imported(reply(scraped(watts, held(*pods), step=15, first=7, collect=30)), by=("pod",))
    totals = {total["name"]: total for total in result["label_totals"]}
    assert sum(covers(totals[name], 690 * (end - start)) for name, start, end in pods) >= 95


def test_select_keeps_whole_gpus_so_that_shares_stay_right(imported):
    samples = scraped(RAMP, held(("x", 0, 9999), ("y", 0, 9999))) + scraped(RAMP, card("b", pod="x.z"))
    result = imported(reply(samples), by=("pod",), select=(("pod", "y*"),))
    assert energies(result, "label_totals") == pytest.approx({"x": RAMP.sum() / 2, "y": RAMP.sum() / 2})
    assert imported(reply(samples), device="b/0")["device"]["uuid"] == "GPU-b05e1f"
    with pytest.raises(LogError, match="no series is of the GPUs"):
        imported(reply(samples), select=(("pod", "..."),))


def test_marks_lie_on_a_historys_clock(imported):
    marks = "job,2026-03-02T00:10:00Z,2026-03-02T00:20:00Z\nlate,2026-03-02T00:50:00Z,2026-03-02T01:30:00Z\n"
    result = imported(reply(scraped(RAMP, card())), marks)
    job, late = result["windows"]
    assert (job["energy_j"], job["method"]) == (pytest.approx(RAMP[600:1200].sum()), "counter")
    assert result["window_totals"][0]["energy_j"] == pytest.approx(job["energy_j"])
    assert (late["energy_j"], late["flags"]) == (None, ("outside-log",))


def without(samples, *names):
    return [(metric, {k: v for k, v in labels.items() if k not in names}, *rest) for metric, labels, *rest in samples]


TWO_CLUSTERS = scraped(RAMP, card(cluster="x")) + scraped(RAMP + 50, card(cluster="y"), first=7)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (reply(TWO_HOSTS)[:-40], "cut short or damaged"),
        (reply(TWO_HOSTS).replace("__name__", "name"), "result of an expression"),
        (reply([]), "no value of DCGM_FI_DEV_POWER_USAGE"),
        ('{"status":"error","errorType":"bad_data","error":"exceeded maximum resolution"}', "exceeded maximum"),
        ('{"status":"success","data":{"resultType":"scalar","result":[1,"2"]}}', "not a reply with series"),
        (reply(without(TWO_CLUSTERS, "UUID")), "one GPU or of two"),
        (reply(scraped(RAMP, card() | {"gpu": "1"}) + scraped(RAMP + 9, card())), "one GPU or of two"),
        (long_table(without(TWO_HOSTS, "UUID", "Hostname")), "two values at one time"),
        (scrapes(TWO_HOSTS[:4]) + scrapes(TWO_HOSTS[4:], above="{s}"), "line 6 has no time"),
        (reply(TWO_HOSTS + without(TWO_HOSTS, "UUID")), "by different labels"),
        ("time,metric,value\n1,,90\n2,,200\n", "names no metric"),
    ],
    ids=range(11),
)
def test_a_history_that_would_give_a_wrong_figure_is_refused(imported, content, cause):
    with pytest.raises(LogError, match=cause):
        imported(content)


@settings(max_examples=150)
@given(
    st.sampled_from(["a reply", "federated scrapes", "scrapes under dates", "a long table"]),
    st.lists(EDITS, max_size=5),
)
def test_any_mutation_gives_a_result_or_a_clear_error(imported, form, edits):
    data = FORMS[form](scraped(RAMP[:150], held(("x", 50, 100)))).encode()
    for place, lost, new in edits:
        at = round(place * len(data))
        data = data[:at] + new + data[at + lost :]
    with suppress(LogError):
        for row in json.loads(json.dumps(imported(data, by=("pod",)), allow_nan=False))["label_totals"]:
            assert (row["energy_j"] or 0) >= 0


def test_totals_are_shown_priced_and_exported_with_names_as_text():
    name = '=1+1 <script>"'
    Path("saved.json").write_text(reply(scraped(np.full(3600, 500), card(pod=name))))
    cli("import", "saved.json", "--by", "pod", "--out", "run")
    assert cli_json("show", "run", "--price", 0.3)["label_totals"][0]["money"] == pytest.approx(0.15)
    row = next(line for line in cli("show", "run", "--price", 0.3).stdout.splitlines() if name in line)
    assert row.split()[-3:] == ["0.500", "0.150", "100.0%"]
    assert cli("export", "run", "--out", "-").stdout.splitlines()[1].startswith("\"'=1+1")
    assert powerbench.load("run").label_totals.energy_kwh.tolist() == [0.5]
    cli("report", "run", "--out", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert ("=1+1 &lt;script&gt;" in page, name in page) == (True, False)


def test_lost_readings_take_the_totals_of_their_gpu_away(imported):
    run = Path(imported(reply(scraped(RAMP, card(pod="x"))), by=("pod",))["run"])
    (run / "readings.arrows").write_bytes((run / "readings.arrows").read_bytes()[:-200])
    (total,) = cli_json("show", run, status=None)["label_totals"]
    assert (total["energy_j"], total["flags"]) == (None, ["damaged"])


METRICS = {"gpu_util_pct": 90, "power_limit_w": 700, "cpu_power_w": 55, "power_usage_w": 200, "memory_mib": 60}


@pytest.mark.parametrize("by_metric", [True, False])
def test_only_the_power_of_any_long_table_is_read(imported, by_metric):
    rows = [
        (START + t, name, gpu, value + gpu) for name, value in METRICS.items() for t in range(100) for gpu in (0, 1)
    ]
    rows = rows if by_metric else sorted(rows)
    table = "timestamp,metric,gpu,value\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    as_json = "".join(json.dumps(dict(zip(("time", "name", "gpu", "value"), row, strict=True))) + "\n" for row in rows)
    for content in (table, table + "garbage\n", as_json):
        result = imported(content)
        assert energies(result) == {"0": 99 * 200, "1": 99 * 201}
        assert (result["logs"][0]["column"], result["skipped_lines"]) == ("power_usage_w", content.count("garbage"))
    assert energies(imported(table, power_column="cpu_power_w"))["0"] == 99 * 55


def test_a_long_table_may_number_its_gpus_in_its_metrics(imported):
    rows = (f"system/gpu_{gpu}_power_usage_watts,{200 + gpu},{START + t}000\n" for gpu in (0, 1) for t in range(11))
    assert list(energies(imported("key,value,timestamp\n" + "".join(rows))).values()) == [2000, 2010]
