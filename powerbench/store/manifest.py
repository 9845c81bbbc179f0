"""Reads and writes manifest.json: what a run measures, and how much its other files hold."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from powerbench.core.errors import PowerbenchError
from powerbench.core.run import FORMAT_VERSION, DeviceSpan, Manifest
from powerbench.store import checksums
from powerbench.store.files import MANIFEST, read_json_bytes, replace_file, writing
from powerbench.store.migrations.format_1 import with_checksum_key
from powerbench.store.migrations.sensor_facts import with_sensor_facts
from powerbench.workloads.table import stored_cell

_MOST_TRIALS = 2_000_000
"""A stored plan with more is taken for damage, since listing its steps could fill the memory."""


class Contents(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run held when its last writer began or ended. A writer that was killed leaves more."""

    batches: int = 0
    marks: int = 0
    spans: tuple[DeviceSpan, ...] = ()
    """For an import, what each batch covers. Other runs' batches are in order of time."""
    window_logs: dict[str, int] = {}
    """The length of each file of a program's windows."""


class StoredManifest(NamedTuple):
    """A manifest as it was read."""

    manifest: Manifest
    contents: Contents
    intact: bool
    """Whether it matches its checksum, or says that it was edited on purpose."""


class _RawPlan(msgspec.Struct):
    """A plan whose cells are not yet decoded."""

    cells: list[dict[str, Any]]


class _Outline(msgspec.Struct):
    """The keys of a manifest that `Manifest` cannot decode by itself."""

    plan: _RawPlan | None = None
    contents: Contents | None = None


def write_manifest(folder: Path, manifest: Manifest, contents: Contents) -> None:
    """Write a run's manifest atomically, with the lengths of its other files and a checksum."""
    with writing(folder / MANIFEST):
        document = msgspec.json.decode(msgspec.json.encode(manifest))
    document = checksums.with_checksum(document | {"contents": contents})
    # In ASCII, which no editor's choice of encoding changes.
    replace_file(folder / MANIFEST, json.dumps(document, indent=2).encode() + b"\n")


def read_manifest(folder: Path) -> StoredManifest:
    """Read a run's manifest. One that cannot be used, or is from a later release, raises a PowerbenchError."""
    path = folder / MANIFEST
    try:
        document = msgspec.json.decode(read_json_bytes(path))
        version = msgspec.convert(document, checksums.Versioned).format
        document = with_checksum_key(document)
        intact = checksums.KEY in document and not checksums.was_changed(document)
        if version > FORMAT_VERSION:
            or_damaged = "" if intact else f", or its {MANIFEST} is damaged"
            raise PowerbenchError(
                f"{folder} has format {version}, from a later powerbench{or_damaged}. Upgrade to read it."
            )
        outline = msgspec.convert(document, _Outline)
        manifest = with_sensor_facts(_with_cells(document, outline.plan), document)
    except checksums.JSON_ERRORS as error:
        raise PowerbenchError(f"{path} is damaged: {error}") from error
    _check_consistent(path, manifest)
    return StoredManifest(manifest, outline.contents or Contents(), intact)


def _check_consistent(path: Path, manifest: Manifest) -> None:
    """Raise a PowerbenchError if a manifest holds what no writer would have stored."""
    if manifest.imported is not None and not manifest.imported.parts:
        raise PowerbenchError(f"{path} is damaged: it names no log")
    if manifest.imported is not None and manifest.imported.label_spans:
        is_history = len(manifest.imported.parts) == 1 and manifest.imported.parts[0].scraped
        if not is_history or any(not 0 <= span.device < len(manifest.ids) for span in manifest.imported.label_spans):
            raise PowerbenchError(f"{path} is damaged: it has labels of a GPU with no history")
    if manifest.plan is not None and manifest.plan.trials > _MOST_TRIALS:
        raise PowerbenchError(f"{path} is damaged: its plan has {manifest.plan.trials:,} trials")
    device_count = len(manifest.ids) if manifest.plan is None or manifest.ids else 1
    if not manifest.stretches or not 0 < len(manifest.devices) == len(manifest.models) == device_count:
        raise PowerbenchError(f"{path} is damaged: it lacks a device, a sensor model or a stretch")


def _with_cells(document: dict[str, Any], plan: _RawPlan | None) -> Manifest:
    """Decode a manifest, and each cell of its plan by that cell's workload."""
    if plan is None:
        return msgspec.convert(document, Manifest, str_keys=True)
    manifest = msgspec.convert(document | {"plan": document["plan"] | {"cells": []}}, Manifest, str_keys=True)
    assert manifest.plan is not None
    return replace(manifest, plan=msgspec.structs.replace(manifest.plan, cells=tuple(map(stored_cell, plan.cells))))
