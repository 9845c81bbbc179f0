"""`powerbench show` prints a stored run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from powerbench.cli.common import CarbonOption, JsonOption, PerOption, PriceOption, PueOption, json_or_text
from powerbench.cli.timezones import parse_timezone
from powerbench.core.errors import PowerbenchError

if TYPE_CHECKING:
    from powerbench.report.cost import Rates
    from powerbench.results.records import RunResult


def show(
    run: Annotated[Path, typer.Argument(help="A run directory.")],
    as_json: JsonOption = False,
    price: PriceOption = None,
    carbon_intensity: CarbonOption = None,
    pue: PueOption = None,
    per: PerOption = None,
    marks: Annotated[
        Path | None, typer.Option(help="Lay marks on a recording: a CSV file of name, start and end, or timed lines.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="The zone of marks whose times have none: UTC, +01:00 or Europe/Paris.")
    ] = None,
) -> None:
    """Print a stored run, with no GPU."""
    from powerbench.core.counts import require_counted
    from powerbench.crossover import text as crossover_text
    from powerbench.results.derive import derive
    from powerbench.store.reader import open_run
    from powerbench.store.run_sets import is_crossover, open_crossover

    has_several_runs = is_crossover(run)
    stored_runs = open_crossover(run) if has_several_runs else [open_run(run)]
    if marks is not None:
        from powerbench.importers import with_marks

        for stored in stored_runs:
            if stored.manifest.plan is not None:
                raise PowerbenchError(f"--marks is for a recording, and {stored.path} is the run of a plan")
            if stored.manifest.imported is not None:
                raise PowerbenchError(
                    f"{stored.path} does not keep its log's clock. Give --marks to `powerbench import`."
                )
        zone = None if timezone is None else parse_timezone(timezone)
        stored_runs = [with_marks(stored, marks, zone) for stored in stored_runs]
    elif timezone is not None:
        raise PowerbenchError("--timezone is the zone of the times in --marks, which was not given")
    runs = [derive(stored, per) for stored in stored_runs]
    require_counted(per, runs[0].units)
    rates = rates_for(runs, price, carbon_intensity, pue)
    if has_several_runs:
        print(json_or_text(as_json, lambda: crossover_text.document(run, runs), lambda: crossover_text.render(runs)))
    else:
        print_result(runs[0], as_json, rates)


def rates_for(
    results: "Sequence[RunResult]", price: float | None, carbon_intensity: float | None, pue: float | None
) -> "Rates":
    """Return the rates from the options or the environment if any run is a recording. Refuse the options if none is."""
    from powerbench.report.cost import NO_RATES, rates

    if any(result.manifest.plan is None for result in results):
        return rates(price, carbon_intensity, pue)
    if (price, carbon_intensity, pue) != (None, None, None):
        raise PowerbenchError("--price, --carbon-intensity and --pue are for a recording's total, and a plan has none")
    return NO_RATES


def print_result(result: "RunResult", as_json: bool, rates: "Rates | None" = None) -> None:
    """Print a run's results to stdout, as text or JSON. `rates` turn a recording's energy into money and carbon."""
    from powerbench.report import documents
    from powerbench.report.cost import NO_RATES
    from powerbench.report.run_text import render_result

    rates = rates or NO_RATES
    print(
        json_or_text(as_json, partial(documents.run, result, rates), partial(render_result, result, rates)), flush=True
    )
