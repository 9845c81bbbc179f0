"""`llm` measures a real llama.cpp on the CPU. scripts/tools/small_gguf.py makes the model."""

import json
import os
from pathlib import Path

import pytest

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
