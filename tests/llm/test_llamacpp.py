"""`llm` and --metrics measure a real llama.cpp on the CPU. scripts/tools/small_gguf.py makes the model."""

import json
import os
import sys
from pathlib import Path

import pytest

from powerbench.llm.server import running_server
from tests.standins.llm_server import free_port
from tests.support import cli

pytestmark = pytest.mark.llamacpp


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_its_tokens_are_counted_as_it_counts_them(api):
    port = free_port()
    model = os.environ["POWERBENCH_TESTS_GGUF"]
    command = ("llama-server", "-m", model, "--port", port, "-np", 2, "-c", 1024, "-t", 1, "--metrics")
    load = ("--api", api, "--concurrency", 2, "--input-tokens", 64, "--output-tokens", 8, "--rounds", 2)
    more = ("--duration", 0.2, "--device", "sim", "--out", "run", "--no-report")
    done = cli("llm", f"http://127.0.0.1:{port}", *load, *more, "--json", "--", *command)
    level = json.loads(done.stdout)["cells"][1]
    assert (level["failed_requests"], level["mean_output_tokens"]) == (0, 8)
    assert level["mean_input_tokens"] == pytest.approx(64, abs=2)
    assert level["mean_cached_tokens"] < 32
    assert "other-traffic" not in level["flags"]
    trials = [json.loads(line) for line in Path("run/trials.jsonl").read_text().splitlines()]
    assert all(trial["server_tokens"] >= trial["ops"] > 0 for trial in trials[1:])


LOAD = """
import json, sys, time, urllib.request
from pathlib import Path
while not Path("run/scrapes.jsonl").exists() or Path("run/scrapes.jsonl").read_text().count("\\n") < 2:
    time.sleep(0.02)
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for words in ("One day", "A cat sat on", "Rain fell"):
    body = json.dumps({"prompt": words, "max_tokens": 12, "ignore_eos": True, "cache_prompt": False}).encode()
    print(json.dumps(json.load(opener.open(sys.argv[1] + "/completions", body))["usage"]))
"""


def test_exec_counts_the_tokens_that_another_client_was_told_of():
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    server = ["llama-server", "-m", os.environ["POWERBENCH_TESTS_GGUF"], "--port", str(port), "-t", "1", "--metrics"]
    options = ("--device", "sim", "--metrics", url, "--save", "run", "--json", "--out", "report.json")
    with running_server([*server, "-c", "512"], url):
        done = cli("exec", *options, "--", sys.executable, "-c", LOAD, url)
    usages = [json.loads(line) for line in done.stdout.splitlines()]
    report = json.loads(Path("report.json").read_text())
    prompt_tokens = sum(usage["prompt_tokens"] for usage in usages)
    assert report["work"]["counts"] == {"output_tokens": 36, "input_tokens": prompt_tokens}
    assert report["work"]["joules_per"]["output_tokens"] == pytest.approx(report["energy_j"] / 36, rel=0.01)
