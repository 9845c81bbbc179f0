"""Rewrites a run of an older format in the current one, so that a writer can add to it."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from powerbench.core.run import FORMAT_VERSION
from powerbench.store.batches import valid_batches
from powerbench.store.files import READINGS, replace_file, replacing, sync_folder, writer_lock
from powerbench.store.manifest import Contents, read_manifest, write_manifest
from powerbench.store.migrations import format_1


def migrate_on_disk(folder: Path) -> None:
    """Rewrite a plan's run of format 1 in the current format. Later formats have changed none of a plan's files.

    A reader of format 1 passes over checksums. So the readings and the marks gain theirs first, each file in one
    rename, and the manifest names the new format last. Wherever this stops, the run is whole in one of the formats.
    """
    if not _needs_migration(folder):
        return
    with ExitStack() as locks:
        locks.enter_context(writer_lock(folder / READINGS))
        # Another process may have migrated the run, and added to it, before the lock was taken.
        if not _needs_migration(folder):
            return
        manifest = read_manifest(folder).manifest
        marks_file, readings_file = format_1.data_files(folder, manifest)
        with replacing(readings_file.path, readings_file.read_bytes()) as new_readings:
            # A lock belongs to a file and not to its name, so the new file needs its own before it takes the name.
            locks.enter_context(writer_lock(new_readings))
        lines = marks_file.read_bytes()
        replace_file(marks_file.path, lines)
        sync_folder(folder)
        contents = Contents(batches=len(valid_batches(readings_file)), marks=len(lines.splitlines()))
        write_manifest(folder, replace(manifest, format=FORMAT_VERSION), contents)


def _needs_migration(folder: Path) -> bool:
    """Whether a run is in format 1. One whose manifest is damaged is left alone: a new checksum would hide that."""
    stored = read_manifest(folder)
    return stored.intact and format_1.is_format_1(stored.manifest)
