"""Turns a request for a run, new or resumed, into one that is ready to start."""

import platform
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from powerbench.campaign.built_in import BUILT_IN, EARLIER
from powerbench.campaign.footprint import Footprint, footprint
from powerbench.campaign.plan_check import plan_from
from powerbench.campaign.plan_file import PlanSource, read_plan
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.plans import resolve
from powerbench.campaign.rig import Rig, choice_of, choose_rig
from powerbench.campaign.runner import Chores, Progress, Runner
from powerbench.core.cell import UnknownCell
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.core.response import SensorModel
from powerbench.core.run import FORMAT_VERSION, Manifest
from powerbench.store.calibrations import model_for
from powerbench.store.files import new_directory
from powerbench.store.reader import open_run
from powerbench.store.writer import RunWriter
from powerbench.workloads.table import workload_of

PlanChange = Callable[[PlanFile], PlanFile]
"""What a command's options do to a plan."""


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to start."""

    rig: Rig
    plan: Plan
    manifest: Manifest
    out: Path | None

    @property
    def footprint(self) -> Footprint:
        return footprint(self.plan, self.rig.sensor is not None)

    def directory(self) -> Path:
        """Where the run goes. For a new run, this makes the directory."""
        if self.out is not None and self.manifest.stretches:
            return self.out
        return new_directory(self.out, self.plan.name)

    def carry_out(self, path: Path, progress: Progress = lambda *_: None, chores: Chores = ()) -> None:
        if self.manifest.stretches and _is_finished(path, self.plan):
            return
        with closing(RunWriter(path, self.manifest, self.rig.clock)) as writer:
            Runner(self.rig, self.plan, self.manifest.models[0], writer, chores).run(progress)


def _is_finished(path: Path, plan: Plan) -> bool:
    """Resuming such a run must add no readings, which would move its figures."""
    stored = open_run(path)
    return not stored.damage.notes and {trial.step for trial in stored.trials}.issuperset(plan.steps())


def prepare(
    source: PlanSource | None,
    device: str | None,
    backend: str | None,
    out: Path | None,
    resume: bool,
    change: PlanChange | None = None,
    sensor: str | None = None,
) -> Prepared:
    if resume:
        if out is None and isinstance(source, str | Path) and Path(source).is_dir():
            out, source = Path(source), None
        if out is None:
            raise PowerbenchError("name the run to resume: powerbench run --resume DIR")
        if source is None and change is not None:
            raise PowerbenchError("--resume finishes the plan as it began. Leave out the options that change it.")
        return _resumed(source, device, backend, out, change, sensor)
    name, file = read_plan("quick" if source is None else source)
    return prepare_file(name, change(file) if change else file, device, backend, out, sensor)


def prepare_file(
    name: str, file: PlanFile, device: str | None, backend: str | None, out: Path | None, sensor: str | None = None
) -> Prepared:
    by_default = device is None and backend != "cpu"
    return prepare_on(choose_rig(device, backend, sensor), name, file, out, by_default=by_default)


def prepare_on(
    rig: Rig, name: str, file: PlanFile, out: Path | None, first_round: int = 0, by_default: bool = False
) -> Prepared:
    model = model_for(rig.device)
    plan = replace(resolve(printable(name), file, rig, model), first_round=first_round)
    manifest = Manifest(FORMAT_VERSION, "plan", (rig.device,), (model,), (), plan, rig.backend, by_default)
    return Prepared(rig, plan, manifest, out)


def _resumed(
    source: PlanSource | None,
    device: str | None,
    backend: str | None,
    out: Path,
    change: PlanChange | None,
    sensor: str | None,
) -> Prepared:
    stored = open_run(out)
    manifest, began_on = stored.manifest, stored.manifest.devices[0]
    if manifest.plan is None or manifest.imported:
        raise PowerbenchError(f"{out} is a recording or an import, which has no plan to finish")
    for cell in manifest.plan.cells:
        if isinstance(cell, UnknownCell):
            raise PowerbenchError(f"{out} has the workload `{cell.tag}`, which this powerbench cannot run")
    same = choice_of(began_on)
    if sensor is None and began_on.sensor and began_on.sensor.fields:
        sensor = f"dcgmi:{','.join(map(str, began_on.sensor.fields))}"
    try:
        rig = workload_of(manifest.plan.cells[0]).reopened(manifest, device or same)
        rig = rig or choose_rig(device or same, backend or manifest.backend, sensor)
    except DeviceError as error:
        raise DeviceError(f"{out} began on {_describe(began_on)}, and only that can finish it: {error}") from error
    refuse_another_rig(out, manifest, rig)
    if source is not None and not _began_with(source, change, rig, manifest.plan, manifest.models[0]):
        named = source if isinstance(source, str | Path) else "the dict"
        raise PowerbenchError(
            f"{named} is not the plan that {out} began with. Leave it out to finish that one, or start a new run."
        )
    return Prepared(rig, manifest.plan, manifest, stored.path)


def refuse_another_rig(out: Path, manifest: Manifest, rig: Rig) -> None:
    """A run is finished only on what it began on."""
    began_on = manifest.devices[0]
    differences = {
        "device": (_describe(began_on), _describe(rig.device)),
        "backend": (manifest.backend, rig.backend),
        "sensor": (began_on.sensor and began_on.sensor.name, rig.device.sensor and rig.device.sensor.name),
    }
    if began_on.uuid is None:
        differences["host"] = manifest.stretches[0].host, platform.node()
    if began_on.sensor and rig.device.sensor:
        differences["DCGM fields"] = str(began_on.sensor.fields), str(rig.device.sensor.fields)
        differences["driver"] = began_on.sensor.driver, rig.device.sensor.driver
        differences["power limit"] = (f"{began_on.sensor.power_limit_w} W", f"{rig.device.sensor.power_limit_w} W")
    for what, (then, now) in differences.items():
        if then != now:
            raise PowerbenchError(f"{out} began with the {what} {then}, and this is {now}. Start a new run.")


def _began_with(source: PlanSource, change: PlanChange | None, rig: Rig, stored: Plan, model: SensorModel) -> bool:
    """Whether a run began with this plan, as it is now or as the first release had it."""

    def resolved(file: PlanFile) -> Plan:
        return resolve(stored.name, change(file) if change else file, rig, model)

    name, file = read_plan(source)
    if resolved(file) == stored:
        return True
    if isinstance(source, str) and source in EARLIER:
        file = plan_from(BUILT_IN[name] | EARLIER[name])
    if file.short_trials and stored.rest_s is None:
        # Its short trials were longer, and cells at rest had no lengths of their own.
        settle_s = stored.settle_s if file.settle_s is None else file.settle_s
        file = replace(file, short_trials=False, settle_s=settle_s, count_s=file.count_s or stored.count_s)
    return resolved(file) == stored


def _describe(device: Device) -> str:
    identity = device.mig_uuid or device.uuid or device.pci
    return f"{device.name} ({identity})" if identity else device.name
