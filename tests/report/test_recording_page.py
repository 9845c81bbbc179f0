"""A page opens with the answer: a recording's by unit, phase and cost, and that of `bench` by energy."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from pytest import approx  # noqa: PT013

import powerbench
from powerbench.report.method_text import method_paragraph
from powerbench.results.charts import COLOURS
from powerbench.results.loading import load_run
from powerbench.results.phase_shares import phase_shares
from tests.recordings import recorded
from tests.report.conftest import HOSTILE
from tests.support import DATA, ROOT, cli, cli_json

RESULTS = ROOT / "results"


def training(p, steps=40):
    p.work(2, 1)
    for _ in range(steps):
        with p.window("step", tokens=4096, samples=8):
            with p.window("forward"):
                p.work(0.1, 400)
            with p.window("backward"):
                p.work(0.2, 500)
            p.work(0.1, 50)


def key_values(page):
    keys = re.search(r'<ul class="keys">(.*?)</ul>', Path(page).read_text())[1]
    return [html.unescape(value) for value in re.findall("<b>(.*?)</b>", keys)]


@pytest.mark.chromium
def test_a_recording_opens_with_its_units_and_cost_and_no_table_is_cut_off(opened):
    recorded(training, "run")
    cli("report", "run", "--carbon-intensity", 400, "--pue", 1.5, POWERBENCH_PRICE="0.25")
    cost = cli_json("show", "run", "--carbon-intensity", 400, "--pue", 1.5, POWERBENCH_PRICE="0.25")["cost"]
    values = key_values("run/report.html")
    step_j = 0.1 * 523 + 0.2 * 623 + 0.1 * 173
    expected = [
        1000 * step_j / 4096,
        step_j / 8,
        3600 * cost["energy_kwh"],
        cost["energy_kwh"],
        cost["money"],
        cost["co2e_g"],
    ]
    assert [float(value.split()[0]) for value in values] == approx(expected, rel=0.006)
    page = opened("run/report.html")
    headings = ["Findings", "What the work cost", "Where the energy went", "Trace", "How power swings", "Tables"]
    assert page.locator("h2").all_inner_texts()[:-1] == headings
    assert page.locator("#trace .legend").inner_text().split() == ["backward", "forward", "rest", "of", "step"]
    assert "a PUE of 1.5" in page.locator("blockquote").inner_text()
    page.set_viewport_size({"width": 1100, "height": 800})
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)")


def test_rates_are_never_assumed_and_are_refused_for_a_plan():
    recorded(lambda p: p.work(1), "run")
    cli("report", "run")
    assert "kWh" not in Path("run/report.html").read_text()
    assert "POWERBENCH_PRICE" in cli("report", "run", status=1, POWERBENCH_PRICE="cheap").stderr
    assert (
        "a plan has none" in cli("report", DATA / "format-1" / "plan", "--price", 1, "--out", "a.html", status=1).stderr
    )


def test_a_repeated_command_opens_with_the_mean_run_that_exec_printed():
    cli("exec", "--device", "sim", "--runs", 2, "--save", "run", "--", "sleep", 0.3)
    cli("report", "run", "--price", 1000)
    shown = cli("show", "run", "--price", 1000).stdout
    energy, _, money = key_values("run/report.html")
    assert (energy in shown, f"It costs {money}," in shown) == (True, True)


NESTED = st.recursive(
    st.sampled_from([0.2, 0.5]),
    lambda inner: st.tuples(st.sampled_from("abc"), st.lists(inner, min_size=1, max_size=3)),
)


@settings(max_examples=15, deadline=None)
@given(st.lists(NESTED, min_size=1, max_size=3))
def test_phases_add_up_to_the_run(programs):
    def perform(p, part):
        if isinstance(part, float):
            p.work(part, 800 * part)
            return
        with p.window(part[0]):
            for inner in part[1]:
                perform(p, inner)

    def program(p):
        with p.beside("loader"):
            perform(p, ("a", programs))
        p.work(0.4)

    result = recorded(program)
    assert sum(phase.energy_j for phase in phase_shares(result)) == approx(result.total.energy_j, rel=0.02)


def test_shading_is_whole_where_windows_are_long_and_by_share_where_they_are_short():
    recorded(lambda p: training(p, steps=300), "run")
    plots = powerbench.load("run").plot()
    backward = to_rgb(COLOURS[1])

    def share_of_height(name, offsets):
        (image,) = plots[name].axes[0].images
        is_backward = np.isclose(np.asarray(image.get_array())[..., :3], backward).all(axis=2)
        return [is_backward[:, round(offset * is_backward.shape[1])].mean() for offset in offsets]

    assert share_of_height("trace", [0.005, 0.3, 0.7]) == approx([0, 0.5, 0.5], abs=0.07)
    # The close-up has four steps, from the start of a backward pass.
    assert share_of_height("trace-close-up", [0.05, 0.18, 0.3, 0.43]) == [1, 0, 1, 0]


def test_a_page_stays_small_with_many_windows_and_names():
    def program(p):
        for number in range(20_000):
            with p.window(f"layer {number % 1200}", tokens=1):
                p.work(0.001)

    recorded(program, "run")
    cli("report", "run")
    page = Path("run/report.html").read_text()
    assert (len(page) < 350_000, "other windows" in page, " others" in page) == (True, True, True)


def test_bench_opens_with_energy_where_the_cheaper_bar_is_the_shorter():
    plots = powerbench.load(RESULTS / "h100-bench").plot()
    assert (next(iter(plots)), list(plots)[-1]) == ("variant-energy-1", "trace")
    axes = plots["variant-energy-1"].axes[0]
    bars = {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}
    assert bars == approx({"eager": 204.2, "fused": 80.4}, rel=0.005)


def test_a_notebook_gets_the_pages_plots_and_names_stay_text():
    recorded(lambda p: p.steps(name=HOSTILE[-26:], **{"$\\frac{$": 1}), "run")
    run = powerbench.load("run")
    written = cli_json("report", "run", "--figures", "figures")["figures"]
    assert [f"figures/{name}.pdf" for name in run.plot()] == written
    assert run.plot()._repr_html_().count('src="data:image/png') == len(written) > 3
    for name, figure in run.plot("trace", "unit-energy-1").items():
        figure.savefig(f"{name}.svg")
        assert "SIMULATED" in Path(f"{name}.svg").read_text()
    with pytest.raises(
        powerbench.PowerbenchError, match=r"no plot 'flame'. It has: unit-energy-1, phase-energy, trace"
    ):
        run.plot("flame")


@pytest.mark.parametrize(
    ("run", "said", "not_said"),
    [
        (
            RESULTS / "h100-bench",
            ["one NVIDIA H100 80GB HBM3 (driver 580.178.04, power limit 700 W)", "NVML", "2 loads", "10 trials", "7%"],
            ["SIMULATED", "flags", "incomplete"],
        ),
        (RESULTS / "h100-generation", ["one run of 11.2 s", "not for variation", "power-capped"], ["trials"]),
        (DATA / "format-3" / "job", ["SIMULATED", "started 2 times"], ["NVML"]),
        (DATA / "format-3" / "unfinished", ["incomplete"], []),
        (DATA / "format-1" / "study", ["imported from logs", "mean of the logged rows"], ["Energy was derived"]),
    ],
)
def test_the_method_has_the_runs_own_facts(run, said, not_said):
    paragraph = method_paragraph(load_run(run).result)
    assert [words for words in said + not_said if words in paragraph] == said


def test_the_method_claims_no_energy_without_a_sensor():
    paragraph = method_paragraph(recorded(lambda p: p.steps(2), sources=("status",)))
    assert ("Energy was not measured" in paragraph, "Intervals" in paragraph) == (True, False)
