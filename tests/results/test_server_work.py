"""A server's counts are set against the energy of just the time in which they were seen. All time is simulated."""

import random
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from powerbench.core.flags import Flag
from powerbench.core.server_counters import MetricSeries, MetricsSource
from powerbench.report.comparison import compare
from powerbench.report.gate import gate
from powerbench.report.job_text import omission_notes, unit_findings
from powerbench.results.loading import load_run
from powerbench.results.run_counts import whole_run_costs
from powerbench.store.scrape_log import ScrapeLog
from tests.recordings import recorded
from tests.support import true_j

SOURCE = MetricsSource("http://127.0.0.1/metrics")
TOKENS = MetricSeries("vllm:generation_tokens_total", {"model_name": "a"})
LATE_TOKENS, RUNNING = MetricSeries("llamacpp:tokens_predicted_total"), MetricSeries("llamacpp:requests_processing")
TOKEN_J = 0.25


def scraped(script, path=None):
    """Record `script(program, scrape)`, in which `scrape(samples)` stores a scrape, or a failed one for None."""

    def run(program):
        with closing(ScrapeLog(program.path)) as log:

            def scrape(samples, sent_ns=None):
                now_ns = program.gpu.clock.now_ns()
                log.add(sent_ns or now_ns, now_ns, samples or [], None if samples is not None else "it did not answer")

            script(program, scrape)

    return recorded(run, path, SOURCE)


def serve(events, path=None, token_j=TOKEN_J, window=None):
    """Record a server whose every token takes `token_j`. Each event is a second: its watts, and what befalls it."""

    def script(program, scrape):
        tokens = 1e6
        scrape([(TOKENS, tokens)])
        for watts, event in events:
            start_ns = program.gpu.clock.now_ns()
            with program.window(window, images=1) if window else nullcontext():
                program.work(20 if event == "pause" else 1, watts)
            tokens += true_j(program.gpu, start_ns, program.gpu.clock.now_ns()) / token_j
            tokens = 0.0 if event in ("restart", "down", "pause") else tokens
            scrape(None if event in ("lost", "down") else [] if event == "absent" else [(TOKENS, tokens)])

    return scraped(script, path)


def costs(result):
    """Return the cost of an output token in the server's windows, and over the whole run."""
    (serving,) = (total for total in result.window_totals if total.path == ("(serving)",))
    return serving.costs["output_tokens"], whole_run_costs(result)["output_tokens"]


STEADY = [(300, None)] * 12
FAULTS = ("lost", "down", "pause")


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(20, 500), st.sampled_from([None, None, *FAULTS])), max_size=10))
def test_whatever_befalls_the_server_a_cost_is_right_or_missing(events):
    result = serve([*STEADY[:3], *events])
    in_windows, overall = costs(result)
    assert in_windows.energy_j == pytest.approx(TOKEN_J, rel=0.02)
    has_fault = any(event for _, event in events)
    assert (Flag.WORK_UNSEEN in result.total.flags) == bool(omission_notes(result)) == has_fault
    assert any("The whole run did" in sentence for sentence in unit_findings(result)) != has_fault
    assert overall.energy_j == (None if has_fault else pytest.approx(TOKEN_J, rel=0.02))


def test_a_restart_between_two_scrapes_costs_only_that_second():
    result = serve([*STEADY, (500, "restart"), *STEADY])
    assert costs(result)[0].energy_j == pytest.approx(TOKEN_J, rel=0.01)
    assert omission_notes(result)[0].startswith(
        "For 1.00 s of the run the server's work was not counted: a counter fell"
    )


@pytest.mark.parametrize("seconds", [1, 5])
def test_a_counter_that_is_absent_for_a_while_does_not_count_its_past_again(seconds):
    result = serve([*STEADY, *[(300, "absent")] * seconds, *STEADY])
    in_windows, overall = costs(result)
    assert (in_windows.energy_j, overall.energy_j) == (pytest.approx(TOKEN_J, rel=0.01), None)
    assert f"For {seconds + 1}.00 s of the run the server's work was not counted" in omission_notes(result)[0]


