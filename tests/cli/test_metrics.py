"""`exec` and `record` count a server's work from its Prometheus counters, and the server never harms their job."""

import json
import signal
import socket
import sys
from pathlib import Path

import pytest

from powerbench.core import urls
from powerbench.core.errors import PowerbenchError
from powerbench.core.server_counters import KNOWN_SERVERS
from powerbench.meter.metrics_source import metrics_source
from tests.standins.llm_server import free_port
from tests.standins.metrics_server import EXPOSITIONS, INPUT_TOKENS, OUTPUT_TOKENS, serving_metrics
from tests.support import ROOT, cli, cli_json, started, wait_until

KEY = "sk-0123456789"
THREE_REQUESTS = {"output_tokens": 3 * OUTPUT_TOKENS, "input_tokens": 3 * INPUT_TOKENS, "requests": 3}


def load(server):
    """Return a command that has a stand-in server do three requests."""
    code = "import sys; from http.client import *; c = HTTPConnection(sys.argv[1]); c.request('GET', '/work')"
    return sys.executable, "-c", f"{code}; c.getresponse()", server.url.removeprefix("http://")


def measured(url, command, *options, **settings):
    """Run a command under `exec --metrics`, and return its report."""
    cli("exec", "--device", "sim", "--metrics", url, "--json", "--out", "out", *options, "--", *command, **settings)
    return json.loads(Path("out").read_text())


def lines_stored():
    return Path("run/scrapes.jsonl").read_text().count("\n") if Path("run/scrapes.jsonl").exists() else 0


@pytest.mark.parametrize("name", KNOWN_SERVERS)
def test_each_server_is_counted_from_its_first_request(name):
    with serving_metrics(EXPOSITIONS[name]) as server:
        report = measured(server.url, load(server))
    expected = {unit: count for unit, count in THREE_REQUESTS.items() if (name, unit) != ("llama.cpp", "requests")}
    assert list(report["work"]["counts"].items()) == list(expected.items())
    assert report["work"]["joules_per"]["output_tokens"] == pytest.approx(report["energy_j"] / 90, rel=0.01)
    assert report["notes"] == []


def test_earlier_work_is_left_out_and_the_stored_run_gives_what_was_printed():
    with serving_metrics(EXPOSITIONS["vLLM"], requests=50) as server:
        report = measured(f"{server.url}/v1", load(server), "--runs", 2, "--save", "run")
    shown = cli_json("show", "run")
    assert shown["work"]["counts"] == report["work"]["counts"] == {unit: 2 * n for unit, n in THREE_REQUESTS.items()}
    assert shown["work"]["joules_per"] == pytest.approx(report["work"]["joules_per"], rel=0.005)
    assert shown["flags"] == report["flags"]
    assert "“(serving)” did 6 requests" in cli("show", "run", "--per", "requests").stdout
    assert {row["per"] for row in cli_json("compare", "run", "run")["cells"] if not row["aside"]} == {"output_tokens"}
    cli("report", "run", "--out", "page.html")
    assert "180 output_tokens" in Path("page.html").read_text()


def test_record_counts_until_it_is_interrupted():
    with (
        serving_metrics(EXPOSITIONS["vLLM"], requests=5) as server,
        started("record", "--device", "sim", "--metrics", server.url, "--out", "run", "--json") as process,
    ):
        wait_until(lines_stored)
        server.requests += 3
        process.send_signal(signal.SIGINT)
        shown = json.loads(process.communicate()[0])
    assert (shown["work"]["counts"], shown["notes"], shown["complete"]) == (THREE_REQUESTS, [], True)


def test_a_killed_recording_keeps_what_it_had_counted():
    with (
        serving_metrics(EXPOSITIONS["vLLM"]) as server,
        started("record", "--device", "sim", "--metrics", server.url, "--out", "run") as process,
    ):
        wait_until(lines_stored)
        server.requests += 3
        wait_until(lambda: lines_stored() > 4)
        process.kill()
        process.wait()
    shown = cli_json("show", "run")
    assert (shown["window_totals"][0]["counts"], shown["complete"]) == (THREE_REQUESTS, False)


