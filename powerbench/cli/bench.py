"""`powerbench bench` measures the user's kernels or shell commands, and compares their variants."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, PerOption, note
from powerbench.cli.run import run_prepared, shielded_from_user_code
from powerbench.core.errors import PowerbenchError
from powerbench.core.percentages import percentage

_PARAMETER_LIST = ("--parameter-list", "-L")
_JOINT = "\0"
"""No word of a command line can hold this."""


class BenchCommand(TyperCommand):
    """A command whose --parameter-list takes two words each time. Typer has no annotation for a list of pairs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Join the two words after each --parameter-list into one, and parse the rest as usual."""
        words = iter(args)
        joined = []
        for word in words:
            joined.append(word)
            if word in _PARAMETER_LIST:
                joined.append(_JOINT.join(islice(words, 2)))
        return super().parse_args(ctx, joined)


def bench(
    file: Annotated[Path | None, Argument(help="A Python file with functions under @powerbench.benchmark.")] = None,
    commands: Annotated[
        list[str] | None,
        Option("--command", metavar="COMMAND", help="A shell command to measure, in place of a file. May be repeated."),
    ] = None,
    command_names: Annotated[
        list[str] | None, Option("--command-name", "-n", metavar="NAME", help="A name for each command, in order.")
    ] = None,
    parameter_lists: Annotated[
        list[str] | None,
        Option(*_PARAMETER_LIST, metavar="NAME A,B", help="Run the commands with each value for {NAME}."),
    ] = None,
    warmup: Annotated[
        int | None, Option("--warmup", "-w", help="Runs of each command before it is measured. Default: 1.")
    ] = None,
    runs: Annotated[
        int | None, Option("--runs", "-r", help="Rounds of the commands. Default: by --precision and --max-s.")
    ] = None,
    window: Annotated[
        str | None, Option(metavar="NAME", help="Measure only this window, which each command marks once.")
    ] = None,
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
    """Measure your own kernels or commands, and compare them."""
    from powerbench.benchmarking.preparing import checked_options, prepare_file

    check_or_tolerance = check if tolerance is None else tolerance
    options = checked_options(
        percentage("--precision", precision), max_s, check_or_tolerance, baseline, graph, rotate, per, isolate
    )
    if commands and file is None:
        from powerbench.benchmarking.commands.preparing import checked_command_options, prepare

        for_files = {"-k": keywords, "--check": check, "--tolerance": tolerance}
        _refuse_any(for_files | {"--graph": graph, "--rotate": rotate, "--isolate": isolate}, "a file of benchmarks")
        command_options = checked_command_options(1 if warmup is None else warmup, runs, window)
        parameters = list(map(_name_and_values, parameter_lists or ()))
        prepared = prepare(commands, command_names or (), parameters, options, command_options, device, out)
    elif file is not None and not commands:
        for_commands = {"--command-name": command_names, "--parameter-list": parameter_lists}
        _refuse_any(for_commands | {"--warmup": warmup, "--runs": runs, "--window": window}, "--command")
        with shielded_from_user_code():
            prepared = prepare_file(file, keywords or (), options, device, out, lambda name: note(f"Setting up {name}"))
    else:
        raise BadParameter("give either a file of benchmarks, or each command in quotes after its own --command")
    run_prepared(prepared, dry_run=False, as_json=as_json, report=report)


def _name_and_values(words: str) -> tuple[str, str]:
    """Return the two words that one --parameter-list was given."""
    name, joint, values = words.partition(_JOINT)
    if not joint:
        raise PowerbenchError("--parameter-list takes a name and then its values, as in `--parameter-list n 1,2,4`")
    return name, values


def _refuse_any(options: Mapping[str, object], purpose: str) -> None:
    """Raise PowerbenchError if any of these options was given, since they are only for `purpose`."""
    for name, value in options.items():
        if value is not None and value is not False and value != []:
            raise PowerbenchError(f"{name} is only for {purpose}")
