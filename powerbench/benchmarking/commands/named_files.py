"""Tells whether the files that a command names, such as its program and its input, have changed."""

import os
import shlex
import shutil
from pathlib import Path

from powerbench.benchmarking.commands.cell import CommandCell, FileStamps


def named_files(cell: CommandCell) -> FileStamps:
    """Return the stamps of the files that are words of a command, in its directory or as programs on the PATH."""
    try:
        words = list(_words(cell.command))
    except ValueError:
        words = cell.command.split()
    paths = []
    for word in words:
        for name, value in cell.values:
            word = word.replace(f"{{{name}}}", str(value))
        for text in {word, word.partition("=")[2]}:
            program = None if os.sep in text else shutil.which(text)
            paths += [os.path.join(cell.command_options.directory, text), *filter(None, [program])]
    return tuple(stamp for path in sorted(set(paths)) if path.isprintable() and (stamp := _stamp(path)))


def unchanged(stamps: FileStamps) -> FileStamps:
    """Return those of the stamps that their files still have."""
    return tuple(stamp for stamp in stamps if _stamp(stamp[0]) == stamp)


def _words(command: str) -> shlex.shlex:
    """Return a command's words and operators, without their quotes."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    return words


def _stamp(path: str) -> tuple[str, int, int] | None:
    """Return a file's stamp, or None if there is no plain file at that path."""
    try:
        status = os.stat(path)
        return (path, status.st_size, status.st_mtime_ns) if Path(path).is_file() else None
    except OSError:
        return None
