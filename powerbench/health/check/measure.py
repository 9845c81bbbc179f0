"""Runs the nightly plan on one GPU, and reduces the run to the few figures that a history keeps."""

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
from powerbench.health.check.worker import ListedGpu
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
_OF_ANY_TRIAL = {Flag.FOREIGN_PROCESS, Flag.SAMPLER_DIED}


class _BusyError(PowerbenchError):
    """Somebody else is using the GPU."""


_STATUSES: dict[type[PowerbenchError], Status] = {
    _BusyError: "busy",
    WrongResultError: "wrong-results",
    SensorError: "sensor-lost",
    DeviceError: "gpu-error",
    PowerbenchError: "not-run",
}


def measure(listed: ListedGpu, night: Night, backend: str | None, path: Path) -> Night:
    """Fills in `night`, and stores its run at `path`. Whatever goes wrong becomes its status."""
    spec = specs_from_environment()[int(listed.choice)] if listed.device.simulated else None
    try:
        rig = choose_rig(listed.choice, backend) if spec is None else sim_rig(SimGpu(spec, SimClock(spec.speed)))
        night = _measured(rig, night, path)
    except PowerbenchError as error:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        # A missing backend is a fault of the installation.
        started = path.exists() or status == "busy"
        night = replace(night, status=status if started else "not-run", detail=printable(str(error))[:500])
    errors = {} if spec is None else {"remap_pending": 0, "remap_failed": 0} | spec.memory_errors
    if listed.device.is_nvidia and spec is None:
        with suppress(SensorError):
            errors = cards.memory_errors(listed.gpu)
    return replace(night, errors=errors, run=path.name if path.exists() else None)


def _measured(rig: Rig, night: Night, path: Path) -> Night:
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
    result, setup = derive(open_run(path)), setup_of(rig.backend, prepared.plan.cells)
    return replace(night, status="measured", setup=setup, values=_values(result), flags=_flags(result))


def _refuse_if_used(rig: Rig, ours: int) -> None:
    if rig.sensor is not None and Source.PROCESSES in rig.sensor.info.sources:
        others = max(count for _, _, count in rig.sensor.read(Source.PROCESSES)) - ours
        if others > 0:
            raise _BusyError(
                "another process began to use it, so the check stopped"
                if ours
                else f"other processes hold it ({others:.0f}), so it was not loaded"
            )


def _values(result: RunResult) -> dict[str, Value]:
    found: dict[str, Value] = {}

    def keep(key: str, value: float | None, cell: CellResult) -> None:
        if value and value > 0:
            found[key] = _value(value, cell.temp_c, cell.power_w)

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

    idle, load = ([each for each in result.trials if bool(each.trial.ops) == loaded] for loaded in (False, True))
    (cool_c, idle_w), (warm_c, load_w) = _temp_and_power(idle), _temp_and_power(load)
    rise_c = warm_c - cool_c if warm_c and cool_c is not None else 0.0
    if rise_c >= LEAST_RISE_C and idle_w and load_w and load_w > 1.2 * idle_w:
        found["c_per_w"] = _value(rise_c / (load_w - idle_w), warm_c, load_w)
    return found


def _flags(result: RunResult) -> tuple[Flag, ...]:
    loads = [each for each in result.trials if each.trial.ops]
    counts = Counter(flag for each in loads for flag in each.energy.flags)
    anywhere = _OF_ANY_TRIAL.intersection(flag for each in result.trials for flag in each.energy.flags)
    return in_order(anywhere | {flag for flag, count in counts.items() if 2 * count >= len(loads)})


def _temp_and_power(trials: Sequence[TrialResult]) -> tuple[float | None, float | None]:
    return known_mean([each.energy.temp_c for each in trials]), known_mean([each.energy.power_w for each in trials])


def _value(value: float, temp_c: float | None, power_w: float | None) -> Value:
    return Value(float(f"{value:.6g}"), temp_c and round(temp_c, 2), power_w and float(f"{power_w:.6g}"))
