"""Compiles CUDA source at run time. It needs NVRTC's wheel, and no driver."""

from typing import Any

from cuda.bindings import nvrtc

from powerbench.backends.cuda_wheels import preload
from powerbench.core.cuda_driver import OLDEST_FOR_CUDA_13, cuda_driver_version
from powerbench.core.errors import DeviceError
from powerbench.core.extras import pip_command


def compile_cubin(source: str, architecture: int) -> bytes:
    """Compile CUDA source to machine code for an architecture, such as 90. Unlike PTX, it loads on older drivers."""
    preload("nvrtc")
    try:
        _check_version(nvrtc.nvrtcVersion()[1], architecture)
        program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    except RuntimeError as error:
        raise DeviceError(f"NVRTC did not load: {str(error).splitlines()[0]}") from error
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode()]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = b" " * _checked(nvrtc.nvrtcGetProgramLogSize(program))
            nvrtc.nvrtcGetProgramLog(program, log)
            reason = log.decode(errors="replace").strip("\0 \n")
            raise DeviceError(f"NVRTC cannot compile for sm_{architecture}: {reason}")
        cubin: bytes = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _check_version(major: int, architecture: int) -> None:
    """Raise DeviceError if this major version of NVRTC has dropped the card, or is newer than the driver."""
    driver = cuda_driver_version()
    if major >= 13 and architecture < OLDEST_FOR_CUDA_13:
        reason = f"which has dropped this card (sm_{architecture})"
    elif driver is not None and major > driver[0]:
        reason = f"and the driver runs only CUDA {driver[0]}"
    else:
        return
    raise DeviceError(f"CUDA {major}'s NVRTC is loaded, {reason}. Install CUDA 12's: {pip_command('cuda12')}")


def _checked(answer: tuple[Any, ...]) -> Any:
    """Return the value in the answer of a call to NVRTC. Raises DeviceError if its status is not success."""
    if answer[0]:
        raise DeviceError(f"NVRTC failed: {answer[0].name}")
    return answer[-1]
