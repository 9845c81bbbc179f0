"""The `powerbench` command gathers the others, and turns their failures into messages and exit statuses."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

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
    llm,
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
from powerbench.cli.stopping import resend_discarded_interrupts
from powerbench.cli.streams import flush_and_get_failure, guard_streams
from powerbench.cli.verdicts import INCONCLUSIVE, VerdictCommand
from powerbench.core.errors import PowerbenchError

COMMANDS_BY_JOB = {
    "Measure what a GPU's work costs": ("run", "pi", "crossover", "bench4gpu"),
    "Study how energy follows a GEMM's inputs": ("gemm", "predict", "model"),
    "Measure your own kernels and programs": ("bench", "profile", "llm", "exec", "record"),
    "Read and compare runs": ("show", "report", "compare", "export", "import"),
    "Find GPUs that are unwell": ("check", "fleet", "history"),
    "Set up": ("devices", "doctor", "calibrate"),
}
"""The headings of `powerbench --help`, and their commands. A command's summary is its docstring's first line."""


class CommandsByJob(TyperGroup):
    """The top command, whose help lists the others under the job that they do."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write a section of the help for each job, with every command's summary whole."""
        # Typer's own panels need its Rich output, which draws boxes and is slower to load.
        name_width = max(map(len, self.commands))
        for job, names in COMMANDS_BY_JOB.items():
            rows = [(name.ljust(name_width), _first_line(self.commands[name].help)) for name in names]
            with formatter.section(job):
                formatter.write_dl(rows)


def _first_line(text: str | None) -> str:
    return (text or "").partition("\n")[0]


app = typer.Typer(
    cls=CommandsByJob,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(pi.pi)
app.command()(crossover.crossover)
# Bench4GPU's own -h lists the devices too.
app.command(context_settings={"help_option_names": ["--help"]})(bench4gpu.bench4gpu)
app.command()(gemm.gemm)
app.command()(predict.predict)
app.add_typer(model.app, name="model")
app.command(cls=bench.BenchCommand)(bench.bench)
app.command()(profile.profile)
app.command()(llm.llm)
# Options that follow the measured command's name are that command's.
app.command("exec", context_settings={"allow_interspersed_args": False})(execute.execute)
app.command()(record.record)
app.command()(show.show)
app.command()(report.report)
app.command()(compare.compare)
app.command()(export.export)
app.command("import", cls=importing.ImportCommand)(importing.import_)
app.command(cls=VerdictCommand)(check.check)
app.command(cls=VerdictCommand)(fleet.fleet)
app.add_typer(history.app, name="history")
app.command()(devices.devices)
app.command()(doctor.doctor)
app.command()(calibrate.calibrate)

_FAILURE_STATUS = {
    "check": INCONCLUSIVE,
    "fleet": INCONCLUSIVE,
    "history": INCONCLUSIVE,
    "exec": execute.HARNESS_FAILURE,
}
"""The exit status for a failure of powerbench itself, in the commands where 1 means something else."""


def _print_version(asked: bool) -> None:
    """Print the version and exit, if --version was given."""
    if asked:
        print(f"powerbench {__version__}")
        raise typer.Exit


@app.callback()
def _top_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Measure the power and energy of GPU work. Start with `powerbench run`."""


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status. Results that cannot be printed are a failure."""
    guard_streams()
    resend_discarded_interrupts()
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    status = _run_command()
    # `exec` leaves stdout to its command, and reports on stderr.
    failure = flush_and_get_failure(sys.stderr if command == "exec" else sys.stdout)
    if failure is not None:
        # A reader such as `head` closes the pipe when it has had enough. Only a verdict that is lost needs a word.
        if not isinstance(failure, BrokenPipeError) or command in _FAILURE_STATUS:
            note(f"powerbench: cannot write to stdout: {failure.strerror}")
        status = status or _FAILURE_STATUS.get(command, 1)
    sys.exit(status)


def _run_command() -> int | str | None:
    """Run the command that `sys.argv` names, and return its exit status. An expected failure prints one message."""
    try:
        app(prog_name="powerbench")
    except SystemExit as end:
        return end.code
    except PowerbenchError as error:
        note(f"powerbench: {error}")
    except MemoryError:
        note("powerbench: out of memory on the host. Use a smaller size in the plan.")
    return 1
