"""Opens runs and derives their results."""

from collections.abc import Sequence
from pathlib import Path

from powerbench.core.counts import require_counted
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.results.derive import derive
from powerbench.results.records import LoadedRun
from powerbench.store.reader import open_run
from powerbench.store.run_sets import is_crossover, open_crossover

MOST_RUNS = 12


def load_runs(paths: Sequence[Path], per: str | None = None) -> list[LoadedRun]:
    """Open each run once, derive its results and label it. A crossover's folder stands for the runs in it."""
    runs = {}
    for path in paths:
        for run in open_crossover(path) if is_crossover(path) else [open_run(path)]:
            runs[run.path.resolve()] = run
    if len(runs) > MOST_RUNS:
        raise PowerbenchError(f"a report overlays at most {MOST_RUNS} runs, and these are {len(runs)}")
    labelled = zip(_distinct_labels(list(runs)), runs.values(), strict=True)
    loaded = [LoadedRun(printable(label), run, derive(run, per)) for label, run in labelled]
    require_counted(per, dict.fromkeys(unit for run in loaded for unit in run.result.units))
    return loaded


def load_run(path: Path, per: str | None = None) -> LoadedRun:
    """Open one run and derive its results. A crossover's folder is refused, since it holds several."""
    if is_crossover(path):
        raise PowerbenchError(f"{path} is a crossover, which holds a run for each device. Name one of its folders.")
    return load_runs([path], per)[0]


def _distinct_labels(paths: Sequence[Path]) -> list[str]:
    """Label different paths by as few of their last parts as tell them all apart."""
    depth = 1
    while True:
        labels = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(labels)) == len(paths):
            return labels
        depth += 1
