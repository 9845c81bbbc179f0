"""The files that Bench4GPU's Pi benchmark wrote, from a run with one sweep."""

import io
from collections.abc import Sequence

import numpy as np

from powerbench.core.trace import Floats
from powerbench.results.records import RunResult, TrialResult
from powerbench.workloads.pi.laws import LawFit, predicted
from powerbench.workloads.pi.scaling import Cost, costs_by_jobs, sweeps


def inside_s(result: TrialResult) -> float | None:
    return result.trial.phases.host_s if result.trial.phases else None


def outside_s(result: TrialResult) -> float | None:
    return sum(vars(result.trial.phases).values()) if result.trial.phases else None


def files(result: RunResult, time: Cost, curves: bool) -> dict[str, bytes]:
    """Each file's content, by its suffix. The rows are N and the mean, median and standard deviation of the seconds."""
    (sweep,) = sweeps(result.trials).values()
    times_s = costs_by_jobs(sweep, time)
    rows = np.array([(jobs, np.mean(each), np.median(each), np.std(each)) for jobs, each in times_s.items()]).T
    text, packed = io.BytesIO(), io.BytesIO()
    np.savetxt(text, rows)
    np.savez(packed, rows)
    found = {"": text.getvalue(), ".npz": packed.getvalue()}
    if curves:
        fits = [fit for each in result.details["scalings"] for fit in each.time_fits]
        found[".png"] = _plot(rows, fits, result.manifest.devices[0].name)
    return found


def _plot(rows: Floats, fits: Sequence[LawFit], device: str) -> bytes:
    from matplotlib import figure, ticker

    picture, image = figure.Figure(figsize=(6.4, 4.2), layout="constrained"), io.BytesIO()
    axes = picture.subplots()
    axes.errorbar(rows[0], rows[2], rows[3], fmt="o", color="black", label="median ± standard deviation")
    jobs = np.geomspace(rows[0, 0], rows[0, -1], 400)
    for fit, line in zip(fits, ("-", "--", ":"), strict=False):
        axes.plot(jobs, predicted(fit, jobs), line, label=f"{fit.law}, p = {fit.p:.4f}")
    axes.set(xlabel="jobs, N", ylabel="time of one estimate (s)", ylim=(0, None))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.set_title(f"Pi on {device}", parse_math=False)
    axes.legend()
    picture.savefig(image, format="png", dpi=150)
    return image.getvalue()
