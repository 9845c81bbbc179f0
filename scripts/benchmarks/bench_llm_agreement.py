"""Compares the latencies and token rates of `powerbench llm` with those of NVIDIA's aiperf, on one running server.

Usage: python scripts/benchmarks/bench_llm_agreement.py URL --model NAME --tokenizer FOLDER [--aiperf PROGRAM]

aiperf is on PyPI, and is best kept in an environment of its own. Both load the server at once, each with the same
number of clients, and aiperf's requests count only in the time that `llm` measures. Taking turns would compare two
states of the server, which runs slower beside aiperf's processes on a small host. A figure is the mean of the rounds'
ratios, with its 95% interval.

Even so, the two time different requests, which the server may treat differently. So each goes through a relay, and its
latencies are also compared as multiples of what the relay saw for its own requests. That leaves only the difference in
how they measure. It exits with 1 if a target is surely missed, and with 3 if one is unresolved.
"""

import argparse
import json
import math
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from bench_llm_wire import WireAnswer, relay

from powerbench.core.clock import Span
from powerbench.llm.options import concurrencies
from powerbench.stats.intervals import mean_interval
from powerbench.store.reader import open_run

TARGET = 0.03
AIPERF_POLLS_PER_S = 500
"""aiperf looks this often for a client that is free. With no such limit it spins, and takes a core from the server."""


class ClientFigures(NamedTuple):
    """What one client measured in one round. The names are those of `llm`'s columns."""

    ttft_p50_s: float
    tpot_p50_s: float
    output_tokens_per_s: float
    mean_input_tokens: float


def by_powerbench(
    arguments: argparse.Namespace, url: str, clients: int, input_tokens: int, folder: Path
) -> ClientFigures:
    """Measure one level with `llm`, in two trials. The simulated GPU stands in, since no energy is compared."""
    load = ("--concurrency", clients, "--input-tokens", input_tokens, "--output-tokens", arguments.output_tokens)
    trials = ("--rounds", 2, "--duration", arguments.seconds / 2, "--device", "sim", "--out", folder, "--no-report")
    command = ("-m", "powerbench", "llm", url, "--model", arguments.model, *load, *trials, "--json")
    done = subprocess.run([sys.executable, *map(str, command)], stdout=subprocess.PIPE, check=True)
    level = json.loads(done.stdout)["cells"][1]
    return ClientFigures(*(level[name] for name in ClientFigures._fields))


def measured_spans(folder: Path) -> list[Span]:
    """Return the Unix times in which a run of `llm` measured its load."""
    run = open_run(folder)
    offset_ns = run.manifest.stretches[0].wall_offset_ns
    return [Span(trial.start_ns + offset_ns, trial.end_ns + offset_ns) for trial in run.trials if trial.ops]


@contextmanager
def running_aiperf(arguments: argparse.Namespace, url: str, clients: int, folder: Path) -> Iterator[None]:
    """Have aiperf load the server for the length of the block, which begins once it has stored some requests."""
    options = {
        "--url": url,
        "--model": arguments.model,
        "--tokenizer": arguments.tokenizer,
        "--endpoint-type": "chat",
        "--concurrency": clients,
        "--concurrency-ramp-duration": 2,
        "--request-rate": AIPERF_POLLS_PER_S,
        "--arrival-pattern": "constant",
        "--benchmark-duration": 86400,
        "--isl": arguments.input_tokens,
        "--osl": arguments.output_tokens,
        # Answers of one length would lock the clients in step, so that one tool always waited for the other's prefill.
        "--osl-stddev": arguments.output_tokens / 8,
        "--extra-inputs": "ignore_eos:true",
        "--num-dataset-entries": 10_000,
        "--random-seed": secrets.randbits(30),
        "--connection-reuse-strategy": "never",
        "--workers-max": 1,
        "--record-processors": 1,
        "--ui-type": "none",
        "--artifact-dir": folder,
    }
    switches = ("streaming", "use-server-token-count", "use-legacy-max-tokens", "no-gpu-telemetry", "no-server-metrics")
    command = [*(str(word) for option in options.items() for word in option), *(f"--{name}" for name in switches)]
    environment = os.environ | {"AIPERF_RECORD_EXPORT_BATCH_SIZE": "1"}
    with subprocess.Popen([arguments.aiperf, "profile", *command], stdout=sys.stderr, env=environment) as process:

        def wait_for_a_request_after(t_ns: int) -> None:
            while not any(record["request_start_ns"] > t_ns for record in aiperf_records(folder)):
                if process.poll() is not None:
                    sys.exit(f"aiperf ended with status {process.returncode}")
                time.sleep(1)

        try:
            wait_for_a_request_after(0)
            yield
            wait_for_a_request_after(time.time_ns())
        finally:
            process.send_signal(signal.SIGINT)


