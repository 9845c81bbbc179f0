"""Presents a crossover's results, for the terminal and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from powerbench.core.formats import printable, quantity
from powerbench.crossover.contenders import Contender, compare_devices
from powerbench.report import documents, text
from powerbench.results.records import RunResult
from powerbench.workloads.gemm.cell import GemmCell

_LEGEND = (
    "Kernel is the device's own time. A call is one op on the host's clock, with its launch and its transfer. A device "
    "wins from a size if, there and at every larger one, each of its trials beats each of the baseline's by 1%."
)


def document(path: Path, runs: Sequence[RunResult]) -> documents.Document:
    """Return what --json prints for the crossover in the folder `path`, whose first run is the baseline."""
    return {
        "run": str(path),
        "workload": "pi" if _first_gemm_cell(runs[0]) is None else "gemm",
        "complete": all(run.complete for run in runs),
        "damage": [f"{run.path.name}/{note}" for run in runs for note in run.damage],
        "devices": [
            {**documents.device(run.manifest.devices[0]), "backend": run.manifest.backend, "run": str(run.path)}
            | asdict(contender)
            for run, contender in zip(runs, compare_devices(runs), strict=True)
        ],
    }


def render(runs: Sequence[RunResult]) -> str:
    """Return a crossover as text: each device's table of costs, then where each beats the first run, the baseline."""
    contenders = compare_devices(runs)
    flags = text.caveats(flag for contender in contenders for size in contender.sizes for flag in size.flags)
    wins = [
        _wins_lines(run, contender, runs[0], contenders[0])
        for run, contender in zip(runs[1:], contenders[1:], strict=True)
    ]
    return text.blocks(
        text.simulated_notice(run.manifest.devices[0] for run in runs),
        *map(_cost_table, runs, contenders),
        *wins,
        text.paragraph(_LEGEND),
        text.advice(flags),
    )


def _first_gemm_cell(run: RunResult) -> GemmCell | None:
    """Return the first GEMM of a run's plan, or None if it has none, as in a crossover of Pi."""
    cells = run.manifest.plan.cells if run.manifest.plan else ()
    return next((cell for cell in cells if isinstance(cell, GemmCell)), None)


def _device_label(run: RunResult) -> str:
    """Return the name of a run's device, with its backend. The start of its UUID tells cards of one model apart."""
    device = run.manifest.devices[0]
    short_uuid = f"{device.uuid[:12]}, " if device.uuid else ""
    return f"{device.name} ({short_uuid}{run.manifest.backend})"


def _cost_table(run: RunResult, contender: Contender) -> list[str]:
    """Return the lines of one device's title and table, which has a row of times and energy for each size."""
    gemm = _first_gemm_cell(run)
    rows = [
        (
            f"{result.size:,}",
            quantity(result.transfer_s if run.manifest.backend != "cpu" else None, "s"),
            quantity(result.kernel_s, "s"),
            quantity(result.call_s, "s"),
            quantity(result.energy_per_op_j, "J"),
            text.flag_names(result.flags),
        )
        for result in contender.sizes
    ]
    work = f"GEMM in {gemm.op.engine.label}" if gemm else "Pi"
    title = f"{_device_label(run)}: {work}."
    if contender.compile_s:
        title += f" Compiling takes {quantity(contender.compile_s, 's')}."
    if not run.complete:
        title += f" INCOMPLETE: `powerbench run --resume` finishes {run.path}."
    header = ("side" if gemm else "points", "transfer", "kernel", "call", "energy/op", "flags")
    table = text.table(header, rows, left=(header.index("flags"),))
    return [*text.paragraph(title), *text.damage_notes(run.damage), "", *table]


def _wins_lines(run: RunResult, contender: Contender, baseline_run: RunResult, baseline: Contender) -> list[str]:
    """Return the lines that say from which size one device beats the baseline, for each kind of cost."""
    wins = contender.wins_from
    assert wins is not None

    def in_words(size: int | None) -> str:
        """Return a winning size as a phrase, such as "from 1,000 points"."""
        if size is None:
            return "not clearly, even at the largest size"
        if size == contender.sizes[0].size:
            return "at every size"
        return f"from a side of {size:,}" if _first_gemm_cell(run) else f"from {size:,} points"

    if not _has_energy(baseline):
        in_energy = f"unknown, since {baseline_run.manifest.devices[0].name} has no sensor"
    elif not _has_energy(contender):
        in_energy = f"unknown, since {run.manifest.devices[0].name} has no sensor"
    else:
        in_energy = in_words(wins.energy)
    rows = {
        "in kernel time": in_words(wins.kernel),
        "in a call": in_words(wins.call),
        "in a call with compiling": in_words(wins.first_call),
        "in energy": in_energy,
    }
    lines = [f"  {cost:<26}{verdict}" for cost, verdict in rows.items()]
    return [*text.paragraph(f"{_device_label(run)} beats {_device_label(baseline_run)}:"), *map(printable, lines)]


def _has_energy(contender: Contender) -> bool:
    """Return whether a device's energy was measured at any size."""
    return any(result.energy_per_op_j is not None for result in contender.sizes)
