"""What the user's code raised, in the user's own frames."""

import traceback
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable

_PACKAGE = str(Path(__file__).parents[2] / "_").removesuffix("_")
_MOST_CHARACTERS = 6000


def described(error: BaseException) -> str:
    """An exception's traceback, from the user's first frame on. Where there is none, its message alone."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE, "<frozen")):
        frames = frames.tb_next
    if frames is None and isinstance(error, PowerbenchError):
        text = str(error)
    else:
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]}\n…\n{text[-_MOST_CHARACTERS // 2 :]}"
    return "\n".join(map(printable, text.splitlines()))
