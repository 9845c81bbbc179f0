"""What the user's code raised, in the user's own frames."""

import contextlib
import logging
import traceback
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.run import Failure

_LOG = logging.getLogger("powerbench")
_PACKAGE = str(Path(__file__).parents[1] / "_").removesuffix("_")
_MOST_CHARACTERS = 6000


def failure_of(label: str, error: BaseException, cell: int | None = None) -> Failure:
    said = [str(error)] if isinstance(error, PowerbenchError) else traceback.format_exception_only(error)
    return Failure(label, described(error), printable(shortened(" ".join("".join(said).split()), 400)), cell)


def log_failure(failure: Failure) -> None:
    """So that the user need not wait for the other ops to learn of it."""
    _LOG.warning("powerbench: %s failed: %s", failure.label, failure.message)


def described(error: BaseException) -> str:
    """An exception's traceback, from the user's first frame on. Where there is none, its message alone."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__, "<frozen")):
        frames = frames.tb_next
    if frames is None and isinstance(error, PowerbenchError):
        text = str(error)
    else:
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]}\n…\n{text[-_MOST_CHARACTERS // 2 :]}"
    return "\n".join(map(printable, text.splitlines()))
