"""`powerbench profile` splits the energy of a PyTorch step."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, PerOption, note
from powerbench.cli.run import shielded_from_user_code, show_new_run
from powerbench.cli.stopping import status_of, unwind_on_termination
from powerbench.core.errors import PowerbenchError


def profile(
    file: Annotated[Path, Argument(help="A Python file with a function under @powerbench.benchmark.")],
    keywords: Annotated[
        list[str] | None,
        Option("-k", metavar="WORD", help="The benchmark. Repeat it for an axis, as batch=8, or for a variant."),
    ] = None,
    device: Annotated[
        str | None, Option(help="A GPU from `powerbench devices`, cpu or sim. Default: the one that the step uses.")
    ] = None,
    out: shared.Out = None,
    calls: Annotated[
        int | None, Option(help="The step's calls in each of 12 batches. Default: as many as fill 0.5 s.")
    ] = None,
    per: PerOption = None,
    report: shared.Report = True,
    as_json: JsonOption = False,
) -> None:
    """Split a PyTorch step's energy by operator and by module."""
    from powerbench.profiler.request import ProfileRequest
    from powerbench.usercode.errors import described

    request = ProfileRequest(device, out, calls, per, note)
    unwind_on_termination()
    try:
        with shielded_from_user_code():
            path = request.of_file(file, keywords or ())
    except KeyboardInterrupt as stop:
        note("powerbench: stopped")
        raise Exit(status_of(stop)) from None
    except PowerbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise PowerbenchError(f"the step could not be profiled:\n{described(error)}") from error
    show_new_run(path, as_json, report)
