"""The commands that give verdicts on GPUs share these options and outputs, and exit as monitoring plugins do."""

import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from powerbench.cli.common import json_or_text, note
from powerbench.cli.stopping import unwind_on_termination
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable

if TYPE_CHECKING:
    from powerbench.health.verdicts import Assessment

INCONCLUSIVE = 3
"""The exit status when there is no verdict, which monitoring systems read as UNKNOWN."""
Junit = Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")]
Prometheus = Annotated[Path | None, typer.Option(help="Write metrics to this .prom file, atomically.")]
Html = Annotated[Path | None, typer.Option(help="Write a page with each GPU's trends to this file.")]
Timeout = Annotated[float, typer.Option(min=1, max=3600, help="Seconds after which a GPU counts as hung.")]
Gpus = Annotated[
    list[str] | None, typer.Option("--device", help="A GPU, or sim. May be repeated. Default: every visible GPU.")
]
MaxAge = Annotated[float, typer.Option(min=0, help="A GPU with no newer check is inconclusive.")]
ReferenceFile = Annotated[
    Path | None, typer.Option(help="A file from `history reference`. Its models replace the shipped ones.")
]
TIMEOUT_S = 80.0
"""The default --timeout: well over twice the 30 s that a healthy GPU's check takes."""
MAX_AGE_DAYS = 2.5
"""The default --max-age-days. With nightly checks, it forgives one missed night, even if the next check is late."""
_MAX_PRINTED_ERRORS = 10
"""A damaged history can have an error for every GPU, which would bury the verdict on stderr."""
_DEADLINE_MARGIN_S = 600.0
"""The time that a command may take beyond its time limits, to start and to judge."""


class VerdictCommand(TyperCommand):
    """A command that exits with 3 on any failure or wrong call, since 1 and 2 are the verdicts warn and fail."""

    def parse_args(self, *arguments: Any) -> list[str]:
        """Parse the command line, and exit with 3 if it is wrong."""
        with _inconclusive_on_failure():
            return super().parse_args(*arguments)

    def invoke(self, ctx: Any) -> Any:
        """Run the command, and exit with 3 if it raises."""
        with _inconclusive_on_failure():
            return super().invoke(ctx)


@contextmanager
def _inconclusive_on_failure() -> Iterator[None]:
    """Turn any error or interrupt in the block into a message and exit status 3."""
    try:
        yield
    except typer.Exit:
        raise
    except (PowerbenchError, KeyboardInterrupt) as error:
        note(f"powerbench: {_describe_failure(error)}")
        raise typer.Exit(INCONCLUSIVE) from None
    except Exception as error:
        if not hasattr(error, "exit_code"):
            note(traceback.format_exc())
            raise typer.Exit(INCONCLUSIVE) from None
        # It is a usage error, which Typer prints as it does any other.
        error.exit_code = INCONCLUSIVE
        raise


def _describe_failure(error: BaseException) -> str:
    """Return the cause of a failure in one line. For an unexpected one, also print its traceback."""
    if isinstance(error, KeyboardInterrupt):
        return "stopped"
    if isinstance(error, PowerbenchError | OSError):
        return printable(str(error))
    note(traceback.format_exc())
    return printable(repr(error))


@dataclass(frozen=True)
class VerdictOutputs:
    """The places that verdicts are written to: stdout, and any files for JUnit, Prometheus and a browser."""

    junit: Path | None
    prometheus: Path | None
    html: Path | None
    as_json: bool

    def write_and_exit(self, assessment: "Assessment") -> NoReturn:
        """Write the verdicts to every output, and exit with their status. An output that fails turns 0 into 3."""
        from powerbench.health.report import monitoring, text
        from powerbench.health.report.page import page

        def print_verdicts() -> None:
            # After an error that left nothing to judge, the error is all that there is to say.
            if assessment.gpus or assessment.nodes or not assessment.errors:
                shown = json_or_text(self.as_json, lambda: text.document(assessment), lambda: text.render(assessment))
                print(shown, flush=True)

        status = assessment.verdict.status
        # The metrics go first, since a pipe that nobody reads can block for good.
        writers: tuple[Callable[[], None], ...] = (
            lambda: _write_or_remove(self.prometheus, lambda: monitoring.prometheus(assessment)),
            lambda: _write_or_remove(self.junit, lambda: monitoring.junit(assessment)),
            print_verdicts,
            lambda: _write_or_remove(self.html, lambda: page(assessment).encode()),
        )
        for write in writers:
            try:
                write()
            except (Exception, KeyboardInterrupt) as error:
                note(f"powerbench: {_describe_failure(error)}")
                status = status or INCONCLUSIVE
        for problem in assessment.errors[:_MAX_PRINTED_ERRORS]:
            note(f"powerbench: {problem}")
        raise typer.Exit(status)

    def prepare_for_kill(self, longest_s: float) -> None:
        """Make sure that the last check's files cannot pass for this one's, should this process be killed.

        The metrics get a deadline, by which a command that takes at most `longest_s` has replaced them.
        The JUnit file is deleted.
        """
        from powerbench.health.report.monitoring import with_deadline
        from powerbench.store.files import write_output

        with suppress(OSError, PowerbenchError):
            if self.prometheus is not None and _is_plain_file(self.prometheus):
                deadline = time.time() + longest_s + _DEADLINE_MARGIN_S
                write_output(self.prometheus, with_deadline(self.prometheus.read_bytes(), deadline))
        with suppress(OSError):
            # A file of another kind may be one that `write_output` would refuse.
            if self.junit is not None and _is_plain_file(self.junit) and self.junit.read_bytes().startswith(b"<?xml"):
                self.junit.unlink()

    @contextmanager
    def reporting_failure(self, assess_earlier: "Callable[[], Assessment] | None" = None) -> Iterator[None]:
        """If the block raises or is signalled, write that failure to every output and exit, so that none keeps a pass.

        `assess_earlier` gives what was already known of the GPUs, which is reported beside the failure.
        """
        from powerbench.health.verdicts import Assessment

        unwind_on_termination("SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
        try:
            yield
        except typer.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            cause = _describe_failure(error)
            earlier = Assessment(())
            if assess_earlier is not None:
                with suppress(Exception, KeyboardInterrupt):
                    earlier = assess_earlier()
            self.write_and_exit(replace(earlier, errors=(cause, *earlier.errors)))


def _write_or_remove(path: Path | None, content: Callable[[], bytes]) -> None:
    """Write `content()` to `path`, if there is one. If that fails, remove the outdated file there, and raise."""
    from powerbench.store.files import write_output

    try:
        if path is not None:
            write_output(path, content())
    except (Exception, KeyboardInterrupt) as error:
        # The earlier verdict would pass for this one. A file that is refused was never ours.
        is_refused = isinstance(error, PowerbenchError) and not isinstance(error.__cause__, OSError)
        if path is not None and not is_refused and _is_plain_file(path):
            with suppress(OSError):
                path.unlink()
        raise


def _is_plain_file(path: Path) -> bool:
    """Return whether the path is a regular file, and not a link, a pipe or a device."""
    return os.path.isfile(path) and not path.is_symlink()
