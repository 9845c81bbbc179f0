"""Turns a request for a run, new or resumed, into one that is ready to start."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from powerbench.campaign.footprint import Footprint, footprint
from powerbench.campaign.plan_file import PlanSource, read_plan
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.plans import resolve
from powerbench.campaign.rig import Rig, SensedDevice, choice_of, choose_rig
from powerbench.campaign.runner import Chores, run_plan
from powerbench.campaign.session import Progress, Session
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
from powerbench.store.stored_run import StoredRun

PlanChange = Callable[[PlanFile], PlanFile]
"""A function that applies a command's options to a plan."""


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to start. One that is resumed has the manifest that it stored."""

    rig: SensedDevice
    plan: Plan
    manifest: Manifest
    out: Path | None

    @property
    def footprint(self) -> Footprint:
        """The time and the memory that the run is expected to take."""
        return footprint(self.plan, self.rig.sensor is not None)

    def directory(self) -> Path:
        """Return the run's folder. For a new run, this makes it."""
        if self.out is not None and self.manifest.stretches:
            return self.out
        return new_directory(self.out, self.plan.name)

    def carry_out(self, path: Path, progress: Progress = lambda *_: None, chores: Chores = ()) -> None:
        """Measure into the folder `path` every trial that it does not have yet."""
        if self.manifest.stretches and _is_finished(path, self.plan):
            return
        with Session(self.rig, self.manifest, path) as session:
            self._measure(session, progress, chores)

    def _measure(self, session: Session, progress: Progress, chores: Chores) -> None:
        """Run the plan's remaining trials in an open session. A subclass may queue them in another way."""
        assert isinstance(self.rig, Rig)
        run_plan(session, self.rig, progress, chores)


def _is_finished(path: Path, plan: Plan) -> bool:
    """Whether a stored run has every trial, undamaged. To resume it would add readings, and so move its results."""
    stored = open_run(path)
    return not stored.damage.notes and {trial.step for trial in stored.trials}.issuperset(plan.steps())


def prepare_file(
    name: str, file: PlanFile, device: str | None, backend: str | None, out: Path | None, sensor: str | None = None
) -> Prepared:
    """Return a new run of a plan, on the device, backend and sensor that were asked for."""
    by_default = device is None and backend != "cpu"
    return prepare_on(choose_rig(device, backend, sensor), name, file, out, by_default=by_default)


def prepare_on(
    rig: Rig, name: str, file: PlanFile, out: Path | None, first_round: int = 0, by_default: bool = False
) -> Prepared:
    """Return a new run of a plan on an open rig. `by_default` says that the user named no device."""
    model = model_for(rig.device)
    plan = replace(resolve(printable(name), file, rig, model), first_round=first_round)
    manifest = Manifest(
        format=FORMAT_VERSION,
        kind="plan",
        devices=(rig.device,),
        models=(model,),
        plan=plan,
        backend=rig.backend,
        device_was_default=by_default,
    )
    return Prepared(rig, plan, manifest, out)


def prepare_resumed(
    stored: StoredRun,
    source: PlanSource | None,
    device: str | None,
    backend: str | None,
    change: PlanChange | None,
    sensor: str | None,
) -> Prepared:
    """Return a stopped run of a plan, ready to go on. Raise PowerbenchError if the hardware or the plan differs."""
    manifest = stored.manifest
    began_on = manifest.devices[0]
    out = stored.path
    assert manifest.plan is not None
    for cell in manifest.plan.cells:
        if isinstance(cell, UnknownCell):
            raise PowerbenchError(f"{out} has the workload `{cell.tag}`, which this powerbench cannot run")
    if sensor is None and began_on.sensor and began_on.sensor.fields:
        sensor = f"dcgmi:{','.join(map(str, began_on.sensor.fields))}"
    try:
        rig = choose_rig(device or choice_of(began_on), backend or manifest.backend, sensor)
    except DeviceError as error:
        raise DeviceError(f"{out} began on {_describe(began_on)}, and only that can finish it: {error}") from error
    refuse_another_rig(out, manifest, rig)
    if source is not None and not _began_with(source, change, rig, manifest.plan, manifest.models[0]):
        name = source if isinstance(source, str | Path) else "the dict"
        raise PowerbenchError(
            f"{name} is not the plan that {out} began with. Leave it out to finish that one, or start a new run."
        )
    return Prepared(rig, manifest.plan, manifest, out)


def refuse_another_rig(out: Path, manifest: Manifest, rig: SensedDevice) -> None:
    """Raise PowerbenchError unless a rig has the device, backend and sensor that the run `out` began on."""
    began_on = manifest.devices[0]
    then_and_now = {
        "device": (_describe(began_on), _describe(rig.device)),
        "backend": (manifest.backend, rig.backend),
        "sensor": (began_on.sensor and began_on.sensor.name, rig.device.sensor and rig.device.sensor.name),
    }
    if began_on.uuid is None:
        then_and_now["host"] = manifest.stretches[0].host, platform.node()
    if began_on.sensor and rig.device.sensor:
        then_and_now["DCGM fields"] = str(began_on.sensor.fields), str(rig.device.sensor.fields)
        then_and_now["driver"] = began_on.sensor.driver, rig.device.sensor.driver
        then_and_now["power limit"] = (f"{began_on.sensor.power_limit_w} W", f"{rig.device.sensor.power_limit_w} W")
    for aspect, (then, now) in then_and_now.items():
        if then != now:
            raise PowerbenchError(f"{out} began with the {aspect} {then}, and this is {now}. Start a new run.")


def _began_with(source: PlanSource, change: PlanChange | None, rig: Rig, stored: Plan, model: SensorModel) -> bool:
    """Whether a plan, with its options applied, is the one that a run stored."""
    _, file = read_plan(source)
    if change:
        file = change(file)
    return replace(resolve(stored.name, file, rig, model), first_round=stored.first_round) == stored


def _describe(device: Device) -> str:
    """Return a device's name, with its UUID or PCI address in brackets if it has one."""
    identity = device.mig_uuid or device.uuid or device.pci
    return f"{device.name} ({identity})" if identity else device.name
