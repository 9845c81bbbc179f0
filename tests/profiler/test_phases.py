"""The windows that a step opens are its phases, and stay out of any recording."""

import json
import threading

import pytest

import powerbench
from powerbench.sim.gpu import AWAKE_W
from tests.meter.test_measure import check

torch = pytest.importorskip("torch")


def measure(name):
    return powerbench.measure(name, device="sim")


def product_j(rows, width):
    seconds = 2e-6 + 2 * rows * width**2 / 1e11 + 4 * (2 * rows * width + width**2) / 2e10
    return seconds * (AWAKE_W + 650)


def phases_of(step):
    rows = powerbench.profile(step, device="sim").phases.dropna(subset="calls")
    return dict(zip(rows.name, rows.calls, strict=True))


def test_prefill_and_decoding_get_their_true_joules(monkeypatch, command, tmp_path):
    monkeypatch.setenv("POWERBENCH_SIM", '{"heating_w_per_c": 0}')
    model, prompt = torch.nn.Linear(128, 128, bias=False), torch.randn(256, 128)

    @measure("generate")
    @torch.inference_mode()
    def generate():
        with measure("prefill"):
            model(prompt)
            model(prompt[:8])
        for _ in range(5):
            with measure("decode"):
                model(prompt[:8])
                with measure("sample"):
                    prompt.argmax()

    profile = powerbench.profile(generate, device="sim")
    phases = profile.phases.set_index("name")
    truths_j = {"prefill": product_j(256, 128) + product_j(8, 128), "decode": 5 * product_j(8, 128)}
    assert phases.energy_j[list(truths_j)].to_dict() == pytest.approx(truths_j, rel=0.02)
    assert phases.total_energy_j["decode"] == pytest.approx(phases.energy_j[["decode", "decode / sample"]].sum())
    for table in (profile.phases, profile.operators, profile.shapes, profile.modules):
        assert table.energy_j.sum() + profile.unexplained_j == pytest.approx(profile.step_energy_j, rel=1e-9)
    calls = profile.operators.dropna(subset="calls").set_index(["name", "phase"]).calls.to_dict()
    assert calls == {("aten.mm", "prefill"): 2, ("aten.mm", "decode"): 5, ("aten.argmax", "decode / sample"): 5}
    assert "By phase, without the waiting between its operators: prefill" in " ".join(str(profile).split())

    assert "\ndecode / sample,5," in command("export", profile.path, "--table=phases", "--out", "-").replace(".0,", ",")
    command("report", profile.path, "--out", tmp_path / "page.html")
    assert ">prefill: " in (tmp_path / "page.html").read_text(encoding="utf-8")
    compared = json.loads(command("compare", profile.path, powerbench.profile(generate, device="sim").path, "--json"))
    assert {"aten.mm, prefill", "aten.mm, decode"} < {each["name"] for each in compared["cells"]}


def test_what_no_window_tells_apart_is_forward_backward_or_the_optimizer():
    weight = torch.ones(64, requires_grad=True)
    optimizer = torch.optim.SGD([weight])

    def step():
        with measure("step"):
            optimizer.zero_grad()
            window = measure(None).start()
            x = torch.randn(64)
            window.stop()
            (weight * x).sum().backward()
            optimizer.step()

    assert phases_of(step) == {"(unnamed)": 1, "forward": 3, "backward": 1, "optimizer": 1}


def test_windows_around_the_profile_and_in_other_threads_are_no_phases():
    x = torch.ones(64)

    def step():
        x.exp()
        window = measure("elsewhere")
        (thread := threading.Thread(target=window.start)).start(), thread.join()
        x.sin()
        window.stop()

    with measure("around"):
        assert phases_of(step) == {"forward": 2}


def test_a_run_whose_windows_do_not_match_its_calls_is_refused():
    x = torch.ones(64)
    profile = powerbench.profile(measure("step")(x.exp), device="sim")
    manifest = json.loads((file := profile.path / "manifest.json").read_text(encoding="utf-8"))
    (shape,) = (shape for cell in manifest["plan"]["cells"] if cell["role"] == "replay" for shape in cell["shapes"])
    shape["windows"] *= 2
    file.write_text(json.dumps(manifest), encoding="utf-8")
    with pytest.raises(powerbench.PowerbenchError, match="windows do not match its calls"):
        powerbench.load(profile.path)


def test_a_recording_holds_what_it_would_without_the_profile():
    check("""
    import torch
    x = torch.ones(64)
    def step():
        with measure("step", device=0) as window:
            x.exp()
            window.count(tokens=5)
            job.count(samples=1)
            if beside:
                (thread := threading.Thread(target=beside.pop())).start(), thread.join()
        assert window.counts == {"tokens": 5}
        return window
    def backward_elsewhere():
        "As PyTorch runs it on a GPU."
        (y := x.clone().requires_grad_()).register_hook(measure("hook", device=0)(lambda gradient: gradient))
        (thread := threading.Thread(target=y.sum().backward)).start(), thread.join()
    beside = []
    with powerbench.recording("run", device=0), measure("job", device=0) as job:
        step()
        beside.append(measure("beside", device=0)(lambda: None))
        powerbench.profile(lambda: step().duration_s, device="sim")
        powerbench.profile(backward_elsewhere, device="sim")
        with raises(ZeroDivisionError):
            powerbench.profile(lambda: step().energy_j / 0, device="sim")
        step()
    run = powerbench.load("run")
    found = run.window_totals.set_index("path")
    assert dict(found["count"]) == {"job": 1, "job / step": 2, "job / beside": 1}, found
    assert (found.count_tokens["job / step"], found.count_samples["job"], job.counts) == (10, 2, {"samples": 2})
    assert found.energy_j["job"] == approx(job.energy_j, rel=0.01) and run.complete
    """)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="needs PyTorch 2.9")
@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_compiled_window_is_no_phase_and_its_replays_are_not_recorded(backend):
    check(f"""
    import torch
    x = torch.ones(64, 64)
    @torch.compile(backend={backend!r})
    def compiled():
        with measure("inside", device=0) as window:
            window.count(tokens=1)
            return x @ x
    def step():
        with measure("outside", device=0):
            compiled()
        x.exp()
    with powerbench.recording("run", device=0):
        step()
        profile = powerbench.profile(step, device="sim")
    assert set(profile.phases.query("calls > 0 and energy_j > 0").name) == {{"outside", "forward"}}, str(profile)
    assert not profile.operators.name.str.contains("powerbench").any()
    found = powerbench.load("run").window_totals.set_index("name")
    assert (dict(found["count"]), found.count_tokens["inside"]) == ({{"outside": 1, "inside": 1}}, 1), found
    """)
