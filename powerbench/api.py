"""`powerbench.run`, `powerbench.bench`, `powerbench.profile` and `powerbench.load`."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from powerbench.core.counts import require_counted
from powerbench.core.formats import printable
from powerbench.report import documents, tables
from powerbench.results.derive import derive
from powerbench.results.records import LoadedRun
from powerbench.store.reader import open_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Variant = Callable[[], object] | tuple[Callable[[], object], Mapping[str, float]]


class Run:
    """A stored run, as pandas tables. Printing it gives what `powerbench show` prints.

    `load`, `run` and `bench` make one. A column's name ends in its unit: `_j` for joules, `_w` for watts and `_s` for
    seconds. `_ci` marks a 95% interval, as a pair. What is unknown is NaN, never 0. docs/runs.md lists the columns.
    """

    def __init__(self, path: Path, *, per: str | None = None) -> None:
        self._stored = open_run(path)
        self._result = derive(self._stored, per)
        require_counted(per, self._result.units)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._stored.path

    @property
    def device(self) -> dict[str, Any]:
        """The `device` of `show --json`: `name`, `kind`, `uuid` and `simulated`."""
        return documents.device(self._stored.manifest.devices[0])

    @property
    def complete(self) -> bool:
        """Whether the run ended as it should, with all its trials."""
        return self._result.complete

    @property
    def damage(self) -> tuple[str, ...]:
        """A sentence for each of the run's files that is damaged."""
        return self._result.damage

    @property
    def failures(self) -> dict[str, str]:
        """Why each op of `bench` has no figure, with its traceback; or why a recorded program or command failed."""
        return {each.label: each.message for each in self._stored.manifest.failures}

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each cell, with the keys of `show --json` as columns."""
        return tables.cells(self._result)

    @cached_property
    def experiments(self) -> pd.DataFrame:
        """A row for each sweep: its largest effect, its trend, and energy's correlation with each bit metric."""
        return tables.experiments(self._result)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, in the order in which they ran."""
        return tables.trials(self._result)

    @cached_property
    def costs(self) -> pd.DataFrame:
        """For a run of `costs`: the joules of a byte or a flop, with a row for each resource on each kind of data."""
        return tables.workload_table(self._result, "costs")

    @cached_property
    def windows(self) -> pd.DataFrame:
        """For a recording: a row for each named window on each device, and then one for each `measure` window."""
        return tables.windows(self._result)

    @cached_property
    def window_totals(self) -> pd.DataFrame:
        """For a recording: the program's `measure` windows, summed by name and nesting."""
        return tables.window_totals(self._result)

    @cached_property
    def label_totals(self) -> pd.DataFrame:
        """A table of the energy of each job, pod or other label's value, in a history imported with `--by`."""
        return tables.label_totals(self._result)

    @cached_property
    def swings(self) -> pd.DataFrame:
        """For a recording: the peak, ramps, swing and dominant frequency of each GPU's power, and of their sum."""
        return tables.swings(self._result)

    @cached_property
    def readings(self) -> pd.DataFrame:
        """A row for each raw reading: `device`, `t_s`, `channel` and `value`."""
        return tables.readings(self._stored)

    def plot(self, *names: str) -> "Mapping[str, Figure]":
        """Draw the plots of the run's page. A notebook shows the result.

        Args:
            names: The plots to draw, such as "trace". The default is all of them. docs/reports.md lists the names.

        Returns:
            A Matplotlib figure for each plot, by name and in the order of the page.

        Raises:
            PowerbenchError: The run has no plot of such a name.

        Example:
            >>> with powerbench.recording("runs/plotted", device="sim"), powerbench.measure("step", device="sim"):
            ...     time.sleep(0.3)
            >>> powerbench.load("runs/plotted").plot()["trace"].savefig("trace.pdf")
        """
        from powerbench.report.figures.every import groups_of
        from powerbench.report.figures.plots import Plots

        return Plots(groups_of([self._loaded]), names)

    @property
    def _loaded(self) -> LoadedRun:
        return LoadedRun(printable(self.path.name), self._stored, self._result)

    def _repr_html_(self) -> str:
        from powerbench.report.pages.runs import notebook

        return notebook(self._loaded)

    def __str__(self) -> str:
        from powerbench.report.run_text import render_result

        return render_result(self._result)

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r} on {self.device['name']}{'' if self.complete else ', incomplete'}>"


