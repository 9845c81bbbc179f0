import itertools
import os
from functools import cache
from pathlib import Path

import pytest

from powerbench.importers import ImportOptions, import_logs
from powerbench.report import documents
from powerbench.results.derive import derive
from powerbench.store import writer
from powerbench.store.reader import open_run

_NUMBERS = itertools.count()


def _imported(content, marks=None, **options):
    path = content
    if not isinstance(content, Path):
        path = Path("log.txt")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if marks is not None:
        Path("marks.csv").write_text(marks, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        # These runs need not outlive a power cut.
        patch.setattr(os, "fsync", lambda _: None)
        run = import_logs(path, marks and Path("marks.csv"), ImportOptions(**options), Path(f"run{next(_NUMBERS)}"))
    return documents.run(derive(open_run(run)))


@pytest.fixture(scope="package")
def imported():
    """Imports a log's text, its bytes or a path, and gives what --json prints."""
    with pytest.MonkeyPatch.context() as patch:
        # Looking up the packages' versions takes a third of a small import.
        patch.setattr(writer, "_versions", cache(writer._versions))
        yield _imported
