"""The steps that `profile` takes, and those that it refuses."""

import pytest

import powerbench
from powerbench import PowerbenchError
from powerbench.usercode.files import load_benchmarks
from tests.support import ROOT

torch = pytest.importorskip("torch")
EXAMPLES = ROOT / "examples" / "profile_models.py"


@pytest.mark.parametrize(
    ("name", "operator", "module", "phase"),
    [
        ("train_step", "attention_for_cpu_backward", "layers.1.qkv", "backward"),
        ("decode", "aten.cat", "head", "forward"),
    ],
)
def test_an_examples_parts_sum_to_its_step(name, operator, module, phase, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    profile = powerbench.profile(*load_benchmarks(EXAMPLES, [name]), device="sim")
    assert abs(profile.unexplained_j) < 0.02 * profile.step_energy_j
    assert profile.operators.name.str.contains(operator).any()
    assert profile.modules.set_index(["name", "phase"]).energy_j[f"Transformer.{module}", phase] > 0
    assert not {"step-varies", "not-replayed", "unexplained"} & set(profile.cells["flags"][0])


def test_the_cpu_with_no_sensor_gives_times_and_says_so():
    x = torch.randn(64, 64)
    profile = powerbench.profile(lambda: x @ x, calls=2)
    row = profile.operators.set_index("name").loc["aten.mm"]
    assert (profile.step_calls, profile.step_energy_j, profile.unexplained_j) == (9 + 12 * 2, None, None)
    assert (row.calls, row.time_s > 0, profile.operators.energy_j.isna().all()) == (1, True, True)
    assert "Energy was not measured" in str(profile)


def test_a_checkpoints_second_forward_belongs_to_its_module():
    model, x = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid()), torch.randn(64, requires_grad=True)

    def step():
        x.grad = None
        model[1](torch.utils.checkpoint.checkpoint(model[0], x, use_reentrant=False)).sum().backward()

    calls = powerbench.profile(step, model=model, device="sim").modules.set_index(["name", "phase"]).calls
    assert (calls["Sequential.0", "backward"], calls["Sequential.1", "backward"]) == (2, 1)


def test_shapes_that_change_with_the_data_are_replayed_and_flagged():
    x, limits = torch.arange(100.0), iter(range(100))
    profile = powerbench.profile(lambda: x[x > next(limits)].sum().item(), device="sim")
    assert profile.shapes.set_index("name")["shape"]["aten.sum"] == f"{100 - profile.step_calls} float32"
    assert "step-varies" in profile.cells["flags"][0]


def test_a_step_that_does_not_fit_is_replayed_in_parts(monkeypatch):
    x = torch.randn(256, 256)

    def energies_j():
        profile = powerbench.profile(lambda: (x.T @ x, x[1:, 3:].exp(), x.sum()), device="sim")
        rows = profile.operators.query("name != '(power limit)'").set_index("name")
        return rows.energy_j.to_dict(), profile.cells.kernel.str.contains("in part").sum()

    whole, parts = energies_j()
    monkeypatch.setattr("powerbench.profiler.simulated.SimPlayer.free_bytes", lambda _: 1000)
    assert (energies_j(), parts) == ((pytest.approx(whole, rel=0.03, abs=1e-4), 3), 1)


def test_inputs_that_fit_nowhere_are_not_replayed(monkeypatch):
    monkeypatch.setattr("powerbench.profiler.simulated.SimPlayer.free_bytes", lambda _: 0)
    monkeypatch.setattr("powerbench.profiler.measuring.free_host_bytes", lambda: 10_000)
    small, large = torch.ones(10), torch.ones(10_000)
    profile = powerbench.profile(lambda: (large.exp(), small.sin()), device="sim")
    assert list(profile.operators.dropna(subset="energy_j").name) == ["aten.sin"]
    assert "aten.exp (neither the device nor the host has room" in " ".join(str(profile).split())


def test_a_copy_keeps_values_strides_and_shared_memory():
    from powerbench.profiler.copies import ArgumentsCopy, copied_bytes

    whole = torch.randn(1000, 100)
    views = [whole[501:510:2, 3:].T, whole[505].expand(4, -1), whole[503].view(torch.int16), torch.empty(0, 2)]
    copies = ArgumentsCopy(views, on_host=True).loaded(fresh=True)
    for view, copy in zip(views, copies, strict=True):
        assert (copy.equal(view), copy.stride(), copy.data_ptr() % 64) == (True, view.stride(), view.data_ptr() % 64)
    copies[0].zero_()
    assert (copies[1][0, 3:].any(), views[1].all(), copied_bytes(views) < 4000) == (False, True, True)


def test_values_that_repeats_wear_out_are_flagged():
    a = torch.zeros(64, 64)
    profile = powerbench.profile(lambda: torch.ones(64, 64).addmm_(a, a, beta=1e-30), device="sim")
    assert profile.operators.set_index("name")["flags"]["aten.addmm_"] == ("replay-drifts",)


@pytest.mark.parametrize(
    ("step", "options", "cause"),
    [
        (3, {}, "a int, which cannot be called"),
        (torch.nn.ReLU(), {}, "needs arguments"),
        (lambda: lambda: 0, {}, "returns a function"),
        (lambda: (torch.ones(3), map(torch.exp, torch.ones(3))), {}, "returns a lazy map"),
        (lambda: sum(range(9)), {}, "no PyTorch operator"),
        (lambda: torch.ones(3), {"model": "gpt"}, "model is a torch.nn.Module"),
        (lambda: torch.ones(3), {"calls": 0}, "calls is a whole number"),
    ],
)
def test_bad_input_is_refused_and_stores_nothing(step, options, cause, tmp_path):
    with pytest.raises(PowerbenchError, match=cause):
        powerbench.profile(step, device="sim", **options)
    assert not (tmp_path / "runs").exists()


def test_without_pytorch_it_says_so(monkeypatch):
    monkeypatch.setattr("powerbench.profiler.request.find_spec", lambda _: None)
    with pytest.raises(PowerbenchError, match="needs PyTorch"):
        powerbench.profile(lambda: None)


def test_the_command_takes_one_step_of_a_file(tmp_path, command):
    (file := tmp_path / "steps.py").write_text(
        "import powerbench\n"
        "@powerbench.benchmark(n=[8, 80])\n"
        "def steps(n):\n"
        "    import torch\n"
        "    return {'exp': lambda: torch.ones(n).exp(), 'broken': lambda: 1 / 0}\n"
    )
    chosen = ("--device=sim", "-k", "steps", "-k", "n=8")
    refusals = {
        (): "these are 2: steps n=8; steps n=80",
        ("-k", "steps", "-k", "n=9"): "no step has n=9",
        chosen: "It has: exp, broken",
        (*chosen, "-k", "broken"): "(?s)steps.py.*line 5.*ZeroDivisionError",
    }
    for options, cause in refusals.items():
        with pytest.raises(PowerbenchError, match=cause):
            command("profile", file, *options)
    assert "aten.exp 8 float32" in command("profile", file, *chosen, "-k", "exp", "--no-report")