class Profile(Run):
    """A stored profile. Printing it gives its tables, the costliest rows first. docs/profile.md has the columns."""

    @cached_property
    def operators(self) -> pd.DataFrame:
        """A row for each operator in each phase, and those for waiting and the power limit."""
        return tables.workload_table(self._result, "operators")

    @cached_property
    def shapes(self) -> pd.DataFrame:
        """As `operators`, with a row for each shape of the inputs."""
        return tables.workload_table(self._result, "shapes")

    @cached_property
    def modules(self) -> pd.DataFrame:
        """A row for each module in each phase, and those for waiting and the power limit."""
        return tables.workload_table(self._result, "modules")

    @cached_property
    def phases(self) -> pd.DataFrame:
        """A row for each phase, such as a window that the step opens, and those for waiting and the power limit."""
        return tables.workload_table(self._result, "phases")

    @property
    def step_energy_j(self) -> float | None:
        """The joules of one step, as it really ran."""
        return cast(float | None, self._totals["step_energy_j"])

    @property
    def unexplained_j(self) -> float | None:
        """The step's energy, less the sum of a table's rows."""
        return cast(float | None, self._totals["unexplained_j"])

    @property
    def step_calls(self) -> int | None:
        """How often the step was called."""
        return cast(int | None, self._totals["step_calls"])

    @property
    def counts(self) -> dict[str, float]:
        """The work of one step, by unit."""
        return {unit: self._totals[f"count_{unit}"] for unit in self._result.units if f"count_{unit}" in self._totals}

    @property
    def joules_per(self) -> dict[str, float | None]:
        """The step's energy for one of each unit."""
        return {unit: self._totals[f"j_per_{unit}"] for unit in self.counts}

    @cached_property
    def _totals(self) -> dict[str, Any]:
        return self._result.details


def load(path: str | os.PathLike[str], *, per: str | None = None) -> Run:
    """Open a stored run. It needs no GPU.

    Args:
        path: The run's folder.
        per: The unit of work that changes and findings go by, such as "tokens". The default is the first one counted.

    Returns:
        The run, or a `Profile` if it is one.

    Raises:
        PowerbenchError: The folder holds no run, or the run counted nothing in the unit `per`.

    Example:
        >>> with powerbench.recording("runs/job", device="sim"), powerbench.measure("step", device="sim"):
        ...     time.sleep(0.3)
        >>> list(powerbench.load("runs/job").window_totals.name)
        ['step']
    """
    run = Run(Path(path), per=per)
    if (plan := run._result.manifest.plan) is not None and any(cell.tag == "profile" for cell in plan.cells):
        # It only adds views of the same results, which need not be derived again.
        run.__class__ = Profile
    return run


def run(
    plan: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    device: int | str | None = None,
    backend: str | None = None,
    sensor: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
) -> Run:
    """Measure a plan of built-in workloads, as `powerbench run` does.

    Args:
        plan: A built-in plan's name, a TOML file, or a dict with a file's keys. The default is "quick".
        device: An index from `powerbench devices`, a UUID, a PCI address, "cpu" or "sim". The default is the first GPU.
        backend: What runs the kernels: "cuda", "pycuda", "opencl" or "cpu". The default suits the device.
        sensor: What reads the power, such as "nvml" or "dcgm". The default is the device's own.
        out: The run's folder, which must be new or empty. The default is a dated one under runs/.
        resume: Whether to finish the stopped run in `out`.

    Returns:
        The stored run. Its `cells` have the watts, and the joules and seconds of one op.

    Raises:
        PowerbenchError: The plan is not valid or cannot run on the device, or a kernel's result was wrong.

    Example:
        >>> plan = {"rounds": 2, "short_trials": True, "gemm": [{"size": [256, 512]}]}
        >>> joules = powerbench.run(plan, device="sim").cells.groupby("size").energy_per_op_j.mean()
        >>> round(joules[512] / joules[256])
        8
    """
    from powerbench.starting import prepare

    source = plan if plan is None or isinstance(plan, str | Mapping) else Path(plan)
    wanted = None if device is None else str(device)
    prepared = prepare(source, wanted, backend, Path(out) if out else None, resume, sensor=sensor)
    path = prepared.directory()
    prepared.carry_out(path)
    return Run(path)


