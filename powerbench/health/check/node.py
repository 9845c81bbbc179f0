"""Measures every GPU of this node at once, each in a process of its own, and adds their nights to a history."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import day, printable
from powerbench.health.check.messages import Inventory, ListedGpu, ListRequest, MeasureRequest
from powerbench.health.check.processes import NoAnswer, ask
from powerbench.health.history import History, this_host
from powerbench.health.nights import Night, Status


def check_node(history: History, wanted: Sequence[str], backend: str | None, timeout_s: float) -> list[str]:
    """Check this node's GPUs, or the `wanted` ones, and add a night for each to the history.

    Return the UUIDs of the GPUs that got a night, the missing ones included.
    """
    host = this_host()
    now = time.time()
    simulated = [name.lower() for name in wanted] == ["sim"]
    expected = [night for night in history.last_seen_on(host) if night.simulated == simulated]
    (answer,) = ask([ListRequest(list(wanted), host)], timeout_s)
    if isinstance(answer, NoAnswer):
        problem = f"the GPUs could not be listed: {answer.detail}"
        if not expected or (wanted and not simulated):
            raise PowerbenchError(problem)
        nights = [_unmeasured_night(last, now, answer.status, problem) for last in expected]
    else:
        inventory = msgspec.json.decode(answer, type=Inventory)
        nights = _missing_nights(history, inventory, expected, host)
        if inventory.refusal:
            for night in nights:
                history.add_latest(night)
            raise PowerbenchError(inventory.refusal)
        nights += _measure_all(history, inventory.gpus, backend=backend, host=host, timeout_s=timeout_s)
    if not nights:
        raise PowerbenchError("no GPU is visible. Run `powerbench doctor`, or try `--device sim`.")
    for night in nights:
        history.add_latest(night)
    return [night.gpu for night in nights]


def _missing_nights(history: History, inventory: Inventory, expected: Sequence[Night], host: str) -> list[Night]:
    """Return a night for each GPU that the host had and no longer has, or that was lost before any check saw it."""
    now = time.time()
    nights = []
    if inventory.present is not None:
        for last in expected:
            if last.gpu not in inventory.present and not last.gpu.endswith("-cpu"):
                newly_gone = f"{host} had it on {day(last.at)}, and no longer lists it"
                detail = last.detail if last.status == "missing" else newly_gone
                nights.append(_unmeasured_night(last, now, "missing", detail))
    # The cards that NVML cannot reach are first taken to be those that are known to be missing.
    for index in inventory.lost[len(nights) :]:
        gpu = f"{host}-lost-{index}"
        if not history.read(gpu, recent=True).nights:
            detail = f"NVML counted a GPU {index} on {day(now)} that it could not reach. Accept this once it is mended"
            nights.append(Night(at=now, gpu=gpu, name="NVIDIA GPU", host=host, status="missing", detail=detail))
    return nights


def _unmeasured_night(last: Night, now: float, status: Status, detail: str | None) -> Night:
    """Return a new night with a status and no values, for the GPU whose last night is given."""
    return Night(
        at=now, gpu=last.gpu, name=last.name, host=last.host, simulated=last.simulated, status=status, detail=detail
    )


def _measure_all(
    history: History, gpus: Sequence[ListedGpu], *, backend: str | None, host: str, timeout_s: float
) -> list[Night]:
    """Measure these GPUs at once, each in a worker, and return a night for each whether or not its worker answered."""
    requests = [
        MeasureRequest(listed=gpu, night=_blank_night(gpu, host), backend=backend, run=bytes(history.new_run(gpu.gpu)))
        for gpu in gpus
    ]
    nights = []
    for request, answer in zip(requests, ask(requests, timeout_s), strict=True):
        if isinstance(answer, NoAnswer):
            night = replace(request.night, status=answer.status, detail=answer.detail)
        else:
            try:
                night = msgspec.json.decode(answer, type=Night)
            except msgspec.DecodeError as error:
                night = replace(request.night, detail=f"its figures are not valid: {error}")
        is_spare = history.spare is not None and Path(os.fsdecode(request.run)).is_relative_to(history.spare)
        nights.append(replace(night, run=None) if is_spare else night)
    return nights


def _blank_night(listed: ListedGpu, host: str) -> Night:
    """Return a night with what is known of a GPU before it is measured."""
    device = listed.device
    night = Night(
        at=time.time(),
        gpu=listed.gpu,
        name=printable(device.name),
        host=host,
        status="not-run",
        simulated=device.simulated,
    )
    if device.sensor is None:
        return night
    return replace(night, driver=device.sensor.driver, vbios=device.sensor.vbios, limit_w=device.sensor.power_limit_w)
