"""Reports what the user's code raised, with the user's own frames and none of powerbench's before them."""

import contextlib
import logging
import os
import traceback
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.run import Failure

_LOG = logging.getLogger("powerbench")
_PACKAGE_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_NOT_THE_USERS = (_PACKAGE_FOLDER, contextlib.__file__, "<frozen")
"""A frame whose file name begins with one of these is of the code that calls the user's."""
_LONGEST_TRACEBACK = 6000
_LONGEST_REASON = 400


def failure_of(label: str, error: BaseException, cell: int | None = None) -> Failure:
    """Return the record that a run stores of an exception in the user's code: its traceback, and a one-line reason."""
    message = str(error) if isinstance(error, PowerbenchError) else "".join(traceback.format_exception_only(error))
    one_line = " ".join(message.split())
    return Failure(label, message=described(error), reason=printable(shortened(one_line, _LONGEST_REASON)), cell=cell)


def log_failure(failure: Failure) -> None:
    """Log an op's failure as a warning at once, so that the user need not wait for the other ops to learn of it."""
    _LOG.warning("powerbench: %s failed: %s", failure.label, failure.message)


def described(error: BaseException) -> str:
    """Return an exception's traceback as text, from the user's first frame on. With no such frame, its message."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frames = frames.tb_next
    if frames is None and isinstance(error, PowerbenchError):
        text = str(error)
    else:
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _LONGEST_TRACEBACK:
        half = _LONGEST_TRACEBACK // 2
        text = f"{text[:half]}\n…\n{text[-half:]}"
    return "\n".join(map(printable, text.splitlines()))
