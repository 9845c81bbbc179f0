"""Goes from a step to a stored profile: warms the step up, finds its device, and has it measured."""

import time
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing
from pathlib import Path

import torch

from powerbench.campaign.rig import SensedDevice
from powerbench.core.clock import HostClock
from powerbench.core.counts import Counts
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.formats import listing
from powerbench.profiler.capture import Capture
from powerbench.profiler.measuring import ProfileTrials
from powerbench.profiler.players import CudaPlayer, Player
from powerbench.profiler.simulated import SimPlayer
from powerbench.profiler.snapshot import restoring_state
from powerbench.profiler.torch_internals import wait_for_gpus
from powerbench.profiler.user_step import UserStep
from powerbench.profiler.versions import require_watchable_step
from powerbench.profiler.watching import watch
from powerbench.sensors.registry import open_sensors
from powerbench.store.files import new_directory
from powerbench.usercode.deferred import refuse_deferred_work
from powerbench.usercode.devices import device_of
from powerbench.usercode.sites import Site, Sites

_WARM_UP_CALLS = 3
"""The first calls compile, tune, and make the optimizer's state."""


def store_profile(
    name: str,
    function: Callable[[], object],
    counts: Counts,
    model: object,
    calls: int | None,
    named_device: Device | None,
    out: Path | None,
    tell: Callable[[str], None],
) -> Path:
    """Measure a step and its operators into a new run, and return its folder. What the step raises comes through.

    The step's state ends as it began. `named_device` is the device that the user asked for, if any, and `tell` is told
    of each stage.
    """
    if model is not None and not isinstance(model, torch.nn.Module):
        raise PowerbenchError(f"model is a torch.nn.Module, not a {type(model).__name__}")
    if calls is None and _has_several_ranks():
        raise PowerbenchError("every rank must call the step equally often. Give each the same `calls` (--calls).")
    require_watchable_step()
    step = UserStep(function, calls)
    first_capture = Capture()
    start_directory = Path.cwd()
    with ExitStack() as exits:
        exits.enter_context(step.handling_ctrl_c())
        tell("Saving the step's state")
        exits.enter_context(restoring_state(step, model))
        exits.enter_context(step.windows.collecting())
        tell("Warming up")
        call_s = _warm_up(step)
        # The step itself may have called `torch.compile`.
        require_watchable_step()
        simulated = SimPlayer() if named_device is not None and named_device.simulated else None
        watch(step, model, simulated.also_costing(first_capture) if simulated else first_capture)
        player = _choose_player(first_capture, simulated, named_device, exits)
        # The step may have changed the working directory.
        with chdir(start_directory):
            path = new_directory(out, name)
        trials = ProfileTrials(name, counts, player, start_directory / path, exits, tell)
        trials.measure_step(step, calls, call_s)
        trials.measure_operators(step, model, first_capture)
    return path


def _has_several_ranks() -> bool:
    """Whether this process is one of several in a PyTorch process group."""
    distributed = torch.distributed
    return bool(distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1)


def _warm_up(step: UserStep) -> float:
    """Call the step a few times, and return the seconds of its shortest call. Refuse one that defers its work."""
    calls_s = []
    for _ in range(_WARM_UP_CALLS):
        began_s = time.perf_counter()
        output = step()
        try:
            refuse_deferred_work(output)
        except PowerbenchError as error:
            raise PowerbenchError(f"the step cannot be profiled: {error}") from None
        del output
        wait_for_gpus()
        calls_s.append(time.perf_counter() - began_s)
    return max(min(calls_s), 1e-6)


def _choose_player(
    first_capture: Capture, simulated: SimPlayer | None, named_device: Device | None, exits: ExitStack
) -> Player:
    """Return the player for the device that the step ran on: a CUDA GPU, the CPU or the simulated GPU.

    Raise DeviceError if that is not the one that the user named, or is not one that can be profiled.
    """
    if not first_capture.devices:
        raise PowerbenchError(
            "the step ran no PyTorch operator on its own thread. For other work, use `bench` or `measure`."
        )
    gpus = [device for device in first_capture.devices if device.type != "cpu"]
    if len(gpus) > 1 or any(gpu.type != "cuda" or torch.version.hip for gpu in gpus):
        raise DeviceError(
            f"the step runs on {listing(sorted(map(str, gpus)))}, and a profile is of one NVIDIA GPU or of the CPU. "
            "Use `measure` for the step as a whole."
        )
    if gpus and named_device is not None and (named_device.simulated or named_device.kind == "cpu"):
        raise DeviceError(f"the step runs on {gpus[0]}, and not on {named_device.name}. Name no device.")
    if simulated is not None:
        return simulated
    site = Site(HostClock())
    if gpus:
        exits.enter_context(torch.cuda.device(gpus[0]))
        site = exits.enter_context(closing(Sites())).of([torch.empty(1, device=gpus[0])])
    elif named_device is not None and named_device.kind != "cpu":
        raise DeviceError(
            f"the step runs on the CPU, and not on {named_device.name}. Move its tensors, or name no device."
        )
    device = device_of([site], named_device)
    (sensor,) = open_sensors([device], site.clock, None)
    rig = SensedDevice(device, site.backend, site.clock, sensor)
    return CudaPlayer(rig, site, gpus[0]) if gpus else Player(rig, site, torch.device("cpu"))
