"""Turns the flags of Bench4GPU's Pi benchmark into a run."""

import platform
import re
from collections.abc import Callable
from pathlib import Path

from powerbench.backends.discovery import all_devices
from powerbench.campaign.plan_check import plan_from
from powerbench.campaign.prepare import Prepared, prepare_file
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.workloads.pi.counts import counts
from powerbench.workloads.pi.planning import MOST_SAMPLES


def prepare_bench4gpu(
    alu: str | None,
    device_number: int,
    api: str,
    style: str,
    iterations: str,
    jobs: range,
    redo: int,
    outside: bool,
    out: Path | None,
    tell: Callable[[str], None],
) -> tuple[Prepared, str]:
    """Prepare the run that Bench4GPU's flags ask for, and return it with the name that Bench4GPU gives its files."""
    api = _match_choice("-g", api, "CUDA", "OpenCL")
    style = _match_choice("-p", style, "Blocks", "Threads", "Hybrid")
    alu = alu and _match_choice("-a", alu, "CPU", "GPU", "ACCELERATOR")
    samples, *more = counts(iterations, "-i", MOST_SAMPLES)
    if more:
        raise PowerbenchError("-i takes one number. `powerbench pi --samples` takes a range.")
    if not jobs:
        raise PowerbenchError(f"-e {jobs.stop - 1} is below -s {jobs.start}")
    if api == "CUDA" and (alu == "CPU" or not (alu or device_number)):
        tell("CUDA runs on GPUs alone, so -a is GPU.")
        alu = "GPU"
    index, alu = _choose_device(alu, device_number)
    table = {"samples": samples, "generator": "mwc", "style": style.lower()}
    table["jobs"] = f"{jobs.start}..{jobs.stop - 1}+{jobs.step}"
    file = plan_from({"rounds": redo, "short_trials": True, "recompile": outside, "pi": [table]})
    host = re.sub(r"[^\w.-]", "_", platform.node())
    parts = alu, api, style, jobs.start, jobs.stop - 1, f"{samples:08d}", f"Device{device_number}"
    stem = "_".join(map(str, ("Pi", *parts, "OutMetro" if outside else "InMetro", host)))
    return prepare_file("bench4gpu", file, str(index), api.lower(), out), stem


def _match_choice(flag: str, text: str, *names: str) -> str:
    """Return the one of `names` that a flag's value spells in any case, or refuse the value."""
    for name in names:
        if name.lower() == text.lower():
            return name
    raise PowerbenchError(f"{flag} cannot be {text[:40]!r}. Choose from {', '.join(names)}.")


def _choose_device(alu: str | None, number: int) -> tuple[int, str]:
    """Return the index and the kind of the device that Bench4GPU's -a and -d choose.

    Its devices are numbered from 1, and 0 is the first of the kind `alu`.
    """
    kinds = [device.kind.upper() for device in all_devices()]
    kind = alu or "CPU"
    if number == 0 and kind in kinds:
        return kinds.index(kind), kind
    if 0 < number <= len(kinds) and alu in (None, kinds[number - 1]):
        return number - 1, kinds[number - 1]
    wanted = (alu or "device") + (f" with the number {number}" if number else "")
    raise DeviceError(f"there is no {wanted}. `powerbench bench4gpu -h` lists the devices.")
