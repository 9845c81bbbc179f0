"""`powerbench report`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from powerbench.cli.common import JsonOption, PerOption, rendered
from powerbench.core.errors import PowerbenchError

if TYPE_CHECKING:
    from powerbench.results.loading import LoadedRun

NAME = "report.html"


class Picture(StrEnum):
    PDF = "pdf"
    SVG = "svg"
    PNG = "png"


def report(
    runs: Annotated[list[Path], Argument(help="Run directories. Several are overlaid.")],
    out: Annotated[
        Path | None, Option(help=f"The page. Default: {NAME} in the run, or for several runs, here.")
    ] = None,
    figures: Annotated[Path | None, Option(help="Also write each figure into this folder.")] = None,
    formats: Annotated[
        list[Picture] | None, Option("--format", help="Of the figures. May be repeated. Default: pdf.")
    ] = None,
    as_json: JsonOption = False,
    per: PerOption = None,
) -> None:
    """Write an offline HTML page of runs, and figures for a paper."""
    from powerbench.results.loading import load_runs
    from powerbench.store.files import unused_name

    if formats and figures is None:
        raise PowerbenchError("--format is that of the figures. Give --figures DIR too.")
    loaded = load_runs(runs, per)
    if out is None:
        one = runs[0] if runs[0].is_dir() else runs[0].parent
        out = one / NAME if len(runs) == 1 else unused_name(Path(NAME))
    elif out.is_dir():
        out /= NAME
    written = write_report(loaded, out, figures, formats or [Picture.PDF], fork=True)
    document = {"report": str(out), "figures": list(map(str, written))}
    print(rendered(as_json, lambda: document, lambda: "\n".join(map(str, (out, *written)))))


def write_report(
    runs: "Sequence[LoadedRun]",
    out: Path,
    folder: Path | None = None,
    formats: Sequence[Picture] = (),
    fork: bool = False,
) -> list[Path]:
    """Writes the page, and with `folder` each figure too. Returns the figures' files."""
    from powerbench.report.figures.drawing import files
    from powerbench.report.figures.every import groups_of
    from powerbench.report.pages.runs import page
    from powerbench.store.files import write_output

    groups = groups_of(runs)
    write_output(out, page(runs, groups, fork=fork).encode())
    if folder is None:
        return []
    written = []
    for suffix in dict.fromkeys(formats):
        for name, content in (each for group in groups for each in files(group, suffix)):
            written.append(folder / name)
            write_output(written[-1], content)
    return written
