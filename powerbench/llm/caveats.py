"""Flags the trials of `llm` whose figures would mislead."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import cast

from powerbench.core.flags import Flag
from powerbench.core.run import Manifest, Trial
from powerbench.llm.cell import LlmCell
from powerbench.llm.work import has_failed, requests_of
from powerbench.results.cells import by_cell
from powerbench.results.records import TrialResult
from powerbench.stats.stopping import falls_short

_MOST_THROUGHPUT_SD = 0.1
_MOST_LAG_S = 0.01
"""A mean lag above this is of the order of the time between two tokens."""
_MOST_OTHER_TOKENS = 0.02
"""The server may count this share more tokens than ours, for those that were on their way when it was asked."""
_BACKLOG_SIGMAS = 3.0
_LEAST_RISE_SHARE, _LEAST_RISE_W = 0.05, 10.0
"""A load shows as a rise above idle of both this share and these watts. Idle power moves by about 2%."""


def flags_of(trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
    """Yield each flag with a trial that has it. A flag of a level is on all its trials."""
    is_unused = manifest.device_was_default and _power_never_rose(trials)
    for results in by_cell(trials).values():
        flags = list(_level_flags(results))
        if is_unused:
            flags.append(Flag.GPU_UNUSED)
        for result in results:
            yield from ((result, flag) for flag in (*flags, *_trial_flags(result.trial)))


def log_costs(results: Sequence[TrialResult]) -> list[float]:
    """Return the logarithm of an output token's energy in each trial, or of its time where energy is unknown."""
    costs = [result.energy_per_op_j for result in results]
    if not any(costs):
        costs = [result.time_per_op_s for result in results]
    return [math.log(cost) for cost in costs if cost]


def could_hide_other_traffic(trial: Trial) -> bool:
    """Whether the server gave no count of its tokens in a trial, or one too coarse to show other traffic."""
    tokens = trial.own.get("server_tokens")
    return tokens is None or (trial.own.get("server_tokens_error") or 0) > _MOST_OTHER_TOKENS * tokens


def _level_flags(results: Sequence[TrialResult]) -> Iterator[Flag]:
    """Yield the flags that only all trials of one cell together can show."""
    cell = cast(LlmCell, results[0].cell)
    trials = [result.trial for result in results]
    if cell.role == "idle":
        return
    if has_failed(trials):
        yield Flag.REQUESTS_FAILED
        return
    if any(request.failure for request in requests_of(trials)):
        yield Flag.FEW_REQUESTS_FAILED
    if cell.concurrency and len(trials) > 1:
        throughputs = [trial.ops / trial.busy_ns for trial in trials]
        if stdev(throughputs) > _MOST_THROUGHPUT_SD * fmean(throughputs):
            yield Flag.SERVER_WANDERS
    if cell.request_rate and _backlog_grows(trials):
        yield Flag.OVERLOADED
    if cell.options.rounds is None and falls_short(log_costs(results), cell.options.precision):
        yield Flag.PRECISION_NOT_REACHED


def _trial_flags(trial: Trial) -> Iterator[Flag]:
    """Yield the flags of one trial."""
    requests = requests_of([trial])
    if requests and (trial.own.get("client_lag_s") or 0.0) > _MOST_LAG_S:
        yield Flag.CLIENT_LAGS
    # Of a request that was cancelled or cut off, only the chunks are known, and one more may have been under way.
    counted = [request for request in requests if request.output_tokens]
    tokens = sum(request.output_tokens for request in counted)
    tokens_per_chunk = tokens / max(sum(request.chunks for request in counted), 1) or 1.0
    uncounted_chunks = sum(request.chunks for request in requests if not request.output_tokens)
    cancelled_chunks = (trial.own.get("cancelled_chunks") or 0) + (trial.own.get("cancelled_requests") or 0)
    our_tokens = tokens + tokens_per_chunk * (uncounted_chunks + cancelled_chunks)
    least_server_tokens = (trial.own.get("server_tokens") or 0) - (trial.own.get("server_tokens_error") or 0)
    if least_server_tokens > (1 + _MOST_OTHER_TOKENS) * our_tokens:
        yield Flag.OTHER_TRAFFIC


def _backlog_grows(trials: Sequence[Trial]) -> bool:
    """Whether clearly more requests were open at the ends of the measurements than at their starts.

    In a steady state both numbers are about Poisson with one mean, so their difference has their sum as its variance.
    """
    at_start = at_end = 0
    for trial in trials:
        for request in requests_of([trial]):
            at_start += request.sent_ns < 0 < request.ended_ns
            at_end += request.sent_ns < trial.end_ns - trial.start_ns < request.ended_ns
    return at_end - at_start > _BACKLOG_SIGMAS * math.sqrt(at_start + at_end)


def _power_never_rose(results: Sequence[TrialResult]) -> bool:
    """Whether power was measured under load, and no level is known to have drawn clearly more than the idle server."""
    idle_w, loads_w = math.inf, []
    for of_cell in by_cell(results).values():
        powers_w = [result.energy.power_w for result in of_cell if result.energy.power_w is not None]
        if powers_w and cast(LlmCell, of_cell[0].cell).role == "idle":
            idle_w = fmean(powers_w)
        elif powers_w:
            loads_w.append(fmean(powers_w))
    return bool(loads_w) and max(loads_w) < idle_w + max(_LEAST_RISE_SHARE * idle_w, _LEAST_RISE_W)
