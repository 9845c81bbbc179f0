"""Takes checksums of the code that a process has imported, so that a resumed run can tell whether it is the same."""

import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from powerbench.core.run import ImportedCode

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def imported_code() -> tuple[ImportedCode, ...]:
    """Return a checksum of each installed package that is imported, and of each other module's file.

    Python's own modules and powerbench's are left out.
    """
    code = []
    packages = set()
    for name, file in _module_files().items():
        if _is_installed(file):
            packages.add(name.partition(".")[0])
        elif not file.startswith(_STANDARD_LIBRARY) and (checksum := _file_checksum(file)):
            code.append(ImportedCode(name, checksum, file))
    installed = _package_checksums()
    return (*code, *(ImportedCode(name, installed[name]) for name in sorted(packages & installed.keys())))


def changed_code(earlier: Iterable[ImportedCode]) -> list[str]:
    """Return the names of the modules and packages whose code is no longer what it was.

    One that is gone does not count: it was generated for that process, or else importing it fails.
    """
    files, installed = _module_files(), _package_checksums()
    changed = []
    for code in earlier:
        # The search path may now lead to another file.
        file = files.get(code.name, code.file)
        checksum = installed.get(code.name) if file is None or _is_installed(file) else _file_checksum(file)
        if checksum not in (None, code.sha256):
            changed.append(code.name)
    return changed


def _module_files() -> dict[str, str]:
    """Return the file of each imported module by its name, apart from powerbench's and the main program."""
    files = {}
    for name, module in list(sys.modules.items()):
        # A lazy module would load if it were asked for an attribute in the usual way.
        with suppress(AttributeError):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and name.partition(".")[0] not in ("powerbench", "__main__", "__mp_main__"):
                files[name] = file
    return files


def _is_installed(file: str) -> bool:
    """Whether a module's file is in a folder that packages are installed into."""
    return not _INSTALL_FOLDERS.isdisjoint(Path(file).parts)


def _file_checksum(file: str) -> str | None:
    """Return the SHA-256 checksum of a file, or None if it cannot be read."""
    with suppress(OSError), open(file, "rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
    return None


def _package_checksums() -> dict[str, str]:
    """Return a checksum for each installed package, of the checksums that its installer recorded for its files."""
    records: dict[str, set[str]] = {}
    for distribution in metadata.distributions():
        for line in (distribution.read_text("RECORD") or "").splitlines():
            if ",sha256=" in line:
                records.setdefault(re.split(r"[/.]", line, maxsplit=1)[0], set()).add(line)
    return {name: hashlib.sha256("".join(sorted(lines)).encode()).hexdigest() for name, lines in records.items()}
