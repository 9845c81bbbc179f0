"""`profile` against what the simulated GPU truly spends, and what reads its run."""

import html
import json

import pytest

import powerbench
from powerbench.profiler.cell import Shape, Traffic
from powerbench.profiler.pooling_error import pooling_allowance_j
from powerbench.sim.gpu import AWAKE_W
from powerbench.store.reader import open_run
from tests.support import cli

torch = pytest.importorskip("torch")
ROWS, WIDTH, WIDER = 256, 128, 384
NAME = "=cmd()<img src=x>\x1b[2J"


def true_cost(numbers, watts, flops=0):
    """The seconds and joules of an operator that reads and writes so many fp32 numbers, none of them zero."""
    seconds = 2e-6 + flops / 1e11 + 4 * numbers / 2e10
    return seconds, seconds * (AWAKE_W + watts)


def product_j(m, k, n):
    return true_cost(m * k + k * n + m * n, 650, 2 * m * k * n)[1]


def training(folder, wider=WIDER):
    layers = {"up": torch.nn.Linear(WIDTH, wider, bias=False), "act": torch.nn.Sigmoid()}
    model = torch.nn.Sequential()
    for name, layer in (layers | {NAME: torch.nn.Linear(wider, 8, bias=False)}).items():
        model.add_module(name, layer)
    x, optimizer = torch.randn(ROWS, WIDTH), torch.optim.SGD(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return powerbench.profile(step, model=model, device="sim", out=folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The step's 686 W stay clear of this limit, and its products alone would not.
        patch.setenv("POWERBENCH_SIM", '{"heating_w_per_c": 0, "limit_w": 740}')
        return training(tmp_path_factory.mktemp("profile") / "run")


@pytest.fixture
def _no_heating(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"heating_w_per_c": 0}')


def test_operators_and_modules_get_their_true_joules(trained):
    operators, modules = (each.set_index(["name", "phase"]) for each in (trained.operators, trained.modules))
    up_j, down_j = product_j(ROWS, WIDTH, WIDER), product_j(ROWS, WIDER, 8)
    sigmoid_s, sigmoid_j = true_cost(2 * ROWS * WIDER, 200)
    truths = [
        (operators, "aten.mm", "forward", 2, up_j + down_j),
        (operators, "aten.mm", "backward", 3, up_j + 2 * down_j),
        (operators, "aten.sigmoid", "forward", 1, sigmoid_j),
        (modules, "Sequential.up", "forward", 1, up_j),
        (modules, "Sequential.up", "backward", 1, up_j),
        (modules, "Sequential.act", "backward", 1, true_cost(3 * ROWS * WIDER, 200)[1]),
        (modules, "(optimizer)", "optimizer", 2, sum(true_cost(2 * WIDER * n, 200)[1] for n in (WIDTH, 8))),
    ]
    for table, name, phase, calls, joules in truths:
        row = table.loc[name, phase]
        assert (row.calls, row.energy_j) == (calls, pytest.approx(joules, rel=0.015)), (name, phase)
        assert row.energy_ci_j[0] < row.energy_j < row.energy_ci_j[1]
    assert operators.time_s["aten.sigmoid", "forward"] == pytest.approx(sigmoid_s)
    assert modules.total_energy_j["Sequential", "forward"] == pytest.approx(up_j + down_j + sigmoid_j, rel=0.015)
    # Alone, a product would be over the simulated GPU's limit.
    assert operators.power_w["aten.mm", "forward"] > 740
    assert operators["flags"]["aten.mm", "forward"] == ()


def test_each_table_and_what_is_unexplained_sum_to_the_step(trained):
    for table in (trained.operators, trained.shapes, trained.modules):
        assert table.energy_j.sum() + trained.unexplained_j == pytest.approx(trained.step_energy_j, rel=1e-9)
        assert table.energy_j.is_monotonic_decreasing
        assert table.simulated.all()
    assert 0 < abs(trained.unexplained_j) < 0.015 * trained.step_energy_j


def test_a_card_that_warms_up_leaves_little_unexplained(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"drift_w_per_s": 2}')
    x = torch.randn(256, 256)
    profile = powerbench.profile(lambda: (x.exp(), x.sin(), x + x), device="sim")
    assert abs(profile.unexplained_j) < 0.015 * profile.step_energy_j


@pytest.mark.usefixtures("_no_heating")
def test_waiting_and_hidden_work_have_their_own_rows():
    x = torch.randn(256, 256)
    seconds, joules = true_cost(2 * x.numel(), 200)

    def step():
        x.exp()

    step.sim_cost = 4 * seconds, 100.0
    profile = powerbench.profile(step, device="sim")
    rows = profile.operators.set_index("name")
    assert rows.energy_j["aten.exp"] == pytest.approx(joules, rel=0.015)
    assert rows.energy_j["(waiting)"] == pytest.approx(3 * seconds * AWAKE_W, rel=0.015)
    assert profile.unexplained_j == pytest.approx(200 * seconds, rel=0.05)
    assert "unexplained" in profile.cells["flags"][0]
    assert "too far off" in str(profile)


@pytest.mark.usefixtures("_no_heating")
def test_what_the_power_limit_saves_is_a_row_of_its_own():
    x = torch.randn(256, 256)
    profile = powerbench.profile(lambda: (x @ x @ x).exp(), device="sim")
    rows = profile.operators.set_index("name")
    assert rows.energy_j["aten.mm"] == pytest.approx(2 * product_j(256, 256, 256), rel=0.015)
    saved_j = rows.energy_j["(power limit)"]
    assert saved_j < -0.02 * profile.step_energy_j
    assert abs(profile.unexplained_j) < 0.01 * profile.step_energy_j
    assert rows.time_s["(waiting)"] < 0.01 * rows.time_s["aten.mm"]
    for table in (profile.operators, profile.modules):
        assert table.energy_j.sum() + profile.unexplained_j == pytest.approx(profile.step_energy_j)
    assert "(power limit) has the difference" in " ".join(str(profile).split())


@pytest.mark.usefixtures("_no_heating")
def test_a_step_in_parts_gets_the_same_row_for_the_power_limit(monkeypatch):
    x, long = torch.randn(256, 256), torch.randn(200_000)

    def row_of(name):
        profile = powerbench.profile(lambda: ([(x @ x @ x @ x).exp() for _ in range(8)], long.sin()), device="sim")
        assert abs(profile.unexplained_j) < 0.01 * profile.step_energy_j
        return profile.operators.set_index("name").energy_j[name], profile.cells.kernel.str.contains("in part 2").sum()

    saved_j, in_parts = row_of("(power limit)")
    # There is room to replay the products with `exp`, or `sin` alone.
    monkeypatch.setattr("powerbench.profiler.simulated.SimPlayer.free_bytes", lambda _: 5_000_000)
    monkeypatch.setattr("powerbench.profiler.capture._GROUP_BYTES", 0)
    assert (row_of("(power limit)"), in_parts) == ((pytest.approx(saved_j, rel=0.1), 1), 0)


@pytest.mark.parametrize(
    ("spec", "is_paused"),
    [
        ({}, False),
        ({"limit_w": 450}, False),
        ({"limit_w": 300}, True),
        ({"sources": ["counter", "status"]}, False),
        ({"sources": ["counter", "status"], "limit_w": 300}, True),
    ],
)
def test_work_on_memory_is_paused_only_where_it_could_reach_the_power_limit(spec, is_paused, monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps({"heating_w_per_c": 0, **spec}))
    x = torch.randn(256, 256)
    profile = powerbench.profile(lambda: x.exp(), device="sim")
    assert profile.cells.kernel.str.contains("with pauses: aten.exp").any() == is_paused
    row = profile.operators.set_index("name").loc["aten.exp"]
    assert row.energy_j == pytest.approx(true_cost(2 * x.numel(), 200)[1], rel=0.02)
    assert "power-capped" not in row["flags"]


def test_layers_that_are_alike_are_one_line_of_text():
    layers = (torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()) for _ in range(5))
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 8))
    x = torch.randn(64, 64)
    profile = powerbench.profile(lambda: model(x), device="sim")
    shown = {line.split()[0] for line in str(profile).splitlines() if line.startswith("Sequential.")}
    assert shown == {"Sequential.0-4", "Sequential.0-4.0", "Sequential.0-4.1", "Sequential.5"}
    assert "Sequential.4.1" in set(profile.modules.name)


