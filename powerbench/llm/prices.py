"""Fits a price list to a run's levels and mixes, and gives it only if it predicts mixes that it was not fitted to.

The model has four terms: a decoding step, which a batch shares; an input token; an output token; and each token of
context that an output token attends to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import numpy as np
from msgspec.structs import replace

from powerbench.core.flags import Flag
from powerbench.core.formats import listing
from powerbench.core.trace import Floats
from powerbench.llm.cell import LlmCell
from powerbench.llm.work import work_of
from powerbench.results.cells import by_cell
from powerbench.results.records import TrialResult
from powerbench.stats.intervals import Interval, mean_interval

_LENGTH_FACTORS = ((4, 0.5), (1, 2), (4, 2))
"""A mix has the curve's input and output lengths times one of these. They move prefill and context apart."""
_MOST_MEAN_ERROR, _MOST_WORST_ERROR = 0.05, 0.10
_LEAST_BATCH_RATIO = 2.0
"""The cost of a step cannot be told from that of a token unless batches differ by this factor."""
_UNFIT_FLAGS = frozenset(
    {Flag.REQUESTS_FAILED, Flag.SERVER_WANDERS, Flag.OTHER_TRAFFIC, Flag.CLIENT_LAGS, Flag.DAMAGED}
)


@dataclass(frozen=True)
class Price:
    """The energy of one token. The field names of these records are keys of --json."""

    energy_j: float
    energy_ci_j: Interval | None
    batch: int | None = None
    context_tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class PriceList:
    """What input and output tokens cost, or the reason why that cannot be said."""

    withheld: str | None = None
    mean_error: float | None = None
    """The mean size of the relative error on a mix, when that mix is left out of the fit."""
    worst_error: float | None = None
    input_token: Price | None = None
    output_tokens: tuple[Price, ...] = ()
    terms_j: dict[str, float] | None = None
    """The model's four terms, from which other mixes can be priced."""


def mixes(level: LlmCell) -> list[LlmCell]:
    """Return the mixes to measure beside a curve: other lengths, at a level's concurrency and at a quarter of that."""
    assert level.concurrency
    return [
        replace(
            level,
            role="mix",
            concurrency=concurrency,
            input_tokens=(level.input_tokens or 0) * input_factor,
            output_tokens=max(round((level.output_tokens or 0) * output_factor), 2),
        )
        for concurrency in sorted({max(level.concurrency // 4, 1), level.concurrency})
        for input_factor, output_factor in _LENGTH_FACTORS
    ]


def price_list(trials: Sequence[TrialResult]) -> PriceList:
    """Return the price list of a run. Each round is fitted alone, and the rounds' scatter gives the intervals."""
    cells = {cast(LlmCell, results[0].cell): results for results in by_cell(trials).values()}
    # A rate's energy includes the waits between requests, which no token causes.
    cells = {
        cell: results
        for cell, results in cells.items()
        if cell.role == "mix" or (cell.concurrency and Flag.REQUESTS_FAILED not in results[0].energy.flags)
    }
    if objection := _objection(cells):
        return PriceList(withheld=objection)
    rounds = sorted(set.intersection(*({result.trial.round for result in results} for results in cells.values())))
    if len(rounds) < 2:
        return PriceList(withheld="fewer than two rounds are complete")
    table = [[result for number in rounds for result in row if result.trial.round == number] for row in cells.values()]
    # These have a row for each cell, and a column for each round.
    amounts = np.array([[_amounts_per_joule(result) for result in row] for row in table])
    mean_amounts = amounts.mean(axis=1)
    errors = [
        abs(float(mean_amounts[index] @ _fit(np.delete(mean_amounts, index, axis=0))) - 1)
        for index, cell in enumerate(cells)
        if cell.role == "mix"
    ]
    mean_error, worst_error = fmean(errors), max(errors)
    fits = [_fit(amounts[:, column]) for column in range(len(rounds))]

    def price(weights: Sequence[float], batch: int | None = None, context: int | None = None) -> Price:
        values_j = [float(fit @ weights) for fit in fits]
        return Price(fmean(values_j), mean_interval(values_j), batch, context)

    works = [work_of(row[0].trial) for row in table]
    batches = _spread([work.batch or 1.0 for work in works])
    contexts = _spread([work.context_tokens / work.output_tokens for work in works])
    input_token = price((0, 1, 0, 0))
    output_tokens = [price((1 / batch, 0, 1, context), batch, context) for batch in batches for context in contexts]
    if mean_error > _MOST_MEAN_ERROR or worst_error > _MOST_WORST_ERROR:
        objection = f"it errs by {mean_error:.1%} in the mean, and by up to {worst_error:.1%}, on mixes left out of it"
    elif any(entry.energy_ci_j is None or entry.energy_ci_j[0] <= 0 for entry in (input_token, *output_tokens)):
        objection = "the rounds disagree so much that a price cannot be told from zero"
    if objection:
        return PriceList(withheld=objection, mean_error=mean_error, worst_error=worst_error)
    terms = ("step", "input_token", "output_token", "context_token")
    return PriceList(
        mean_error=mean_error,
        worst_error=worst_error,
        input_token=input_token,
        output_tokens=tuple(output_tokens),
        terms_j=dict(zip(terms, np.mean(fits, axis=0).tolist(), strict=True)),
    )


def _objection(cells: Mapping[LlmCell, Sequence[TrialResult]]) -> str | None:
    """Say why no list can be fitted to these cells' trials, or return None if one can."""
    results = [result for of_cell in cells.values() for result in of_cell]
    if unfit := _UNFIT_FLAGS.intersection(flag for result in results for flag in result.energy.flags):
        return f"its trials are flagged {listing(sorted(unfit))}"
    if not all(result.energy.energy_j for result in results):
        return "energy was not measured in every trial"
    batches = [work_of(result.trial).batch or 1.0 for result in results]
    if not batches or max(batches) < _LEAST_BATCH_RATIO * min(batches):
        return "the server's batch never doubled, so a step cannot be told from a token"
    if sum(cell.role == "mix" for cell in cells) < 2 * len(_LENGTH_FACTORS):
        return "its mixes were not measured at two concurrencies"
    return None


def _amounts_per_joule(result: TrialResult) -> Floats:
    """Return a trial's steps, input, output and context tokens, over its energy. That makes a fit's errors relative."""
    work = work_of(result.trial)
    steps = work.output_tokens / (work.batch or 1.0)
    amounts = [steps, work.input_tokens, work.output_tokens, work.context_tokens]
    assert result.energy.energy_j
    return np.array([amount / result.energy.energy_j for amount in amounts])


def _fit(amounts_per_joule: Floats) -> Floats:
    """Return the four terms that best explain the energy of each row, by least squares."""
    scale = amounts_per_joule.mean(axis=0)
    terms, *_ = np.linalg.lstsq(amounts_per_joule / scale, np.ones(len(amounts_per_joule)))
    return np.asarray(terms / scale)


def _spread(values: Sequence[float]) -> list[int]:
    """Return the least, the geometric middle and the greatest of what was measured, so that no price lies outside."""
    return sorted({round(value) for value in np.geomspace(min(values), max(values), 3)})
