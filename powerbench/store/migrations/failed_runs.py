"""Fills in the failures of a command in runs that were stored before manifests listed them."""

from collections.abc import Sequence
from dataclasses import replace

from powerbench.core.run import FAILED_SUFFIX, Failure, Manifest, Window, run_label

_REASON = "it did not exit with status 0"


def with_failed_runs(manifest: Manifest, windows: Sequence[Window]) -> Manifest:
    """Return a manifest with the failures that an older `exec` stored only in the names of its windows."""
    if manifest.command is None or manifest.failures:
        return manifest
    labels = [run_label(window.name) for window in windows if window.name.endswith(FAILED_SUFFIX)]
    failures = tuple(Failure(label=label, message=_REASON, reason=_REASON) for label in labels if label)
    return replace(manifest, failures=failures)