@pytest.mark.parametrize(("cache_bytes", "sets"), [(100_000, 4), (2_000_000, 1)])
def test_inputs_that_had_left_the_cache_are_replayed_in_sets_that_overfill_it(cache_bytes, sets):
    from powerbench.profiler.capture import Capture
    from powerbench.profiler.replay import GroupReplay, steps_of
    from powerbench.profiler.watching import watch

    weights, large = [torch.randn(10_000) for _ in range(2)], torch.randn(100_000)

    def step():
        for each in weights:
            each.exp().sin()
        large.cos()

    watch(step, None, first := Capture())
    watch(step, None, second := Capture(first, 1e9, 0, cache_bytes))
    exp, sin, _ = map(GroupReplay, second.groups_on(torch.device("cpu")))
    assert [len({args[0].data_ptr() for args, _ in each.arguments}) for each in (exp, sin)] == [2 * sets, 2]
    steps = steps_of([exp, sin])
    assert [[group.operator.name for group, _ in each] for each in steps] == [["aten.exp", "aten.sin"] * 2] * sets
    assert {call for each in steps for _, call in each} == {*exp.calls, *sin.calls}


@pytest.mark.usefixtures("_no_heating")
def test_operators_are_replayed_on_the_values_that_they_had():
    zeros, x = torch.zeros(256, 256), torch.randn(256, 256)
    profile = powerbench.profile(lambda: (zeros.exp(), x.sin().mul_(0)), device="sim")
    watts = profile.operators.set_index("name").power_w - AWAKE_W
    assert [watts[f"aten.{name}"] for name in ("exp", "sin", "mul_")] == pytest.approx([100, 200, 200], rel=0.03)


