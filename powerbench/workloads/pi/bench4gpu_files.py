"""Makes the files that Bench4GPU's Pi benchmark wrote, from a run with one sweep."""

import io
from collections.abc import Sequence

import numpy as np

from powerbench.core.trace import Floats
from powerbench.results.records import RunResult, TrialResult
from powerbench.workloads.pi.laws import LawFit, predicted
from powerbench.workloads.pi.scaling import TrialCost, costs_by_jobs, sweeps


def inside_s(result: TrialResult) -> float | None:
    """Return Bench4GPU's inside time of a trial: the host's seconds from one launch to its end."""
    return result.trial.phases.host_s if result.trial.phases else None


def outside_s(result: TrialResult) -> float | None:
    """Return Bench4GPU's outside time of a trial: the host's seconds for compiling, copying and one launch."""
    return sum(vars(result.trial.phases).values()) if result.trial.phases else None


def files(result: RunResult, time_of: TrialCost, curves: bool) -> dict[str, bytes]:
    """Return the contents of Bench4GPU's output files by their suffixes, with a plot if `curves` is set.

    The rows are N and the mean, median and standard deviation of the seconds.
    """
    (sweep,) = sweeps(result.trials).values()
    by_jobs = costs_by_jobs(sweep, time_of)
    rows = np.array(
        [(jobs, np.mean(times_s), np.median(times_s), np.std(times_s)) for jobs, times_s in by_jobs.items()]
    ).T
    text = io.BytesIO()
    np.savetxt(text, rows)
    packed = io.BytesIO()
    np.savez(packed, rows)
    contents = {"": text.getvalue(), ".npz": packed.getvalue()}
    if curves:
        fits = [fit for scaling in result.details["scalings"] for fit in scaling.time_fits]
        contents[".png"] = _plot_png(rows, fits, result.manifest.devices[0].name)
    return contents


def _plot_png(rows: Floats, fits: Sequence[LawFit], device: str) -> bytes:
    """Plot the median time against the number of jobs, with the fitted laws, and return it as a PNG file."""
    from matplotlib import figure, ticker

    measured_jobs, _, median_s, deviation_s = rows
    picture = figure.Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = picture.subplots()
    axes.errorbar(measured_jobs, median_s, deviation_s, fmt="o", color="black", label="median ± standard deviation")
    jobs = np.geomspace(measured_jobs[0], measured_jobs[-1], 400)
    for fit, line in zip(fits, ("-", "--", ":"), strict=False):
        axes.plot(jobs, predicted(fit, jobs), line, label=f"{fit.law}, p = {fit.p:.4f}")
    axes.set(xlabel="jobs, N", ylabel="time of one estimate (s)", ylim=(0, None))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.set_title(f"Pi on {device}", parse_math=False)
    axes.legend()
    image = io.BytesIO()
    picture.savefig(image, format="png", dpi=150)
    return image.getvalue()
