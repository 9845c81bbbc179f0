"""`powerbench bench` measures the user's kernels, and compares their variants."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, PerOption, note
from powerbench.cli.run import run_prepared, shielded_from_user_code
from powerbench.core.percentages import percentage


def bench(
    file: Annotated[Path, Argument(help="A Python file with functions under @powerbench.benchmark.")],
    keywords: Annotated[
        list[str] | None, Option("-k", metavar="WORD", help="Only benchmarks whose name has this. May be repeated.")
    ] = None,
    device: Annotated[
        str | None, Option(help="A GPU from `powerbench devices`, cpu or sim. Default: the one that the code uses.")
    ] = None,
    out: shared.Out = None,
    precision: Annotated[str, Option(help="The interval to aim for, on either side of each change.")] = "0.5%",
    max_s: Annotated[
        float | None, Option(help="The seconds to measure for, at most. Default: 10, and 2.5 for each cell.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(help="The variant or benchmark to set the others against. Default: each one's first variant."),
    ] = None,
    check: Annotated[bool, Option("--check", help="Compare each variant's output with its baseline's.")] = False,
    tolerance: Annotated[float | None, Option(help="For --check, such as 1e-3. Default: by the output's type.")] = None,
    graph: Annotated[
        bool, Option("--graph", help="Replay each op in a CUDA graph, so that it waits for no Python.")
    ] = False,
    rotate: Annotated[
        bool, Option("--rotate", help="Take turns through copies of the inputs, so none stay in L2.")
    ] = False,
    isolate: Annotated[
        bool, Option("--isolate", help="Set each cell up alone. Default: only if memory or torch.compile needs it.")
    ] = False,
    per: PerOption = None,
    report: shared.Report = True,
    as_json: JsonOption = False,
) -> None:
    """Measure your own kernels, and compare their variants."""
    from powerbench.benchmarking.preparing import checked_options, prepare_file

    check_or_tolerance = check if tolerance is None else tolerance
    options = checked_options(
        percentage("--precision", precision), max_s, check_or_tolerance, baseline, graph, rotate, per, isolate
    )
    with shielded_from_user_code():
        prepared = prepare_file(file, keywords or (), options, device, out, lambda label: note(f"Setting up {label}"))
    run_prepared(prepared, dry_run=False, as_json=as_json, report=report)