def test_small_shapes_are_pooled_and_say_so():
    large, small = torch.randn(512, 512), [torch.randn(n) for n in (3, 4, 5)]
    shapes = powerbench.profile(lambda: (large @ large, [x.exp() for x in small]), device="sim").shapes
    rows = shapes.dropna(subset="kind").set_index("shape")
    assert rows.pooled.to_dict() == {"512×512, 512×512 float32": 0, "3 float32": 1, "4 float32": 1, "5 float32": 1}
    low, high = rows.energy_ci_j["3 float32"]
    assert (high - low) / (high + low) == pytest.approx(0.15, abs=0.01)


def pooled_rows(*calls):
    """The rows of some calls that are too small to be measured alone, each with its interval's share of its energy."""
    large = torch.randn(1024, 1024)
    shapes = powerbench.profile(lambda: (large @ large, [call() for call in calls]), device="sim").shapes
    rows = shapes.query("pooled == 1").set_index("shape")
    return rows.assign(width=[(high - low) / (high + low) for low, high in rows.energy_ci_j])


@pytest.mark.usefixtures("_no_heating")
def test_a_pooled_row_is_narrow_only_where_its_bytes_cost_what_its_pools_do():
    x, y, zeros = torch.randn(80_000), torch.randn(90_000), torch.zeros(30_000)
    alike = pooled_rows(x.sin, y.sin)
    assert alike.width["80000 float32"] < 0.17
    assert alike.energy_j["80000 float32"] == pytest.approx(true_cost(2 * 80_000, 200)[1], rel=0.05)
    # Zeros draw less, so sharing by time gives them too much.
    row = pooled_rows(zeros.sin, y.sin).loc["30000 float32"]
    true_j = true_cost(2 * 30_000, 100)[1]
    assert row.energy_ci_j[0] < true_j < 0.8 * row.energy_j


def test_an_operator_that_works_in_place_and_returns_nothing_still_writes_its_bytes():
    tensors = [torch.randn(1 << 16) for _ in range(3)]
    profile = powerbench.profile(lambda: (torch._foreach_neg(tensors), torch._foreach_neg_(tensors))[1], device="sim")
    shapes = [shape for cell in open_run(profile.path).manifest.plan.cells for shape in cell.shapes]
    assert [shape.traffic.moved_bytes for shape in shapes] == [2 * 3 * 4 << 16] * 2


def test_a_pooled_product_is_narrow_only_where_its_rates_are_those_of_its_pool():
    a, b = torch.randn(112, 128), torch.randn(128, 128)
    assert pooled_rows(lambda: a @ b, lambda: b @ b).width["112×128, 128×128 float32"] < 0.17
    zeros = torch.zeros(128, 128)
    row = pooled_rows(lambda: zeros[:112] @ zeros, lambda: b @ b).loc["112×128, 128×128 float32"]
    assert row.width > 0.25


@pytest.mark.parametrize(
    ("kind", "slow_us", "slow_w", "fast_us", "fast_w"),
    [("element-wise", 273, 493, 80, 655), ("reduction", 356, 276, 110, 511)],
)
def test_a_pooled_rows_interval_holds_what_an_h200_drew(kind, slow_us, slow_w, fast_us, fast_w):
    """The calls are `mul` with and without broadcasting, and `sum` in bf16 and in fp32, scaled to equal bytes."""
    alike = {"operator": "op", "phase": "forward", "kind": kind, "calls": (("module", 1),)}
    traffic = Traffic(moved_bytes=336_000_000, uniform_share=0)
    slow, fast = pool = [Shape(shape=str(us), time_s=us / 1e6, traffic=traffic, **alike) for us in (slow_us, fast_us)]
    pool_s, pool_j = slow.time_s + fast.time_s, slow.time_s * slow_w + fast.time_s * fast_w
    error_j = fast.time_s * (fast_w - pool_j / pool_s)
    assert error_j < pooling_allowance_j([(fast, 1)], pool, pool_j, 124 * pool_s, 700 * pool_s) < 3 * error_j


