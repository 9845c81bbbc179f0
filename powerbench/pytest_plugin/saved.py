"""The folder that --powerbench-save makes: a run for each test, with a note of which test it was and how that ended."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import msgspec
import pytest

from powerbench.store.files import replace_file

_NOTE_FILE = "pytest.json"


class SavedTest(msgspec.Struct, frozen=True):
    """What is known of the test behind a saved run. An older run has no note, and then only its folder's name."""

    test: str
    """Its node id."""
    outcome: str = "passed"


def folder_name(test: str) -> str:
    """Name the folder for a test's run: the end of its node id, made safe, and a hash of the whole id."""
    name = re.sub(r"[^\w.-]+", "_", test.rpartition("::")[2])[:60]
    return f"{name}-{hashlib.sha256(test.encode(errors='replace')).hexdigest()[:8]}"


def write_note(run: Path, test: str, outcome: str) -> None:
    """Store, beside a run, which test made it and how that test ended."""
    node_id = test.encode(errors="replace").decode()
    replace_file(run / _NOTE_FILE, msgspec.json.encode(SavedTest(node_id, outcome)))


def saved_tests(folder: Path) -> dict[str, SavedTest]:
    """Return the tests that have a run in a folder, by their own folders' names."""
    tests = {}
    for run in sorted(folder.iterdir()):
        if run.is_dir() and re.search(r"-[0-9a-f]{8}$", run.name):
            tests[run.name] = SavedTest(run.name, "has a damaged note" if (run / _NOTE_FILE).exists() else "passed")
            with suppress(OSError, msgspec.DecodeError):
                tests[run.name] = msgspec.json.decode((run / _NOTE_FILE).read_bytes(), type=SavedTest)
    return tests


def is_left_out_by_path(config: pytest.Config, test: str) -> bool:
    """Whether the paths that the user gave to pytest, or told it to ignore, leave a test out."""
    file, separator, inner = test.partition("::")
    if not separator:
        return False
    start_directory = config.invocation_params.dir
    path = (config.rootpath / file).resolve()
    if any(path.is_relative_to((start_directory / ignored).resolve()) for ignored in config.getoption("ignore") or ()):
        return True
    if any(fnmatch(str(path), str(start_directory / pattern)) for pattern in config.getoption("ignore_glob") or ()):
        return True
    if not config.getoption("file_or_dir") or config.getoption("pyargs"):
        return False
    return not any(_argument_selects(argument, start_directory, path, inner) for argument in config.args)


def _argument_selects(argument: str, start_directory: Path, path: Path, inner: str) -> bool:
    """Whether an argument such as `tests` or `tests/test_a.py::TestB` takes in the test `inner` of the file `path`."""
    named_path, _, named_inner = argument.partition("::")
    is_inside = not named_inner or inner == named_inner or inner.startswith((f"{named_inner}::", f"{named_inner}["))
    return is_inside and path.is_relative_to((start_directory / named_path).resolve())