def bench(
    ops: Callable[..., object] | Mapping[str, _Variant] | Sequence[Callable[..., object]],
    *,
    device: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    precision: float = 0.005,
    max_s: float | None = None,
    counts: Mapping[str, float] | Mapping[str, Mapping[str, float]] | None = None,
    per: str | None = None,
    baseline: str | None = None,
    check: bool | float = False,
    graph: bool = False,
    rotate: bool = False,
    isolate: bool = False,
    resume: bool = False,
) -> Run:
    """Measure the time and energy of your own callables, which take turns on the device.

    Args:
        ops: A function of no arguments, a dict of such variants, a `benchmark`, or a list of benchmarks.
        device: An index from `powerbench devices`, a UUID, a PCI address, "cpu" or "sim". By default, the one in use.
        out: The run's folder, which must be new or empty. The default is a dated one under runs/.
        precision: The 95% interval to aim for, on either side, as a share: 0.005 is ±0.5%.
        max_s: The seconds to measure for, at most. The default is 10, and 2.5 more for each cell.
        counts: The work of one call, such as {"tokens": 512}, or a dict with the counts of each variant.
        per: The unit of work that variants are compared by. The default is the first one counted.
        baseline: The variant or benchmark that the others are set against. The default is the first variant.
        check: Whether each variant must return what its baseline does. A number is the tolerance, as a share.
        graph: Whether to replay each op in a CUDA graph, which leaves out the time that Python takes.
        rotate: Whether to take several copies of a benchmark's inputs in turn, so that they are not in the cache.
        isolate: Whether to set each cell up alone for each trial, even if memory and `torch.compile` do not need it.
        resume: Whether to finish the stopped run in `out`.

    Returns:
        The stored run. Its `cells` have the joules and seconds of one call, and the change from the baseline.
        An op that raises or fails its check is in the run's `failures`, and the others are measured.

    Example:
        >>> a = numpy.ones((128, 128))
        >>> variants = {"product": lambda: numpy.trace(a @ a.T), "diagonal": lambda: numpy.vdot(a, a)}
        >>> run = powerbench.bench(variants, device="sim", check=True, max_s=2)
        >>> run.cells.set_index("name").energy_per_op_j.idxmin()
        'diagonal'
    """
    from powerbench.benchmarking import preparing

    options = preparing.checked_options(precision, max_s, check, baseline, graph, rotate, per, isolate)
    wanted, folder = None if device is None else str(device), Path(out).absolute() if out else None
    if resume:
        prepared = preparing.prepare_again(ops, counts, wanted, folder)
    else:
        benchmarks = preparing.benchmarks_of(ops, counts, options)
        prepared = preparing.prepare("bench", lambda: benchmarks, options, wanted, folder)
    path = prepared.directory().absolute()
    try:
        prepared.carry_out(path)
    except KeyboardInterrupt as stop:
        stop.add_note(f"Finished trials are kept. For the rest, call bench with out={str(path)!r}, resume=True.")
        raise
    return Run(path)


def profile(
    step: Callable[[], object],
    *,
    model: object = None,
    device: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    calls: int | None = None,
    counts: Mapping[str, float] | None = None,
    per: str | None = None,
) -> Profile:
    """Find which operators and modules spend the energy of a PyTorch step.

    Args:
        step: A function of no arguments. It is called many times, and then its tensors, optimizers, schedulers and
            random generators are put back as they were. The `measure` windows that it opens become its phases.
        model: The module whose submodules name the rows.
        device: An index from `powerbench devices`, a UUID, a PCI address or "sim". The default is the one in use.
        out: The run's folder, which must be new or empty. The default is a dated one under runs/.
        calls: The calls in each of the step's 12 batches, after 9 to warm up and trace it. By default they fill half a
            second, or whole periods of the power's oscillation for a step that reaches the power limit.
        counts: The work of one step, such as {"tokens": 512}.
        per: The unit of work that the tables go by. The default is the first one counted.

    Returns:
        The stored profile. Its tables give joules for one step. docs/profile.md lists the columns.

    Example:
        >>> import torch
        >>> model, x = torch.nn.Linear(512, 512), torch.ones(512, 512)
        >>> profile = powerbench.profile(lambda: model(x), model=model, device="sim", counts={"rows": 512})
        >>> round(profile.step_energy_j / profile.joules_per["rows"])
        512
    """
    from powerbench.profiler.request import ProfileRequest

    # The step may change the working directory.
    home = Path.cwd()
    request = ProfileRequest(None if device is None else str(device), Path(out) if out else None, calls, per)
    return Profile(home / request.of_step(step, model, counts))