def test_a_pooled_row_that_is_not_bound_by_its_bytes_stays_wide():
    table, indices = torch.randn(128, 128), torch.randint(128, (128,))
    rows = pooled_rows(lambda: table[indices[:64]], lambda: table[indices])
    assert rows.width.max() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("limit_w", [740, 480])
def test_an_operator_that_overwrites_its_input_is_replayed_on_that_input(limit_w, monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps({"heating_w_per_c": 0, "limit_w": limit_w}))

    @torch.library.custom_op("powerbench_tests::shrink", mutates_args=["x"])
    def shrink(x: torch.Tensor) -> None:
        x *= 1e-20

    x = torch.rand(256, 256) + 1
    profile = powerbench.profile(lambda: [shrink(x + 1) for _ in range(8)] and x @ x, device="sim")
    rows = profile.operators.set_index("name")
    row, (seconds, joules) = rows.loc["powerbench_tests.shrink"], true_cost(x.numel(), 200)
    assert (row.time_s, row.energy_j) == pytest.approx((8 * seconds, 8 * joules), rel=0.04)
    assert row.energy_ci_j[0] < 8 * joules < row.energy_ci_j[1]
    assert ("replay-drifts" in row["flags"], "(power limit)" in rows.index) == (False, limit_w == 480)
    assert abs(profile.unexplained_j) < 0.03 * profile.step_energy_j


def test_a_short_call_is_not_pooled_with_long_ones():
    large, small = torch.randn(1024, 1024), [torch.randn(n) for n in (3, 40_000)]
    shapes = powerbench.profile(lambda: (large @ large, [x.exp() for x in small]), device="sim").shapes
    assert shapes.query("name == 'aten.exp'").pooled.tolist() == [0, 0]


def test_show_export_and_the_page_take_a_profile(trained, tmp_path, command):
    shown = json.loads(command("show", trained.path, "--json"))
    assert (shown["step_energy_j"], shown["unexplained_j"]) == (trained.step_energy_j, trained.unexplained_j)
    for key, table in (("operators", trained.operators), ("modules", powerbench.load(trained.path).modules)):
        assert [(row["name"], row["energy_j"]) for row in shown[key]] == list(
            zip(table.name, table.energy_j, strict=True)
        )
    assert "SIMULATED" in str(trained)
    assert "\x1b" not in str(trained) + json.dumps(shown, ensure_ascii=False)
    assert command("export", trained.path, "--out", "-").splitlines()[1].startswith("aten.mm,backward,")
    command("report", trained.path, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    flame = page.partition('<section id="flame">')[2].partition("</section>")[0]
    assert ">up: " in flame
    assert "<img" not in page
    assert "<script" not in page
    assert html.escape(NAME[:17]) in page
    with pytest.raises(powerbench.PowerbenchError, match="cannot be resumed"):
        command("run", "--resume", trained.path)


@pytest.mark.usefixtures("_no_heating")
def test_compare_tells_which_operators_changed(trained, tmp_path, command):
    other = training(tmp_path / "wider", 2 * WIDER)
    compared = json.loads(command("compare", trained.path, other.path, "--json"))
    changes = {each["name"]: each["energy"] for each in compared["cells"]}
    before_j, after_j = (product_j(ROWS, WIDTH, n) + product_j(ROWS, n, 8) for n in (WIDER, 2 * WIDER))
    low, high = changes["aten.mm, forward"]["change_ci"]
    assert 0 < low < after_j / before_j - 1 < high
    assert changes["the step"]["verdict"] == "higher"
    assert changes["aten.sum, forward"]["verdict"] in ("same", "unresolved")


@pytest.mark.usefixtures("_no_heating")
def test_a_step_that_counts_work_goes_by_the_unit():
    x = torch.randn(ROWS, WIDTH)
    full, quarter = (powerbench.profile(x.sigmoid, device="sim", counts={"tokens": n}) for n in (512, 128))
    assert full.joules_per == {"tokens": pytest.approx(full.step_energy_j / 512)}
    row = full.operators.set_index("name").loc["aten.sigmoid"]
    assert row.j_per_tokens_ci[0] < row.j_per_tokens == pytest.approx(row.energy_j / 512)
    assert ("One step does 512 tokens" in str(full), "energy/tokens" in str(full)) == (True, True)
    assert "the step (+300" in cli("compare", full.path, quarter.path, "--fail-above=10%", status=1).stdout
    cli("report", full.path)
    assert "Energy/tokens, by module" in (full.path / "report.html").read_text()