def aiperf_records(folder: Path) -> list[dict[str, Any]]:
    """Return the times and the metrics of each request that aiperf has finished so far."""
    file = folder / "profile_export.jsonl"
    records = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else ())
    return [
        record["metadata"] | {name: metric["value"] for name, metric in record["metrics"].items()} for record in records
    ]


def by_aiperf(records: list[dict[str, Any]], spans: list[Span]) -> ClientFigures:
    """Summarize aiperf's requests that were sent in some spans of time, and its tokens that arrived in them."""
    sent = [record for record in records for span in spans if span.start_ns <= record["request_start_ns"] < span.end_ns]
    tokens = 0.0
    for record, span in product(records, spans):
        first_ns = record["request_start_ns"] + record["time_to_first_token"] * 1e6
        within_ns = min(record["request_end_ns"], span.end_ns) - max(first_ns, span.start_ns)
        tokens += record["output_sequence_length"] * max(within_ns, 0) / (record["request_end_ns"] - first_ns)
    return ClientFigures(
        ttft_p50_s=median(record["time_to_first_token"] for record in sent) / 1000,
        tpot_p50_s=median(record["inter_token_latency"] for record in sent) / 1000,
        output_tokens_per_s=tokens / sum(span.seconds for span in spans),
        mean_input_tokens=fmean(record["input_sequence_length"] for record in sent),
    )


def with_wire(figures: ClientFigures, answers: list[WireAnswer], spans: list[Span]) -> dict[str, float]:
    """Return a client's figures, and its latencies over the relay's."""
    sent = [answer for answer, span in product(answers, spans) if span.start_ns <= answer.connected_ns < span.end_ns]
    sent = [answer for answer in sent if answer.tokens]
    return figures._asdict() | {
        "ttft_p50 over the wire's": figures.ttft_p50_s / median(answer.ttft_s for answer in sent),
        "tpot_p50 over the wire's": figures.tpot_p50_s / median(answer.tpot_s for answer in sent),
    }


def rounds_of(arguments: argparse.Namespace, clients: int) -> list[tuple[dict[str, float], dict[str, float]]]:
    """Return each round's figures by `llm` and by aiperf. `llm` gets prompts as long as aiperf's turn out."""
    with (
        tempfile.TemporaryDirectory() as name,
        relay(arguments.url) as (our_url, our_wire),
        relay(arguments.url) as (their_url, their_wire),
    ):
        theirs = Path(name, "aiperf")
        runs = [Path(name, f"llm-{number}") for number in range(arguments.rounds)]
        ours = []
        with running_aiperf(arguments, their_url, clients, theirs):
            for run in runs:
                input_tokens = round(fmean(record["input_sequence_length"] for record in aiperf_records(theirs)))
                ours.append(by_powerbench(arguments, our_url, clients, input_tokens, run))
        records = aiperf_records(theirs)
        return [
            (
                with_wire(figures, our_wire, spans),
                with_wire(by_aiperf(records, spans), their_wire, spans),
            )
            for figures, spans in zip(ours, map(measured_spans, runs), strict=True)
        ]


def verdict(low: float, high: float) -> str:
    """Say whether an interval of a relative difference lies within the target, outside it, or across its edge."""
    if low >= -TARGET and high <= TARGET:
        return "met"
    return "MISSED" if low > TARGET or high < -TARGET else "unresolved"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's address, without /v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--tokenizer", required=True, help="with which aiperf makes its prompts")
    parser.add_argument("--aiperf", default="aiperf")
    parser.add_argument("--concurrency", type=concurrencies, default=[1, 4], help="the clients of each tool")
    parser.add_argument("--input-tokens", type=int, default=128)
    parser.add_argument("--output-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=6, choices=range(2, 101), metavar="N")
    parser.add_argument("--seconds", type=float, default=10.0, help="what llm measures in a round")
    arguments = parser.parse_args()
    verdicts = set()
    print("| clients | figure | llm | aiperf | difference | within 3% |\n|---|---|---|---|---|---|")
    for clients in arguments.concurrency:
        pairs = rounds_of(arguments, clients)
        for name in pairs[0][0]:
            ours, theirs = ([figures[name] for figures in side] for side in zip(*pairs, strict=True))
            log_ratios = [math.log(our / their) for our, their in zip(ours, theirs, strict=True)]
            low, high = map(math.expm1, mean_interval(log_ratios))
            verdicts.add(verdict(low, high))
            difference = f"{math.expm1(fmean(log_ratios)):+.1%} ({low:+.1%} to {high:+.1%})"
            cells = (clients, name, f"{fmean(ours):.4g}", f"{fmean(theirs):.4g}", difference, verdict(low, high))
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    sys.exit(1 if "MISSED" in verdicts else 3 if "unresolved" in verdicts else 0)


if __name__ == "__main__":
    main()
