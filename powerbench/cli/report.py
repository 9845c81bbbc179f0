"""`powerbench report` writes a page and figures from stored runs."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from powerbench.cli.common import CarbonOption, JsonOption, PerOption, PriceOption, PueOption, json_or_text
from powerbench.cli.show import rates_for
from powerbench.core.errors import PowerbenchError

if TYPE_CHECKING:
    from powerbench.report.cost import Rates
    from powerbench.results.records import LoadedRun

PAGE_NAME = "report.html"
"""The name of a run's page, in its folder."""


class FigureFormat(StrEnum):
    """The kinds of file that a figure can be written as."""

    PDF = "pdf"
    SVG = "svg"
    PNG = "png"


def report(
    runs: Annotated[list[Path], Argument(help="Run directories. Several are overlaid.")],
    out: Annotated[
        Path | None, Option(help=f"The page. Default: {PAGE_NAME} in the run, or for several runs, here.")
    ] = None,
    figures: Annotated[Path | None, Option(help="Also write each figure into this folder.")] = None,
    formats: Annotated[
        list[FigureFormat] | None, Option("--format", help="Of the figures. May be repeated. Default: pdf.")
    ] = None,
    as_json: JsonOption = False,
    per: PerOption = None,
    price: PriceOption = None,
    carbon_intensity: CarbonOption = None,
    pue: PueOption = None,
) -> None:
    """Write an offline HTML page of runs, and figures for a paper."""
    from powerbench.results.loading import load_runs
    from powerbench.store.files import unused_name

    if formats and figures is None:
        raise PowerbenchError("--format is that of the figures. Give --figures DIR too.")
    loaded = load_runs(runs, per)
    rates = rates_for([run.result for run in loaded], price, carbon_intensity, pue)
    if out is None:
        first_folder = runs[0] if runs[0].is_dir() else runs[0].parent
        out = first_folder / PAGE_NAME if len(runs) == 1 else unused_name(Path(PAGE_NAME))
    elif out.is_dir():
        out /= PAGE_NAME
    written = write_report(loaded, out, figures, formats or [FigureFormat.PDF], fork=True, rates=rates)
    document = {"report": str(out), "figures": list(map(str, written))}
    print(json_or_text(as_json, lambda: document, lambda: "\n".join(map(str, (out, *written)))))


def write_report(
    runs: "Sequence[LoadedRun]",
    out: Path,
    folder: Path | None = None,
    formats: Sequence[FigureFormat] = (),
    fork: bool = False,
    rates: "Rates | None" = None,
) -> list[Path]:
    """Write the HTML page of some runs to `out`, and return the files of any figures written beside it.

    With `folder`, each figure is also written there in each of `formats`. `fork` lets child processes draw the page.
    `rates` turn a recording's energy into money and carbon.
    """
    from powerbench.report.cost import NO_RATES
    from powerbench.report.figures.drawing import files
    from powerbench.report.figures.every import groups_of
    from powerbench.report.pages.runs import page
    from powerbench.store.files import write_output

    groups = groups_of(runs)
    write_output(out, page(runs, groups, fork=fork, rates=rates or NO_RATES).encode())
    if folder is None:
        return []
    written = []
    for suffix in dict.fromkeys(formats):
        for group in groups:
            for name, content in files(group, suffix):
                write_output(folder / name, content)
                written.append(folder / name)
    return written