def test_any_counter_can_be_named_with_or_without_labels():
    def exposition(requests):
        return f'images_total{{size="s"}} {requests}\r\nimages_total{{size="l"}} {10 * requests} 1700000000000\r\n'

    counters = ("all=images", 'small=images_total{size="s"}', "videos=videos_total")
    with serving_metrics(exposition, requests=1) as server:
        report = measured(server.url, load(server), *(f"--counter={counter}" for counter in counters))
    assert report["work"]["counts"] == {"all": 33, "small": 3}
    assert report["notes"] == [f"{server.url}/metrics had no videos_total, which was to count videos."]


STARTS_AND_ENDS_A_SERVER = """
import subprocess, sys, time
from http.client import HTTPConnection
from pathlib import Path

def wait_for(text, count):
    while not (log := Path("run/scrapes.jsonl")).exists() or log.read_text().count(text) < count:
        time.sleep(0.02)

wait_for("failure", 2)
with subprocess.Popen([sys.executable, *sys.argv[1:]], stderr=subprocess.DEVNULL) as server:
    wait_for("values", 1)
    connection = HTTPConnection("127.0.0.1", int(sys.argv[2]))
    connection.request("POST", "/v1/chat/completions", '{"messages": [], "max_tokens": 7}')
    connection.getresponse().read()
    wait_for(":7.0}", 1)
    server.terminate()
"""


def test_a_server_that_the_command_starts_and_ends_is_measured_while_it_answers():
    port = free_port()
    command = (sys.executable, "-c", STARTS_AND_ENDS_A_SERVER, ROOT / "examples/toy_llm_server.py", port)
    report = measured(f"http://127.0.0.1:{port}", command, "--counter", "words=toy_words_total", "--save", "run")
    (serving,) = report["window_totals"]
    assert serving["counts"] == {"words": 7}
    assert serving["joules_per"]["words"] == pytest.approx(serving["energy_j"] / 7, rel=0.01)
    assert serving["duration_s"] < report["duration_s"]
    assert report["work"]["joules_per"]["words"] is None
    assert "work-unseen" in report["flags"]
    assert "Connection refused" in report["notes"][0]


def test_a_server_that_never_answers_neither_holds_up_nor_fails_the_command():
    with serving_metrics(lambda _: None) as server:
        report = measured(server.url, (sys.executable, "-c", "raise SystemExit(3)"), "--save", "run", status=3)
    assert (lines_stored(), report["window_totals"]) == (0, [])
    assert report["energy_j"] > 0
    assert "no answer came in time" in report["notes"][0]


def test_a_closed_port_is_told_at_once_and_in_the_results():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = cli("record", "--device", "sim", "--metrics", url, "--duration", 1.5, "--out", "run", "--json")
    assert done.stderr.count("nothing is counted") == 1
    assert json.loads(done.stdout)["notes"] == [
        f"No work was counted at {url}/metrics: it did not answer (Connection refused)."
    ]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {}, KEY), "check POWERBENCH_API_KEY"),
        ((501, {}, ""), "start llama.cpp with --metrics"),
        ((307, {"Location": f"/metrics/?key={KEY}"}, ""), "it redirects"),
        ((200, {"Content-Length": 99}, "vllm:generation_tokens_total 12"), "cut short"),
        (f"<html>{KEY}</html>", "not Prometheus's text"),
        ("vllm:generation_tokens_total 1\nvllm:prompt_tokens_total many\n", "not Prometheus's text"),
        ("vllm:generation_tokens_total NaN\n", "is nan, which is no count"),
        ("".join(f'vllm:generation_tokens_total{{user="{n}"}} 1\n' for n in range(1001)), "over 1,000 series"),
        ("other_total 5\n", "Name one with --counter"),
    ],
    ids=range(9),
)
def test_an_answer_that_counts_nothing_is_named_without_the_key(reply, cause):
    with serving_metrics(lambda _: reply) as server:
        report = measured(server.url, (sys.executable, "-c", ""), POWERBENCH_API_KEY=KEY)
    (note,) = report["notes"]
    assert (cause in note, KEY in note, report["window_totals"]) == (True, False, [])