@pytest.mark.parametrize(("after_restart", "count"), [([[], [], 3, 4], 5), ([None, [], 9, 10], 11)])
def test_a_counter_that_comes_back_after_a_restart_began_at_zero(after_restart, count):
    def script(program, scrape):
        for second, value in enumerate([5, 6, *after_restart]):
            program.work(1 if second else 0)
            scrape([(TOKENS, value)] if value else value)

    assert costs(scraped(script))[0].count == count


@pytest.mark.parametrize(("earlier_tokens", "is_rough"), [(0, False), (2_000_000, False), (200_000_400, True)])
def test_the_six_digits_of_llama_cpp_widen_the_interval_and_are_flagged_if_they_matter(earlier_tokens, is_rough):
    def script(program, scrape):
        for second in range(13):
            program.work(1 if second else 0)
            scrape([(LATE_TOKENS, float(f"{earlier_tokens + 101 * second:g}"))])

    result = scraped(script)
    for cost in costs(result):
        assert cost.energy_ci_j[0] < result.total.energy_j / 1212 < cost.energy_ci_j[1]
    assert (Flag.ROUGH_COUNT in result.total.flags) == is_rough


def test_a_restart_of_one_series_is_seen_though_the_sum_rises():
    def script(program, scrape):
        for first, second in [(5, 0), (6, 100), (1, 200), (2, 300)]:
            program.work(1 if second else 0)
            scrape([(TOKENS, first), (MetricSeries(TOKENS.name, {"model_name": "a", "engine": "1"}), second)])

    assert costs(scraped(script))[0].count == 202


def test_an_address_that_several_servers_answer_counts_nothing():
    def script(program, scrape):
        for second in range(10):
            scrape([(TOKENS, second * 10 + second % 2 * 50_000)])
            program.work(1)

    result = scraped(script)
    assert result.units == []
    assert "fell 4 times" in omission_notes(result)[0]


def test_several_models_are_added_up_and_named():
    def script(program, scrape):
        for second in range(4):
            program.work(1 if second else 0)
            amounts = {"a": second, "b": 10 * second, "idle": 7}
            scrape([(MetricSeries(TOKENS.name, {"model_name": name}), count) for name, count in amounts.items()])

    result = scraped(script)
    assert costs(result)[0].count == 33
    assert omission_notes(result)[0].endswith("cannot be told apart: a, b.")


def test_an_idle_server_has_a_count_and_no_cost():
    def script(program, scrape):
        for second in range(4):
            program.work(1 if second else 0, 20)
            scrape([(TOKENS, 9)])

    result = scraped(script)
    assert [(cost.count, cost.energy_j) for cost in costs(result)] == [(0, None)] * 2
    assert judged(result, serve(STEADY)).verdict == judged(serve(STEADY), result).verdict == "unresolved"


def test_a_programs_own_windows_neither_take_energy_from_the_servers_nor_lose_any():
    result = serve([*STEADY, (300, "lost")], window="load")
    assert costs(result)[0].energy_j == pytest.approx(TOKEN_J, rel=0.01)
    (load,) = (total for total in result.window_totals if total.path == ("load",))
    assert load.run_share == pytest.approx(1, rel=0.01)
    assert whole_run_costs(result)["images"].energy_j == pytest.approx(result.total.energy_j / 13)


def test_work_that_both_the_server_and_its_client_count_is_counted_once():
    def script(program, scrape):
        scrape([(TOKENS, 0)])
        for second in range(1, 5):
            with program.window("load", output_tokens=100):
                program.work(1)
            scrape([(TOKENS, 100 * second)])

    assert costs(scraped(script))[1].count == 400


def test_a_count_that_is_wholly_in_doubt_gives_no_interval():
    def script(program, scrape):
        for second in range(4):
            program.work(1 if second else 0)
            scrape([(LATE_TOKENS, 500 * (second > 1)), (RUNNING, 1)])

    assert [cost.energy_ci_j for cost in costs(scraped(script))] == [None, None]


