"""Prepares the same work for several devices."""

from collections.abc import Sequence

from powerbench.backends.discovery import all_devices
from powerbench.campaign.plan_check import from_options, plan_from_options
from powerbench.campaign.prepare import Prepared, prepare_file
from powerbench.campaign.rig import multicore_backend
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.workloads.gemm.entry import GemmEntry
from powerbench.workloads.pi.counts import counts
from powerbench.workloads.pi.planning import MOST_SAMPLES, PiEntry

_DEFAULT_SIZES = {"pi": "1e2..1e8x10", "gemm": "16..2048x2"}
"""Each range runs from work that is all launch overhead to work that fills a GPU."""
_LARGEST_SIZE = {"pi": MOST_SAMPLES, "gemm": 16384}
"""The most points, and the longest side, that a plan accepts."""


def prepare_crossover(
    workload: str, devices: Sequence[str], sizes: str | None, dtype: str, rounds: int
) -> list[Prepared]:
    """Return a run of the same plan for each device, ready to measure, with the baseline first.

    The baseline is a CPU, or else the first device. A device's name may end in /BACKEND. With no `devices`, every one
    that can compute takes part.
    """
    if workload not in _DEFAULT_SIZES:
        raise PowerbenchError(f"{workload[:40]!r} is not a workload. Choose pi or gemm.")
    if "," in dtype:
        raise PowerbenchError("--dtype takes one type here, so that every device does the same work")
    ranges = (sizes or _DEFAULT_SIZES[workload]).split(",")
    size_list = ",".join(map(str, counts(ranges, "--sizes", _LARGEST_SIZE[workload])))
    entry: object
    if workload == "pi":
        entry = from_options({"samples": size_list, "dtype": dtype}, PiEntry)
    else:
        entry = from_options({"size": size_list, "dtype": dtype, "regime": "full"}, GemmEntry)
    plan_file = plan_from_options({"rounds": rounds, "short_trials": True, "phases": True}, workload, entry)

    prepared = []
    for choice in devices or _usable_devices():
        device, _, backend = choice.partition("/")
        default_backend = multicore_backend(device) if workload == "pi" and not backend else None
        prepared.append(prepare_file(workload, plan_file, device, backend or default_backend, None))
    if len(prepared) < 2:
        raise DeviceError(
            ("name a second --device" if devices else "no GPU was found to set against the CPU. Give --device twice")
            + ", such as `--device cpu --device 0`, or `--device cpu/cpu --device cpu/opencl` for two backends."
        )
    return sorted(prepared, key=lambda run: run.rig.device.kind != "cpu")


def _usable_devices() -> list[str]:
    """Return the index, as --device takes it, of every device that has a backend."""
    return [str(index) for index, device in enumerate(all_devices()) if device.backends]