def test_the_key_is_sent_and_is_neither_stored_nor_printed():
    with serving_metrics(lambda requests: f'vllm:generation_tokens_total{{key="{KEY}"}} {requests}\n') as server:
        command = (*load(server), f"--api-key={KEY}")
        report = measured(server.url, command, "--save", "run", POWERBENCH_API_KEY=KEY)
    assert set(server.authorizations) == {f"Bearer {KEY}"}
    assert report["work"]["counts"] == {"output_tokens": 3}
    assert not [path for path in Path().rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_the_servers_contexts_are_not_foreign():
    with serving_metrics(EXPOSITIONS["vLLM"]) as server:
        options = ("--json", "--out", "out", "--save", "run", "--metrics", server.url)
        cli("exec", *options, "--", *load(server), cards=[{"processes": 2}])
        cli("exec", "--json", "--out", "plain", "--", sys.executable, "-c", "", cards=[{"processes": 2}])
    assert "foreign-process" in json.loads(Path("plain").read_text())["flags"]
    assert "foreign-process" not in Path("out").read_text() + cli("show", "run").stdout


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        (["--counter", "a=b"], {}, "--metrics URL, which was not given"),
        (["--metrics", "localhost:{port}"], {}, "must be a URL"),
        (["--metrics", f"http://me:{KEY}@127.0.0.1:{{port}}"], {}, "POWERBENCH_API_KEY"),
        (["--metrics", "http://127.0.0.1:{port}"], {"POWERBENCH_API_KEY": f"{KEY}\nx"}, "a line break"),
        (["--metrics", "http://127.0.0.1:{port}", "--counter", "b_total"], {}, "not a unit and a counter"),
        (["--metrics", "http://127.0.0.1:{port}"], {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, "one task"),
    ],
    ids=range(6),
)
def test_bad_options_are_refused_before_anything_runs(options, variables, cause):
    with serving_metrics(EXPOSITIONS["vLLM"]) as server:
        options = ["--device", "sim", *(option.format(port=server.server_port) for option in options)]
        refusals = [
            cli("exec", *options, "--save", "run", "--", sys.executable, "-c", "print(1)", status=125, **variables),
            cli("record", *options, "--out", "run", status=1, **variables),
        ]
    for done in refusals:
        assert (cause in done.stderr, KEY in done.stderr, done.stderr.count("\n"), done.stdout) == (True, False, 1, "")
    assert (Path("run").exists(), server.authorizations) == (False, [])


@pytest.mark.parametrize("labels", ['{a=~"x.*"}', '{a!="x"}', "{a=x}", '{a="x" b="y"}', '{a="x"', " + other"])
def test_promql_that_is_more_than_equal_labels_is_refused(labels):
    with pytest.raises(PowerbenchError, match="not a unit and a counter"):
        metrics_source("http://127.0.0.1", [f"unit=name{labels}"], devices_are_named=True)


def test_a_server_on_another_machine_needs_its_devices_named(monkeypatch):
    def refuse(*_):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr(urls.socket.socket, "bind", refuse)
    with pytest.raises(PowerbenchError, match="name them with --device"):
        metrics_source("http://127.0.0.1", [], devices_are_named=False)
    assert metrics_source("http://127.0.0.1", [], devices_are_named=True).url == "http://127.0.0.1/metrics"


def test_a_requeued_job_adds_up_its_attempts_and_says_if_one_was_not_counted():
    with serving_metrics(EXPOSITIONS["vLLM"]) as server:
        for requeues in "01":
            measured(server.url, load(server), "--save", "run", SLURM_JOB_ID="7", SLURM_RESTART_COUNT=requeues)
        both = cli_json("show", "run")
    uncounted = ("--device", "sim", "--save", "run", "--", sys.executable, "-c", "")
    cli("exec", *uncounted, SLURM_JOB_ID="7", SLURM_RESTART_COUNT="2")
    assert (both["attempts"], both["work"]["counts"]["requests"], both["notes"]) == (2, 6, [])
    assert both["window_totals"][0]["run_share"] == pytest.approx(1, rel=0.01)
    assert cli_json("show", "run")["work"]["joules_per"]["requests"] is None
