"""No fault of a server yields a flattering number, or a pass."""

import pytest

from powerbench.llm import load, probing
from powerbench.report.comparison import compare
from powerbench.report.gate import gate
from powerbench.report.run_text import render_result

FAULTS = {
    "429": "refused",
    "503": "refused",
    "500": "error",
    "error-event": "error",
    "error-line": "error",
    "garbage": "error",
    "abort": "error",
    "cut": "error",
    "no-usage": "error",
    "short": "short",
    "truncates": "truncated",
    "stalls": "stalled",
}


def verdict(a, b):
    return gate(a.result, b.result, compare(a.result, b.result, 0.05), 0.05).verdict


@pytest.mark.parametrize(("fault", "kind"), FAULTS.items())
def test_a_level_with_many_failures_gets_no_figure(simulate, fault, kind):
    run = simulate([2], server={"fault": fault, "fault_every": 4}, timeout_s=0.2, rounds=2, duration_s=0.5)
    (level,) = run.levels
    assert level["failures"] == f"{level['failed_requests']} {kind}"
    # Up to two requests are cancelled as each trial ends.
    assert 0 <= run.server.faults - level["failed_requests"] <= 4
    assert "requests-failed" in level["flags"]
    figures = ("j_per_output_tokens", "j_per_requests", "output_tokens_per_s", "power_w", "ttft_p50_s", "cheapest")
    assert not any(level[name] for name in figures)
    assert [failure.label for failure in run.result.manifest.failures] == ["concurrency 2"]
    assert "\x1b" not in render_result(run.result)


def test_a_server_that_refuses_everything_has_no_figure_and_ends_the_climb(simulate):
    run = simulate([1], server={"fault": "429"}, climbs=True, rounds=None)
    assert [(level["trials"], level["j_per_output_tokens"]) for level in run.levels] == [(3, None)]
    assert "No level has a figure." in render_result(run.result)


def test_a_few_failures_are_shown_and_count_against_the_energy_and_the_slo(simulate):
    (clean,) = simulate().levels
    run = simulate(server={"fault": "abort", "fault_every": 30}, slo=(("ttft_p99", 10.0),))
    (level,) = run.levels
    assert level["j_per_output_tokens"] > 1.01 * clean["j_per_output_tokens"]
    assert (level["ttft_p99_s"], level["within_slo"]) == (None, False)
    assert "the finish_reason was abort" in " ".join(render_result(run.result).split())


@pytest.mark.parametrize(
    ("flag", "arguments"),
    [
        ("other-traffic", {"server": {"others_tokens": 1}}),
        ("other-traffic", {"server": {"others_tokens": 1, "dialect": "sglang"}}),
        ("other-traffic", {"server": {"others_tokens": 1, "dialect": "llama.cpp"}}),
        ("few-requests-failed", {"server": {"fault": "abort", "fault_every": 30}}),
        ("server-wanders", {"server": {"wander": 1.0}, "rounds": 4}),
        ("gpu-unused", {"busy": 0}),
        ("overloaded", {"concurrency": [], "rate": [20.0], "server": {"slots": 1}, "rounds": 2}),
    ],
)
def test_a_misleading_condition_is_flagged_and_proves_no_pass(simulate, flag, arguments):
    run = simulate(**arguments)
    assert flag in run.levels[0]["flags"]
    assert verdict(run, run) == "unresolved"


def test_512_streams_are_open_at_once(simulate):
    run = simulate([512], server={"slots": 512}, input_tokens=32, output_tokens=2, rounds=2, duration_s=0.1)
    assert (run.server.most_open, run.levels[0]["failed_requests"]) == (512, 0)


def test_requests_that_outlive_their_cancellation_are_not_taken_for_other_traffic(simulate):
    run = simulate([1], server={"steps_after_cancel": 200, "tokens_per_chunk": 8}, output_tokens=250)
    assert run.levels[0]["flags"] == ()


def test_cancelled_requests_that_a_server_counts_as_they_end_are_not_taken_for_other_traffic(simulate):
    server = {"dialect": "llama.cpp", "counts_at_end": True, "steps_after_cancel": 200}
    assert simulate([1], server=server, output_tokens=250).levels[0]["flags"] == ()


@pytest.mark.parametrize(("others_tokens", "is_flagged"), [(0, False), (4, True)])
def test_a_rounded_count_is_not_taken_for_other_traffic_and_does_not_rule_it_out(simulate, others_tokens, is_flagged):
    server = {"dialect": "llama.cpp", "tokens_before": 123_456_789, "others_tokens": others_tokens}
    run = simulate(server=server, rounds=6)
    assert ("other-traffic" in run.levels[0]["flags"]) == is_flagged
    assert "other traffic could not be ruled out" in " ".join(render_result(run.result).split())


def test_a_client_that_is_held_up_is_flagged_and_meets_no_slo(simulate, monkeypatch):
    ask = load.Client.ask

    async def slow_ask(self, *arguments):
        getattr(self.clock, "stall", lambda _: None)(0.1)
        await ask(self, *arguments)

    monkeypatch.setattr(load.Client, "ask", slow_ask)
    (level,) = simulate(named=True, slo=(("ttft_p50", 10.0),)).levels
    assert ("client-lags" in level["flags"], level["within_slo"]) == (True, False)


def test_an_idle_gpu_gives_timings_alone_unless_it_was_named(simulate):
    (level,) = simulate(busy=0).levels
    assert (level["j_per_output_tokens"], level["j_per_requests"], level["power_w"]) == (None, None, None)
    assert level["output_tokens_per_s"] > 0
    assert simulate(busy=0, named=True).levels[0]["j_per_output_tokens"] > 0


def test_a_server_on_another_machine_gets_timings_alone(simulate, monkeypatch):
    monkeypatch.setattr(probing, "is_local", lambda url: False)
    run = simulate(chooses_devices=True)
    assert run.levels[0]["j_per_output_tokens"] is None
    assert run.levels[0]["output_tokens_per_s"] == pytest.approx(simulate().levels[0]["output_tokens_per_s"], rel=0.01)
    assert "The server is on another machine" in render_result(run.result)
    assert verdict(run, run) == "unresolved"


def test_the_gate_passes_the_same_server_and_fails_a_costlier_one(simulate):
    before = simulate()
    assert verdict(before, simulate()) == "pass"
    assert verdict(before, simulate(server={"energy_gain": 1.3})) == "fail"


def test_the_gate_judges_no_other_work_and_no_level_that_failed(simulate):
    before = simulate()
    assert verdict(before, simulate(input_tokens=64)) == "unresolved"
    assert verdict(before, simulate([8])) == "unresolved"
    for fault_every in (1, 3):
        failed = simulate(server={"fault": "short", "fault_every": fault_every})
        assert verdict(before, failed) == verdict(failed, before) == "unresolved"
