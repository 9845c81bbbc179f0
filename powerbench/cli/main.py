"""The `powerbench` command."""

import sys
from typing import Annotated

import typer

from powerbench import __version__
from powerbench.cli import (
    bench,
    bench4gpu,
    calibrate,
    check,
    compare,
    crossover,
    devices,
    doctor,
    execute,
    export,
    fleet,
    gemm,
    history,
    importing,
    model,
    pi,
    predict,
    profile,
    record,
    report,
    run,
    show,
)
from powerbench.cli.common import note
from powerbench.cli.streams import guard_streams, write_failure
from powerbench.cli.verdicts import UNKNOWN, PluginCommand
from powerbench.core.errors import PowerbenchError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for runner in (run.run, bench.bench, profile.profile, gemm.gemm, pi.pi, crossover.crossover):
    app.command()(runner)
app.command(context_settings={"help_option_names": ["--help"]})(bench4gpu.bench4gpu)
app.command("exec", context_settings={"allow_interspersed_args": False})(execute.execute)
app.command()(record.record)
app.command("import", cls=importing.ImportCommand)(importing.import_)
for command in (
    show.show,
    report.report,
    compare.compare,
    export.export,
    predict.predict,
    calibrate.calibrate,
    devices.devices,
    doctor.doctor,
):
    app.command()(command)
for plugin in (check.check, fleet.fleet):
    app.command(cls=PluginCommand)(plugin)
app.add_typer(history.app, name="history")
app.add_typer(model.app, name="model")
_OWN_FAILURES = {"check": UNKNOWN, "fleet": UNKNOWN, "history": UNKNOWN, "exec": execute.OWN_FAILURE}
"""The exit status of a command's own failure, where 1 means something else."""


def _print_version(asked: bool) -> None:
    if asked:
        print(f"powerbench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Measure the power and energy of GPU work. Start with `powerbench run`."""


def main() -> None:
    guard_streams()
    command, status = "".join(sys.argv[1:2]), _status_of_command()
    # `exec` leaves stdout to its command, and reports on stderr.
    if (failure := write_failure(sys.stderr if command == "exec" else sys.stdout)) is not None:
        # A reader such as `head` closes the pipe when it has had enough. Only a verdict that is lost needs a word.
        if not isinstance(failure, BrokenPipeError) or command in _OWN_FAILURES:
            note(f"powerbench: cannot write to stdout: {failure.strerror}")
        status = status or _OWN_FAILURES.get(command, 1)
    sys.exit(status)


def _status_of_command() -> int | str | None:
    try:
        app(prog_name="powerbench")
    except SystemExit as end:
        return end.code
    except PowerbenchError as error:
        note(f"powerbench: {error}")
    except MemoryError:
        note("powerbench: out of memory on the host. Use a smaller size in the plan.")
    return 1
