"""Opens the backends by name. Each is imported only when it is opened."""

from importlib import import_module
from importlib.util import find_spec

from powerbench.backends.program import Backend
from powerbench.core.clock import Clock
from powerbench.core.cuda_driver import OLDEST_FOR_CUDA_13, cuda_driver_version
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.core.extras import pip_command
from powerbench.sensors.cards import nvml_cards

BACKENDS = {
    "cuda": ("cuda.bindings", "nvmath"),
    "pycuda": ("cuda.bindings", "pycuda"),
    "opencl": ("pyopencl",),
    "cpu": (),
}
"""This lists the modules that each backend needs. The backend `x` is the class `XBackend` in backends/x.py."""
CUDA_BACKENDS = ("cuda", "pycuda")


def is_installed(backend: str) -> bool:
    """Return whether the Python modules that a backend needs are installed, without loading the backend."""
    try:
        return all(find_spec(module) is not None for module in BACKENDS[backend])
    except ImportError:
        return False


def install_command(backend: str) -> str:
    """Return the pip command that installs what a backend needs on this machine."""
    if backend not in CUDA_BACKENDS:
        return pip_command(backend)
    old_card = any(card.capability and card.capability < OLDEST_FOR_CUDA_13 for card in nvml_cards()[0])
    cuda = "cuda12" if old_card or (cuda_driver_version() or (0, 0)) < (13, 0) else "cuda13"
    return pip_command(cuda, "pycuda") if backend == "pycuda" else pip_command(cuda)


def open_backend(backend: str, device: Device, clock: Clock) -> Backend:
    """Import a backend, and open a context on a device with it. Raises DeviceError if it does not load."""
    try:
        module = import_module(f"powerbench.backends.{backend}")
    except ImportError as error:
        raise DeviceError(f"the {backend} backend did not load: {error}. Run `powerbench doctor`.") from error
    opened: Backend = getattr(module, f"{backend.title()}Backend")(device, clock)
    return opened
