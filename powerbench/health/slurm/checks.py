"""Judges the checks that a fleet's jobs made."""

from dataclasses import replace
from pathlib import Path

from powerbench.core.formats import printable
from powerbench.health.diagnosis.assess import assess
from powerbench.health.history import History
from powerbench.health.reference.stored import References
from powerbench.health.slurm.fleet import SPARE, Fleet, result_path
from powerbench.health.verdicts import Assessment


def assess_fleet(folder: Path, fleet: Fleet, max_age_days: float, references: References) -> Assessment:
    """Judge the GPUs that a fleet's jobs checked, and those that the history has on the other nodes."""
    assert fleet.history is not None
    history = History(Path(fleet.history), must_exist=False, spare=folder / SPARE)
    if (folder / SPARE).exists():
        error = f"some checks could not be added to {fleet.history}, and are in {folder / SPARE}. The logs say why."
        history.write_error = printable(error)
    results = (result_path(folder, task) for task in fleet.tasks if task.state == "done")
    gpus = [gpu for path in results for gpu in path.read_text().splitlines()]
    skipped = [task.name for task in fleet.tasks if task.state != "done"]
    assessment = assess(history, gpus, max_age_days=max_age_days, skipped_hosts=skipped, references=references)
    return replace(assessment, nodes=fleet.nodes)


def assess_history(path: Path, max_age_days: float, references: References) -> Assessment:
    """Judge every GPU of a history, for a fleet that failed before it knew its nodes' fates."""
    return assess(History(path, must_exist=False), max_age_days=max_age_days, references=references)
