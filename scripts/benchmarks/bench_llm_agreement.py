"""Compares the latencies and token rates of `powerbench llm` with those of NVIDIA's aiperf, on one running server.

Usage: python scripts/benchmarks/bench_llm_agreement.py URL --model NAME --tokenizer FOLDER [--aiperf PROGRAM]

aiperf is on PyPI, and is best kept in an environment of its own. The two clients take turns, and swap their order in
each round, so that a host whose speed drifts favours neither. A figure is the mean of the rounds' ratios, with its 95%
interval. It exits with 1 if a target is surely missed, and with 3 if the scatter leaves one unresolved.
"""

import argparse
import json
import math
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from powerbench.llm.options import concurrencies
from powerbench.stats.intervals import mean_interval

TARGET = 0.03


class ClientFigures(NamedTuple):
    """What one client measured in one round. The names are those of `llm`'s columns."""

    ttft_p50_s: float
    tpot_p50_s: float
    output_tokens_per_s: float
    mean_input_tokens: float


def by_powerbench(arguments: argparse.Namespace, clients: int, input_tokens: int, folder: Path) -> ClientFigures:
    """Measure one level with `llm`, in two trials. The simulated GPU stands in, since no energy is compared."""
    load = ("--concurrency", clients, "--input-tokens", input_tokens, "--output-tokens", arguments.output_tokens)
    trials = ("--rounds", 2, "--duration", arguments.seconds / 2, "--device", "sim", "--out", folder, "--no-report")
    command = ("-m", "powerbench", "llm", arguments.url, "--model", arguments.model, *load, *trials, "--json")
    done = subprocess.run([sys.executable, *map(str, command)], stdout=subprocess.PIPE, check=True)
    level = json.loads(done.stdout)["cells"][1]
    return ClientFigures(*(level[name] for name in ClientFigures._fields))


def by_aiperf(arguments: argparse.Namespace, clients: int, folder: Path) -> ClientFigures:
    """Measure one level with aiperf, under the load that `llm` makes: clients out of step, and no prompt twice."""
    options = {
        "--url": arguments.url,
        "--model": arguments.model,
        "--tokenizer": arguments.tokenizer,
        "--endpoint-type": "chat",
        "--concurrency": clients,
        "--concurrency-ramp-duration": arguments.ramp_s,
        "--benchmark-duration": arguments.seconds + 3 * arguments.ramp_s,
        "--isl": arguments.input_tokens,
        "--osl": arguments.output_tokens,
        "--extra-inputs": "ignore_eos:true",
        "--num-dataset-entries": 1000,
        "--random-seed": secrets.randbits(30),
        "--connection-reuse-strategy": "never",
        "--workers-max": 1,
        "--record-processors": 1,
        "--ui-type": "none",
        "--artifact-dir": folder,
    }
    switches = ("streaming", "use-server-token-count", "use-legacy-max-tokens", "no-gpu-telemetry", "no-server-metrics")
    command = [*(str(word) for option in options.items() for word in option), *(f"--{name}" for name in switches)]
    subprocess.run([arguments.aiperf, "profile", *command], stdout=sys.stderr, check=True)
    return steady_figures(list(map(json.loads, (folder / "profile_export.jsonl").read_text().splitlines())), clients)


def steady_figures(records: list[dict], clients: int) -> ClientFigures:
    """Summarize aiperf's records of requests without its ramps, which its own totals include and `llm`'s do not."""
    records = sorted(records, key=lambda record: record["metadata"]["request_end_ns"])[2 * clients : -clients]
    whole_turns = (len(records) - 1) // clients
    if whole_turns < 1:
        sys.exit("aiperf finished too few requests. Raise --seconds.")
    before, *steady = records[: whole_turns * clients + 1]
    seconds = (steady[-1]["metadata"]["request_end_ns"] - before["metadata"]["request_end_ns"]) / 1e9

    def values(name: str) -> list[float]:
        return [record["metrics"][name]["value"] for record in steady]

    return ClientFigures(
        ttft_p50_s=median(values("time_to_first_token")) / 1000,
        tpot_p50_s=median(values("inter_token_latency")) / 1000,
        output_tokens_per_s=sum(values("output_sequence_length")) / seconds,
        mean_input_tokens=fmean(values("input_sequence_length")),
    )


def rounds_of(arguments: argparse.Namespace, clients: int) -> Iterator[tuple[ClientFigures, ClientFigures]]:
    """Yield each round's figures by `llm` and by aiperf. `llm` gets prompts as long as aiperf's first turned out."""
    input_tokens = 0
    for number in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if number % 2:
                ours = by_powerbench(arguments, clients, input_tokens, folder / "llm")
                theirs = by_aiperf(arguments, clients, folder / "aiperf")
            else:
                theirs = by_aiperf(arguments, clients, folder / "aiperf")
                input_tokens = input_tokens or round(theirs.mean_input_tokens)
                ours = by_powerbench(arguments, clients, input_tokens, folder / "llm")
        print(f"{clients} clients, round {number + 1}: llm {ours}, aiperf {theirs}", file=sys.stderr, flush=True)
        yield ours, theirs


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
    parser.add_argument("--concurrency", type=concurrencies, default=[1, 4])
    parser.add_argument("--input-tokens", type=int, default=128)
    parser.add_argument("--output-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=6, choices=range(2, 101), metavar="N")
    parser.add_argument("--seconds", type=float, default=10.0, help="what each client measures in a round")
    parser.add_argument("--ramp-s", type=float, default=2.0, help="about as long as a request")
    arguments = parser.parse_args()
    verdicts = set()
    print("| clients | figure | llm | aiperf | difference | within 3% |\n|---|---|---|---|---|---|")
    for clients in arguments.concurrency:
        pairs = list(rounds_of(arguments, clients))
        for name in ClientFigures._fields:
            ours, theirs = ([getattr(figures, name) for figures in side] for side in zip(*pairs, strict=True))
            log_ratios = [math.log(our / their) for our, their in zip(ours, theirs, strict=True)]
            low, high = map(math.expm1, mean_interval(log_ratios))
            verdicts.add(verdict(low, high))
            difference = f"{math.expm1(fmean(log_ratios)):+.1%} ({low:+.1%} to {high:+.1%})"
            cells = (clients, name, f"{fmean(ours):.4g}", f"{fmean(theirs):.4g}", difference, verdict(low, high))
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    sys.exit(1 if "MISSED" in verdicts else 3 if "unresolved" in verdicts else 0)


if __name__ == "__main__":
    main()
