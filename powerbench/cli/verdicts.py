"""What the commands that give verdicts share. They exit as monitoring plugins do."""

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

from powerbench.cli.common import note, rendered, unwind_on_termination
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable

if TYPE_CHECKING:
    from powerbench.health.verdicts import Assessment

UNKNOWN = 3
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
TIMEOUT_S, MAX_AGE_DAYS = 80.0, 2.5
_MOST_ERRORS = 10
_SPARE_S = 600.0
"""What a command may take beyond its own limits, to start and to judge."""


class PluginCommand(TyperCommand):
    """A command whose own failures exit with 3, since 1 and 2 are verdicts."""

    def parse_args(self, *arguments: Any) -> list[str]:
        with _unknown_on_failure():
            return super().parse_args(*arguments)

    def invoke(self, ctx: Any) -> Any:
        with _unknown_on_failure():
            return super().invoke(ctx)


@contextmanager
def _unknown_on_failure() -> Iterator[None]:
    try:
        yield
    except typer.Exit:
        raise
    except (PowerbenchError, KeyboardInterrupt) as error:
        note(f"powerbench: {_cause(error)}")
        raise typer.Exit(UNKNOWN) from None
    except Exception as error:
        if not hasattr(error, "exit_code"):
            note(traceback.format_exc())
            raise typer.Exit(UNKNOWN) from None
        error.exit_code = UNKNOWN
        raise


def _cause(error: BaseException) -> str:
    """A failure in one line. One that is not foreseen also prints its traceback."""
    if isinstance(error, KeyboardInterrupt):
        return "stopped"
    if isinstance(error, PowerbenchError | OSError):
        return printable(str(error))
    note(traceback.format_exc())
    return printable(repr(error))


@dataclass(frozen=True)
class Outputs:
    """The places that a verdict goes to."""

    junit: Path | None
    prometheus: Path | None
    html: Path | None
    as_json: bool

    def write_and_exit(self, assessment: "Assessment") -> NoReturn:
        """Writes each output independently, and exits with the verdict. A failed output turns 0 into 3."""
        from powerbench.health.report import monitoring, text
        from powerbench.health.report.page import page

        def show() -> None:
            # After an error that left nothing to judge, the error is all that there is to say.
            if assessment.gpus or assessment.nodes or not assessment.errors:
                shown = rendered(self.as_json, lambda: text.document(assessment), lambda: text.render(assessment))
                print(shown, flush=True)

        status = assessment.verdict.status
        # The metrics go first, since a pipe that nobody reads can block for good.
        writers: tuple[Callable[[], None], ...] = (
            lambda: _replace(self.prometheus, lambda: monitoring.prometheus(assessment)),
            lambda: _replace(self.junit, lambda: monitoring.junit(assessment)),
            show,
            lambda: _replace(self.html, lambda: page(assessment).encode()),
        )
        for write in writers:
            try:
                write()
            except (Exception, KeyboardInterrupt) as error:
                note(f"powerbench: {_cause(error)}")
                status = status or UNKNOWN
        for problem in assessment.errors[:_MOST_ERRORS]:
            note(f"powerbench: {problem}")
        raise typer.Exit(status)

    def announce(self, longest_s: float) -> None:
        """Prepares for a kill that nothing can catch: the metrics get a deadline, and the earlier JUnit file goes."""
        from powerbench.health.report.monitoring import with_deadline
        from powerbench.store.files import write_output

        with suppress(OSError, PowerbenchError):
            if self.prometheus is not None and _is_plain_file(self.prometheus):
                deadline = time.time() + longest_s + _SPARE_S
                write_output(self.prometheus, with_deadline(self.prometheus.read_bytes(), deadline))
        with suppress(OSError):
            # A file of another kind may be one that `write_output` would refuse.
            if self.junit is not None and _is_plain_file(self.junit) and self.junit.read_bytes().startswith(b"<?xml"):
                self.junit.unlink()

    @contextmanager
    def even_on_failure(self, known: "Callable[[], Assessment] | None" = None) -> Iterator[None]:
        """Reports a failure or a signal in every output, with what is `known` of the GPUs. None keeps a pass."""
        from powerbench.health.verdicts import Assessment

        unwind_on_termination("SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
        try:
            yield
        except typer.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            cause, before = _cause(error), Assessment(())
            with suppress(Exception, KeyboardInterrupt):
                before = known() if known else before
            self.write_and_exit(replace(before, errors=(cause, *before.errors)))


def _replace(path: Path | None, content: Callable[[], bytes]) -> None:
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
    return os.path.isfile(path) and not path.is_symlink()
