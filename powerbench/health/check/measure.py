"""Runs the nightly plan on one GPU, and reduces the run to the few values that a history keeps."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from powerbench.campaign.plan_file import read_plan
from powerbench.campaign.prepare import prepare_on
from powerbench.campaign.rig import Rig, choose_rig, sim_rig
from powerbench.core.device import Source
from powerbench.core.errors import DeviceError, PowerbenchError, SensorError, WrongResultError
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import printable
from powerbench.health.check.messages import LONGEST_DETAIL, ListedGpu
from powerbench.health.nights import Night, Status, Value
from powerbench.health.setup import setup_of
from powerbench.health.verdicts import LEAST_RISE_C
from powerbench.results.derive import derive
from powerbench.results.records import CellResult, RunResult, TrialResult
from powerbench.sensors import cards
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import specs_from_environment
from powerbench.stats.intervals import known_mean
from powerbench.store.reader import open_run

_BUSY_PERCENT = 5
"""The utilization from which a GPU is taken to be in use, even if NVML lists no process on it."""
_LEAST_LOAD_OVER_IDLE = 1.2
"""The rise in temperature is divided by that in power, and is kept only if the loads draw this multiple of idle."""
_FLAGS_OF_ANY_TRIAL = {Flag.FOREIGN_PROCESS, Flag.SAMPLER_DIED}
"""The flags that a night gets if even one trial has them."""


class _BusyError(PowerbenchError):
    """Somebody else is using the GPU."""


_STATUSES: dict[type[PowerbenchError], Status] = {
    _BusyError: "busy",
    WrongResultError: "wrong-results",
    SensorError: "sensor-lost",
    DeviceError: "gpu-error",
    PowerbenchError: "not-run",
}
"""A night's status after each kind of error. The first that matches counts."""


def measure(listed: ListedGpu, night: Night, backend: str | None, path: Path) -> Night:
    """Check one GPU, store its run at `path`, and return `night` filled in. An error becomes the night's status."""
    spec = specs_from_environment()[int(listed.choice)] if listed.device.simulated else None
    try:
        rig = choose_rig(listed.choice, backend) if spec is None else sim_rig(SimGpu(spec, SimClock(spec.speed)))
        night = _run_nightly_plan(rig, night, path)
    except PowerbenchError as error:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        # A missing backend is a fault of the installation.
        started = path.exists() or status == "busy"
        night = replace(night, status=status if started else "not-run", detail=printable(str(error))[:LONGEST_DETAIL])
    errors = {} if spec is None else {"remap_pending": 0, "remap_failed": 0} | spec.memory_errors
    if listed.device.is_nvidia and spec is None:
        with suppress(SensorError):
            errors = cards.memory_errors(listed.gpu)
    return replace(night, errors=errors, run=path.name if path.exists() else None)


def _run_nightly_plan(rig: Rig, night: Night, path: Path) -> Night:
    """Run the nightly plan on a GPU that is free, store it at `path`, and return `night` with its values."""
    device = rig.device
    if device.mig_uuid:
        raise PowerbenchError("it is split by MIG, so its power is shared with slices that are not ours")
    if device.shares_card:
        raise PowerbenchError("it is one part of a card, so its power is shared with the other parts")
    _refuse_if_used(rig, ours=0)
    percent = cards.utilization(str(device.uuid)) if device.is_nvidia and not device.simulated else 0
    if percent >= _BUSY_PERCENT:
        raise _BusyError(f"it is {percent}% busy with work that is not ours, so it was not loaded")
    prepared = prepare_on(rig, *read_plan("nightly"), path)
    prepared.carry_out(prepared.directory(), lambda *_: _refuse_if_used(rig, ours=1))
    if device.is_nvidia and device.sensor is None:
        raise SensorError("NVML gives no power for it")
    result = derive(open_run(path))
    setup = setup_of(rig.backend, prepared.plan.cells)
    return replace(night, status="measured", setup=setup, values=_night_values(result), flags=_night_flags(result))


def _refuse_if_used(rig: Rig, ours: int) -> None:
    """Raise a _BusyError if more processes hold the GPU than the `ours` that belong to this check."""
    if rig.sensor is None or Source.PROCESSES not in rig.sensor.info.sources:
        return
    others = max(count for _, _, count in rig.sensor.read(Source.PROCESSES)) - ours
    if others > 0:
        raise _BusyError(
            "another process began to use it, so the check stopped"
            if ours
            else f"other processes hold it ({others:.0f}), so it was not loaded"
        )


def _night_values(result: RunResult) -> dict[str, Value]:
    """Return the value of each metric that a run of the nightly plan measured, by the metric's key."""
    values: dict[str, Value] = {}

    def keep(key: str, value: float | None, cell: CellResult) -> None:
        """Keep a value that is known and positive, with its cell's temperature and power."""
        if value and value > 0:
            values[key] = _rounded_value(value, cell.temp_c, cell.power_w)

    for cell in result.cells.values():
        rate = cell.ops_per_s or 0.0
        if cell.experiment == "context":
            keep("idle_w", cell.power_w, cell)
        elif cell.workload == "pi":
            keep("pi_j", cell.energy_per_op_j, cell)
            keep("pi_per_s", cell.own["samples_per_s"], cell)
        elif cell.workload == "memory":
            keep("memory_j", cell.energy_per_op_j, cell)
            # Each word is read and written.
            keep("bytes_per_s", 2 * cell.columns()["size_bytes"] * rate, cell)
        elif cell.regime == "uncapped":
            keep("gemm_j", cell.energy_per_op_j, cell)
        elif cell.regime == "full":
            keep("capped_flops", 2 * math.prod(cell.columns()[side] for side in "mnk") * rate, cell)

    heating = _heating(result.trials)
    if heating:
        values["c_per_w"] = heating
    return values


def _heating(trials: Sequence[TrialResult]) -> Value | None:
    """Return the °C that the loads add to idle for each watt that they add, or None if either rise is too small."""
    idle_c, idle_w = _mean_temp_and_power([result for result in trials if not result.trial.ops])
    load_c, load_w = _mean_temp_and_power([result for result in trials if result.trial.ops])
    rise_c = load_c - idle_c if load_c and idle_c is not None else 0.0
    if rise_c >= LEAST_RISE_C and idle_w and load_w and load_w > _LEAST_LOAD_OVER_IDLE * idle_w:
        return _rounded_value(rise_c / (load_w - idle_w), load_c, load_w)
    return None


def _night_flags(run: RunResult) -> tuple[Flag, ...]:
    """Return the flags that at least half of a run's trials under load have, and the gravest ones of any trial."""
    loads = [result for result in run.trials if result.trial.ops]
    counts = Counter(flag for result in loads for flag in result.energy.flags)
    common = {flag for flag, count in counts.items() if 2 * count >= len(loads)}
    grave = _FLAGS_OF_ANY_TRIAL.intersection(flag for result in run.trials for flag in result.energy.flags)
    return in_order(grave | common)


def _mean_temp_and_power(trials: Sequence[TrialResult]) -> tuple[float | None, float | None]:
    """Return the mean °C and the mean watts of some trials. Either is None if no trial has it."""
    energies = [result.energy for result in trials]
    return known_mean([energy.temp_c for energy in energies]), known_mean([energy.power_w for energy in energies])


def _rounded_value(value: float, temp_c: float | None, power_w: float | None) -> Value:
    """Return a value with its temperature and power, rounded to keep a history's lines short."""
    return Value(
        value=float(f"{value:.6g}"),
        temp_c=None if temp_c is None else round(temp_c, 2),
        power_w=None if power_w is None else float(f"{power_w:.6g}"),
    )
