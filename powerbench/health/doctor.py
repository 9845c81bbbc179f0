"""Finds what is missing for measuring, and says how to get it."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from powerbench.backends.discovery import all_devices
from powerbench.backends.registry import CUDA_BACKENDS, install_command, is_installed, open_backend
from powerbench.core.clock import HostClock
from powerbench.core.cuda_driver import cuda_driver_version
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError, SensorError, WrongResultError
from powerbench.core.formats import printable
from powerbench.sensors.cards import nvml_cards
from powerbench.sensors.registry import SENSORS, open_sensor
from powerbench.store.calibrations import model_for
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.engines import engines
from powerbench.workloads.gemm.work import Gemm
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.work import Pi

_OLDEST_CUDA = (12, 0)
_NVIDIA_OPENCL = "libnvidia-opencl.so.1"
_CURES = {
    "no-driver": "Install NVIDIA's driver, 525 or later. In a container, start it with `--gpus all`.",
    "no-visible-gpu": "Check CUDA_VISIBLE_DEVICES, and in a Slurm job ask for `--gpus`.",
    "no-opencl-platform": "Install your GPU's OpenCL driver; for the CPU, `apt install pocl-opencl-icd`.",
    "no-icd-file": f"mkdir -p ~/.icd && echo {_NVIDIA_OPENCL} > ~/.icd/nvidia.icd && export OCL_ICD_VENDORS=~/.icd",
    "cannot-compile": "Update this device's OpenCL driver. PoCL from PyPI fails on recent CPUs: `pip uninstall "
    "pocl-binary-distribution`, then `apt install pocl-opencl-icd`.",
    "sensor-unreadable": "Check that the device is awake, and that its driver is loaded.",
    "no-sensor": "Energy needs a sensor that powerbench knows. Virtual machines often hide them. Timings still work.",
}
"""The cure for each problem that does not bring its own."""
_WINDOWS_CURES = _CURES | {
    "no-driver": "Install NVIDIA's driver, 528 or later.",
    "no-visible-gpu": "Check CUDA_VISIBLE_DEVICES.",
    "no-opencl-platform": "Install your GPU vendor's driver, which includes OpenCL.",
    "no-icd-file": "Reinstall NVIDIA's driver, which registers nvopencl64.dll with the OpenCL loader.",
    "cannot-compile": "Update this device's driver.",
    "no-sensor": "On Windows only NVIDIA GPUs' sensors are read. Timings still work.",
}


@dataclass(frozen=True)
class SetupCheck:
    """One line of `doctor`: something that works, or a problem and its cure."""

    subject: str
    problem: str | None
    """A stable name for what is wrong. None if nothing is."""
    detail: str
    cure: str | None = None


def diagnose(windows: bool = sys.platform == "win32") -> list[SetupCheck]:
    """Check the drivers and sensors, and run a small kernel on every backend, since one may not compile."""
    devices = all_devices()
    checks = [*_check_cuda(devices), *_check_opencl(devices, windows)]
    for device in devices:
        checks += [_check_kernels(device, backend) for backend in device.backends]
        checks.append(_check_sensor(device))
    checks += _check_services()
    cures = _WINDOWS_CURES if windows else _CURES
    return [replace(check, cure=check.cure or cures.get(check.problem or "")) for check in checks]


def render_checks(checks: Sequence[SetupCheck]) -> str:
    """Return what `doctor` prints: a line for each check, and under each problem its cure."""
    lines = []
    for check in checks:
        lines.append(printable(f"{'missing' if check.problem else 'ok':<8} {check.subject}: {check.detail}"))
        if check.cure:
            lines.append(f"{'':<8} {check.cure}")
    return "\n".join(lines)


def _check_cuda(devices: list[Device]) -> Iterator[SetupCheck]:
    """Check that NVIDIA's driver is new enough, that it shows a GPU, and that the CUDA extra is installed."""
    version = cuda_driver_version()
    if version is None or version < _OLDEST_CUDA:
        detail = "none was found" if version is None else f"it runs only CUDA {version[0]}.{version[1]}"
        yield SetupCheck("NVIDIA driver", "no-driver", detail)
        return
    yield SetupCheck("NVIDIA driver", None, f"runs CUDA {version[0]}.{version[1]}")
    if not any(device.is_nvidia for device in devices):
        yield SetupCheck("NVIDIA GPU", "no-visible-gpu", f"none is visible, of {len(nvml_cards()[0])} on this machine")
    if not is_installed("cuda"):
        yield SetupCheck("CUDA extra", "no-extra", "not installed", install_command("cuda"))


def _check_opencl(devices: list[Device], windows: bool) -> Iterator[SetupCheck]:
    """Yield what keeps OpenCL from finding a device: a missing extra, `.icd` file or platform."""
    if not is_installed("opencl"):
        yield SetupCheck("OpenCL extra", "no-extra", "not installed", install_command("opencl"))
        return
    cards = [device for device in devices if device.is_nvidia]
    if cards and not any("opencl" in card.backends for card in cards) and _has_nvidia_opencl(windows):
        yield SetupCheck("OpenCL", "no-icd-file", "NVIDIA's OpenCL library is here, but no .icd file names it")
    elif not any("opencl" in device.backends for device in devices):
        yield SetupCheck("OpenCL", "no-opencl-platform", "no platform was found")


def _has_nvidia_opencl(windows: bool) -> bool:
    """Whether NVIDIA's OpenCL library is on this machine, registered or not."""
    if windows:
        return any(Path("C:/Windows/System32/DriverStore/FileRepository").glob("nv*/nvopencl64.dll"))
    try:
        ctypes.CDLL(_NVIDIA_OPENCL)
    except OSError:
        return False
    return True


def _check_kernels(device: Device, backend: str) -> SetupCheck:
    """Build, run and verify a tiny Pi estimate and a tiny GEMM on one backend of a device."""
    subject = f"{device.name}, {backend}"
    engine = engines(backend, device)[0]
    workloads = (
        Pi(PiCell(samples=4096, groups=4, group_size=16), 1),
        Gemm.of(GemmCell(experiment="baseline", parameter=None, size=32, **asdict(engine)), 1),
    )
    try:
        with closing(open_backend(backend, device, HostClock())) as opened:
            for workload in workloads:
                with closing(opened.load(workload)) as job:
                    job.submit(1)()
                    workload.check(job.output())
    except WrongResultError as error:
        return SetupCheck(subject, "wrong-result", str(error), "Update the driver. If that fails, suspect the device.")
    except DeviceError as error:
        cure = f"Match the extra to the driver: {install_command(backend)}" if backend in CUDA_BACKENDS else None
        return SetupCheck(subject, "cannot-compile", str(error), cure)
    return SetupCheck(subject, None, "builds and runs the kernels")


def _check_sensor(device: Device) -> SetupCheck:
    """Check that a device's power sensor opens, and say what it gives and whether it is calibrated."""
    subject = f"{device.name}, sensor"
    try:
        info = open_sensor(device, HostClock()).info
    except SensorError as error:
        return SetupCheck(subject, error.problem, str(error), error.cure)
    calibrated = "calibrated" if model_for(device).calibrated_at else "not calibrated, so defaults apply"
    return SetupCheck(subject, None, f"{info.name} gives {', '.join(info.sources)}; {info.note or calibrated}")


def _check_services() -> Iterator[SetupCheck]:
    """Check each service that a kind of sensor needs, such as DCGM's host engine."""
    for kind in SENSORS:
        try:
            status = kind.service_status()
            if status is not None:
                yield SetupCheck(kind.name, None, status)
        except SensorError as error:
            yield SetupCheck(kind.name, error.problem, str(error), error.cure)
