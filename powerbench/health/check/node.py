"""Measures every GPU of this node at once, each in a process of its own, and adds their nights to a history."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import day, printable
from powerbench.health.check.processes import NoAnswer, ask
from powerbench.health.check.worker import Inventory, ListedGpu, ListRequest, MeasureRequest
from powerbench.health.history import History, this_host
from powerbench.health.nights import Night, Status


def check_node(history: History, wanted: Sequence[str], backend: str | None, timeout_s: float) -> list[str]:
    """Adds tonight to the history. Returns the GPUs that got a night, the missing ones included."""
    host, now = this_host(), time.time()
    simulated = [name.lower() for name in wanted] == ["sim"]
    expected = [night for night in history.last_seen_on(host) if night.simulated == simulated]
    (answer,) = ask([ListRequest(list(wanted), host)], timeout_s)
    if isinstance(answer, NoAnswer):
        problem = f"the GPUs could not be listed: {answer.detail}"
        if not expected or (wanted and not simulated):
            raise PowerbenchError(problem)
        nights = [_without_figures(each, now, answer.status, problem) for each in expected]
    else:
        inventory = msgspec.json.decode(answer, type=Inventory)
        nights = _missing(history, inventory, expected, host)
        if inventory.refusal:
            for night in nights:
                history.add_latest(night)
            raise PowerbenchError(inventory.refusal)
        nights += _measure_all(history, inventory.gpus, backend, host, timeout_s)
    if not nights:
        raise PowerbenchError("no GPU is visible. Run `powerbench doctor`, or try `--device sim`.")
    for night in nights:
        history.add_latest(night)
    return [night.gpu for night in nights]


def _missing(history: History, inventory: Inventory, expected: Sequence[Night], host: str) -> list[Night]:
    """A night for each GPU that the host had and no longer has, or that was lost before any check saw it."""
    nights, now = [], time.time()
    for each in expected if inventory.present is not None else ():
        if each.gpu not in (inventory.present or ()) and not each.gpu.endswith("-cpu"):
            gone = f"{host} had it on {day(each.at)}, and no longer lists it"
            nights.append(_without_figures(each, now, "missing", each.detail if each.status == "missing" else gone))
    for index in inventory.lost[len(nights) :]:
        if not history.read(gpu := f"{host}-lost-{index}", recent=True).nights:
            detail = f"NVML counted a GPU {index} on {day(now)} that it could not reach. Accept this once it is mended"
            nights.append(Night(at=now, gpu=gpu, name="NVIDIA GPU", host=host, status="missing", detail=detail))
    return nights


def _without_figures(last: Night, now: float, status: Status, detail: str | None) -> Night:
    return Night(
        at=now, gpu=last.gpu, name=last.name, host=last.host, simulated=last.simulated, status=status, detail=detail
    )


def _measure_all(
    history: History, gpus: Sequence[ListedGpu], backend: str | None, host: str, timeout_s: float
) -> list[Night]:
    requests = [MeasureRequest(gpu, _blank(gpu, host), backend, bytes(history.new_run(gpu.gpu))) for gpu in gpus]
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


def _blank(listed: ListedGpu, host: str) -> Night:
    """A night with what is known of a GPU before it is measured."""
    name, simulated = printable(listed.device.name), listed.device.simulated
    night = Night(at=time.time(), gpu=listed.gpu, name=name, host=host, status="not-run", simulated=simulated)
    if sensor := listed.device.sensor:
        return replace(night, driver=sensor.driver, vbios=sensor.vbios, limit_w=sensor.power_limit_w)
    return night
