"""The report, in a real browser."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import powerbench
from powerbench.core.trace import Series
from powerbench.stats.thinning import thinned
from tests.log_files import query_log
from tests.support import DATA, ROOT, cli, cli_json

RESULTS = ROOT / "results"


@pytest.mark.chromium
def test_the_whole_study_in_light_dark_and_print(opened):
    cli("report", RESULTS / "h100-paper-fp16", "--out", "page.html")
    assert Path("page.html").stat().st_size < 3e6
    page = opened("page.html")
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] + headings[-4:-2] == ["Findings", "Input patterns", "Idle against load", "Trace"]
    assert page.locator("#patterns figure").count() == 15
    assert re.search(r"from 18\.5 mJ .* to 36\.6 mJ", page.locator("#findings").inner_text())
    assert "Arithmetic on them can draw less" in page.locator(".flags").inner_text()
    assert "SIMULATED" not in page.content()
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert len(ids) == len(set(ids))
    for media, scheme, ink in (("screen", "light", 34), ("screen", "dark", 228), ("print", "dark", 34)):
        page.emulate_media(media=media, color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.querySelector('svg text')).fill").startswith(f"rgb({ink},")


@pytest.mark.chromium
def test_every_kind_of_run_overlays_and_names_stay_text(opened, hostile):
    name, sim, log = hostile
    kinds = [DATA / "format-1" / kind for kind in ("study", "recording")]
    cli("report", sim, log, *kinds, RESULTS / "h100-pi", RESULTS / "h100-crossover-gemm")
    page = opened("report.html")
    assert page.locator("img, script, h3 b, td i").count() == 0
    assert f"{name} [sparsity=x]" in page.locator("#patterns figcaption").all_text_contents()
    assert name in page.locator("#findings").text_content()
    assert page.locator("#pi figure").count() == 6
    assert "mylq2" in page.locator("#pi svg").first.text_content()
    assert "powerbench import - --marks" in page.locator("#method").text_content()
    alone = opened(sim / "report.html")
    assert alone.locator("svg").count() > 6
    assert all("SIMULATED" in each for each in alone.locator("svg").all_text_contents())


def test_figures_for_a_paper_are_labelled_and_marked(hostile):
    arguments = ("--figures", "figures", "--format", "svg", "--format", "pdf", "--format", "png")
    written = cli_json("report", DATA / "format-1" / "plan", "--out", "page.html", *arguments)["figures"]
    assert sorted(written) == [f"figures/{n}.{s}" for n in ("power", "trace") for s in ("pdf", "png", "svg")]
    assert [Path(f"figures/trace.{s}").read_bytes()[1:4] for s in ("pdf", "png")] == [b"PDF", b"PNG"]
    assert b"/Type3" not in Path("figures/trace.pdf").read_bytes()
    for label in ("power (W)", "clock (MHz)", "time (s)", "SIMULATED"):
        assert f"<!-- {label} -->" in Path("figures/trace.svg").read_text()
    own = cli_json("report", hostile[1], "--out", "page.html", "--figures", "own")["figures"]
    assert all(re.fullmatch(r"own/[\w-]+\.pdf", each) for each in own)


def test_a_report_never_replaces_part_of_a_run_and_can_be_left_out():
    shutil.copytree(DATA / "format-1" / "plan", "run")
    assert "part of a run" in cli("report", "run", "--out", "run/manifest.json", status=1).stderr
    assert "is not a run" in cli("report", "run", ".", status=1).stderr
    cli("pi", "--device", "sim", "--rounds", "1", "--no-report", "--out", "bare")
    assert not Path("bare/report.html").exists()


def test_a_spike_in_a_long_log_is_still_drawn():
    from powerbench.report.figures.trace import trace_groups
    from powerbench.results.loading import load_runs

    cli(
        "import",
        "-",
        "--out",
        "run",
        stdin=query_log([650.0 if at == 31_337 else 100.0 + at % 3 for at in range(50_000)]),
    )
    ((_, hours, watts),) = _lines(trace_groups(load_runs([Path("run")]))[0].panels[0])[:1]
    assert (len(watts) < 2000, watts.max(), hours[watts.argmax()]) == (True, 650, pytest.approx(31_337 / 7200))


def _lines(panel):
    from matplotlib.figure import Figure

    panel.draw(figure := Figure())
    return [(axes, *line.get_data()) for axes in figure.axes for line in axes.lines]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=300), st.integers(1, 20), st.integers(0, 99))
def test_thinning_keeps_real_readings_and_both_extremes(steps, slices, seed):
    whole = Series(np.cumsum(steps), np.random.default_rng(seed).normal(size=len(steps)))
    thin = thinned(whole, slices)
    assert len(thin) <= 2 * slices + 2
    assert (thin.values.min(), thin.values.max()) == (whole.values.min(), whole.values.max())
    assert set(zip(thin.t_ns, thin.values, strict=True)) <= set(zip(whole.t_ns, whole.values, strict=True))


def test_a_run_shows_as_tables_in_a_notebook(hostile):
    html = powerbench.load(hostile[1])._repr_html_()
    assert ("<table>" in html, "SIMULATED" in html, "&lt;img" in html, "<img" in html) == (True, True, True, False)


def test_no_sentence_grows_with_the_number_of_cells():
    fp16, int8 = (ROOT / "results" / f"h100-gpt2-{dtype}" for dtype in ("fp16", "int8"))
    cli("report", fp16, "--out", "page.html")
    texts = re.findall(r"<(?:li|p|dd)>(.*?)</(?:li|p|dd)>", Path("page.html").read_text())
    assert any("h6-mlp-proj clear-4-bits, 14% less" in text and "79 more" in text for text in texts)
    assert max(map(len, texts)) < 500
    assert len(cli("compare", fp16, int8, status=1).stderr) < 400
