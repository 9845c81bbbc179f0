"""Takes the figures that say how far `powerbench llm` can be trusted, on a real server and GPU.

Usage: python scripts/benchmarks/bench_llm.py URL FOLDER [--device 0] [-- COMMAND THAT STARTS THE SERVER]

It times a curve of seven levels, repeats it, holds one level against the card's own energy counter, and prices four
mixes that the price list never saw. A command starts the server anew for each of these. The server must hold 64
requests of 1,300 tokens, on one NVIDIA GPU. The runs are stored in FOLDER. It exits with 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from urllib.request import ProxyHandler, Request, build_opener

from counter_log import CounterLog

from powerbench.core.secret import API_KEY
from powerbench.llm.cell import LlmCell
from powerbench.llm.options import base_url
from powerbench.llm.prompts import made_prompts
from powerbench.llm.server import running_server
from powerbench.llm.work import work_of
from powerbench.results.loading import load_run
from powerbench.results.records import CellResult, RunResult

LEVELS = "1,2,4,8,16,32,64"
HELD_CLIENTS = 16
OTHER_MIXES = ((3, 600, 96), (12, 128, 200), (24, 400, 64), (32, 800, 160))
"""Each has a concurrency, input tokens and output tokens."""


def measure(arguments: argparse.Namespace, name: str, *options: object) -> tuple[RunResult, float]:
    """Run the real command, and return its result and its seconds, without those of starting the server."""
    out = arguments.folder / name
    command = ["llm", arguments.url, "--device", arguments.device, "--out", out, *options, *arguments.add.split()]
    with running_server(arguments.command, arguments.url):
        start_s = time.perf_counter()
        subprocess.run([sys.executable, "-m", "powerbench", *map(str, command)], stdout=sys.stderr, check=True)
        seconds = time.perf_counter() - start_s
    return load_run(out).result, seconds


def levels_of(result: RunResult) -> dict[int, CellResult]:
    return {cell.op["concurrency"]: cell for cell in result.cells.values() if cell.experiment == "level"}


def held_j_per_token(cell: LlmCell, uuid: str, hold_s: float) -> float:
    """Hold a level with plain threads, and divide the counter's joules by the tokens. It shares only llm's prompts."""
    start_s = time.perf_counter() + hold_s / 8 + 2
    end_s = start_s + hold_s

    def tokens_of_one_client(number: int) -> float:
        tokens = 0.0
        prompts = made_prompts(cell.input_tokens, cell.output_tokens, cell.server)
        length = max(cell.output_tokens * (number + 1) // cell.concurrency, 2)
        headers = {"Content-Type": "application/json", **API_KEY.headers()}
        while (sent_s := time.perf_counter()) < end_s:
            body = {
                "model": cell.server.model,
                "messages": [{"role": "user", "content": next(prompts).messages[0].content}],
                "max_tokens": length,
                "ignore_eos": True,
                "stream": True,
                "stream_options": {"include_usage": True},
            }
            request = Request(f"{cell.options.url}/chat/completions", json.dumps(body).encode(), headers)
            with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
                text = response.read().decode()
            ended_s = time.perf_counter()
            last_event = [line for line in text.splitlines() if line.startswith("data: {")][-1]
            share = max(min(ended_s, end_s) - max(sent_s, start_s), 0) / (ended_s - sent_s)
            tokens += share * json.loads(last_event.removeprefix("data: "))["usage"]["completion_tokens"]
            length = cell.output_tokens
        return tokens

    with CounterLog(uuid) as counter, ThreadPoolExecutor(cell.concurrency) as threads:
        tokens = sum(threads.map(tokens_of_one_client, range(cell.concurrency)))
    return counter.power_w(start_s, end_s) * hold_s / tokens


def price_error(terms_j: dict[str, float], result: RunResult) -> float:
    """Return the share by which a price list misses the energy of a run's loaded trials."""
    predicted_j = measured_j = 0.0
    for trial in result.trials:
        if trial.trial.ops:
            work = work_of(trial.trial)
            predicted_j += work.output_tokens * (terms_j["step"] / work.batch + terms_j["output_token"])
            predicted_j += work.input_tokens * terms_j["input_token"] + work.context_tokens * terms_j["context_token"]
            measured_j += trial.energy.energy_j
    return predicted_j / measured_j - 1


def curve_rows(arguments: argparse.Namespace) -> list[tuple[str, str, str, bool]]:
    first, seconds = measure(arguments, "curve", "--concurrency", LEVELS)
    second, _ = measure(arguments, "again", "--concurrency", LEVELS)
    levels, again = levels_of(first), levels_of(second)
    width = median(cell.energy_per_op_ci_j[1] / cell.energy_per_op_j - 1 for cell in levels.values())
    inside = sum(
        cell.energy_per_op_ci_j[0] <= again[clients].energy_per_op_j <= cell.energy_per_op_ci_j[1]
        for clients, cell in levels.items()
    )
    moved = median(again[clients].energy_per_op_j / cell.energy_per_op_j - 1 for clients, cell in levels.items())
    held = levels[HELD_CLIENTS]
    with running_server(arguments.command, arguments.url):
        held_j = held_j_per_token(held.cell, first.manifest.devices[0].uuid, arguments.hold_s)
    error = held.energy_per_op_j / held_j - 1
    return [
        ("time of a curve of seven levels", f"{seconds:.0f} s", "180 s", seconds <= 180),
        ("median interval", f"±{width:.1%}", "±2%", width <= 0.02),
        ("levels of a second run inside the intervals", f"{inside}, moved {moved:+.1%}", "7", inside == len(levels)),
        (f"against a hold of {arguments.hold_s:g} s, by the counter", f"{error:+.1%}", "±2%", abs(error) <= 0.02),
    ]


def price_row(arguments: argparse.Namespace) -> tuple[str, str, str, bool]:
    what = "price list's mean error on four other mixes"
    prices = measure(arguments, "prices", "--concurrency", LEVELS, "--prices")[0].details["prices"]
    if prices.withheld:
        return what, f"no list, since {prices.withheld}", "5%", False
    errors = []
    for number, (clients, inputs, outputs) in enumerate(OTHER_MIXES, start=1):
        load = ("--concurrency", clients, "--input-tokens", inputs, "--output-tokens", outputs, "--rounds", 3)
        errors.append(price_error(prices.terms_j, measure(arguments, f"mix-{number}", *load)[0]))
    mean = fmean(map(abs, errors))
    return what, f"{mean:.1%} ({', '.join(f'{error:+.1%}' for error in errors)})", "5%", mean <= 0.05


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", type=base_url)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="0", help="the server's GPU")
    parser.add_argument("--hold-s", type=float, default=120.0)
    parser.add_argument("--add", default="", help="more options for every run, as in --add='--duration 4'")
    parser.add_argument("--only", choices=["curve", "prices"], help="take one half of the figures")
    arguments = parser.parse_args(sys.argv[1:split], argparse.Namespace(command=sys.argv[split + 1 :]))
    rows = [] if arguments.only == "prices" else curve_rows(arguments)
    if arguments.only != "curve":
        rows.append(price_row(arguments))
    print("| figure | measured | target | |\n|---|---|---|---|")
    for what, measured, target, is_met in rows:
        print(f"| {what} | {measured} | {target} | {'met' if is_met else 'MISSED'} |")
    sys.exit(0 if all(is_met for *_, is_met in rows) else 1)


if __name__ == "__main__":
    main()