def counted_when_requests_end(seconds, seed, begins_idle=False, ends_idle=False):
    """Return a run of four clients whose tokens count as each request ends, and the true joules of a token."""
    draw = random.Random(seed)
    requests = []
    for _ in range(4):
        start_s = 0.01 if begins_idle else -draw.uniform(20, 30)
        while start_s < seconds:
            end_s = min(start_s + draw.uniform(1, 5), seconds) if ends_idle else start_s + draw.uniform(1, 5)
            requests.append((start_s, end_s))
            start_s = end_s

    def script(program, scrape):
        for now_s in range(seconds + 1):
            program.work(1 if now_s else 0)
            tokens = sum(50 * (end_s - start_s) for start_s, end_s in requests if end_s <= now_s)
            scrape([(LATE_TOKENS, tokens), (RUNNING, sum(start_s <= now_s < end_s for start_s, end_s in requests))])

    result = scraped(script)
    return result, result.total.energy_j / (4 * 50 * seconds)


@pytest.mark.parametrize("begins_idle", [False, True])
@pytest.mark.parametrize(("seconds", "is_rough"), [(12, True), (300, False)])
def test_requests_in_progress_at_the_ends_widen_the_intervals_and_are_flagged_if_many(seconds, is_rough, begins_idle):
    result, token_j = counted_when_requests_end(seconds, seed=seconds, begins_idle=begins_idle)
    assert (Flag.ROUGH_COUNT in result.window_totals[0].energy.flags) == is_rough
    for cost in costs(result):
        assert cost.energy_ci_j[0] < token_j < cost.energy_ci_j[1]


def test_a_load_from_idle_to_idle_is_exact_however_late_it_is_counted():
    result, token_j = counted_when_requests_end(12, seed=1, begins_idle=True, ends_idle=True)
    assert Flag.ROUGH_COUNT not in result.total.flags
    assert costs(result)[1].energy_ci_j == pytest.approx((token_j, token_j), rel=0.01)


@pytest.mark.parametrize(("late_s", "flag"), [(1, Flag.ROUGH_COUNT), (3, Flag.WORK_UNSEEN)])
def test_a_first_answer_that_comes_late_is_flagged(late_s, flag):
    def script(program, scrape):
        sent_ns = program.gpu.clock.now_ns()
        program.work(late_s)
        scrape([(TOKENS, 0)], sent_ns)
        for second in range(1, 9):
            program.work(1)
            scrape([(TOKENS, second)])

    assert flag in scraped(script).total.flags


def judged(before, after):
    return gate(before, after, compare(before, after, margin=0.05), limit=0.05)


def test_the_gate_judges_a_token_whatever_the_runs_lengths():
    before = serve(STEADY)
    assert judged(before, serve(STEADY * 2)).verdict == "pass"
    assert judged(before, serve(STEADY, token_j=1.2 * TOKEN_J)).verdict == "fail"
    assert judged(before, serve([*STEADY, *[(300, "down")] * 6])).verdict == "unresolved"


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [],
        lambda lines: lines[:6],
        lambda lines: lines[1:],
        lambda lines: [*lines[:-1], lines[-1].replace('"0":1', '"0":9')],
        lambda lines: [*lines[:5], "junk\n", *lines[6:]],
    ],
    ids=["emptied", "cut", "first line lost", "digit changed", "line spoiled"],
)
def test_damaged_scrapes_give_no_wrong_cost_and_no_pass(damage):
    whole = serve(STEADY, "run")
    file = Path("run/scrapes.jsonl")
    file.write_text("".join(damage(file.read_text().splitlines(keepends=True))))
    result = load_run(Path("run")).result
    assert Flag.WORK_UNSEEN in result.total.flags
    for total in result.window_totals:
        assert total.costs["output_tokens"].energy_j == pytest.approx(TOKEN_J, rel=0.01)
    assert judged(whole, result).verdict == "unresolved"
