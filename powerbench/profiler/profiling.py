"""From a step to a stored profile: warms the step up, finds its device, and has it measured."""

import inspect
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing, suppress
from pathlib import Path
from types import FunctionType

import torch

from powerbench.campaign.rig import SensedDevice
from powerbench.core.clock import HostClock
from powerbench.core.counts import Counts
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.formats import listing
from powerbench.profiler.capture import Capture
from powerbench.profiler.measuring import Measuring
from powerbench.profiler.players import CudaPlayer, Player
from powerbench.profiler.simulated import SimPlayer
from powerbench.profiler.state import Step
from powerbench.profiler.watching import watch
from powerbench.sensors.registry import open_sensors
from powerbench.store.files import new_directory
from powerbench.usercode.devices import device_of
from powerbench.usercode.sites import Site, Sites


def store_profile(
    name: str,
    function: Callable[[], object],
    counts: Counts,
    model: object,
    calls: int | None,
    named: Device | None,
    out: Path | None,
    tell: Callable[[str], None],
) -> Path:
    """Returns the run's folder. What the step raises comes through as it is."""
    if model is not None and not isinstance(model, torch.nn.Module):
        raise PowerbenchError(f"model is a torch.nn.Module, not a {type(model).__name__}")
    distributed = torch.distributed
    if (
        calls is None
        and distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    ):
        raise PowerbenchError("every rank must call the step equally often. Give each the same `calls` (--calls).")
    step, census, home = Step(function), Capture(), Path.cwd()
    with ExitStack() as exits:
        exits.enter_context(step.handling_ctrl_c())
        tell("Warming up")
        call_s = _warmed_up_s(step)
        simulated = SimPlayer() if named is not None and named.simulated else None
        watch(step, model, simulated.charging(census) if simulated else census)
        player = _player(census, simulated, named, exits)
        # The step may have changed the working directory.
        with chdir(home):
            path = new_directory(out, name)
        measuring = Measuring(name, counts, player, home / path, exits, tell)
        measuring.step(step, calls, call_s)
        measuring.operators(step, model, census)
    return path


def _warmed_up_s(step: Step) -> float:
    """The shortest of three calls. The first ones compile, tune, and make the optimizer's state."""
    seconds = []
    for _ in range(3):
        began_s, output = time.perf_counter(), step()
        if isinstance(output, FunctionType) or inspect.iscoroutine(output) or inspect.isgenerator(output):
            with suppress(AttributeError):
                output.close()  # type: ignore[union-attr]
            raise PowerbenchError(
                f"the step returns a {type(output).__name__}, whose work has not run. Give the function that does it."
            )
        del output
        if torch.cuda.is_initialized():
            for ordinal in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
                torch.cuda.synchronize(ordinal)
        seconds.append(time.perf_counter() - began_s)
    return max(min(seconds), 1e-6)


def _player(census: Capture, simulated: SimPlayer | None, named: Device | None, exits: ExitStack) -> Player:
    if not census.devices:
        raise PowerbenchError(
            "the step ran no PyTorch operator on its own thread. For other work, use `bench` or `measure`."
        )
    gpus = [each for each in census.devices if each.type != "cpu"]
    if len(gpus) > 1 or any(each.type != "cuda" or torch.version.hip for each in gpus):
        raise DeviceError(
            f"the step runs on {listing(sorted(map(str, gpus)))}, and a profile is of one NVIDIA GPU or of the CPU. "
            "Use `measure` for the step as a whole."
        )
    if gpus and named is not None and (named.simulated or named.kind == "cpu"):
        raise DeviceError(f"the step runs on {gpus[0]}, and not on {named.name}. Name no device.")
    if simulated is not None:
        return simulated
    site = Site(HostClock())
    if gpus:
        exits.enter_context(torch.cuda.device(gpus[0]))
        site = exits.enter_context(closing(Sites())).of([torch.empty(1, device=gpus[0])])
    elif named is not None and named.kind != "cpu":
        raise DeviceError(f"the step runs on the CPU, and not on {named.name}. Move its tensors, or name no device.")
    device = device_of([site], named)
    (sensor,) = open_sensors([device], site.clock, None)
    rig = SensedDevice(device, site.backend, site.clock, sensor)
    return CudaPlayer(rig, site, gpus[0]) if gpus else Player(rig, site, torch.device("cpu"))
