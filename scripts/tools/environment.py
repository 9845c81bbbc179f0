"""Makes .venv in the checkout, with the extras that suit this machine. It needs nothing but Python.

Usage: python3 scripts/tools/environment.py

Run by itself, it makes the environment for development. start.py and run_tests.py import it.
"""

import ctypes
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / ".venv"
PYTHON = FOLDER / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
_STAMP = FOLDER / "installed.txt"
_METADATA_FILES = ("pyproject.toml", "powerbench/__init__.py")
"""The files that state the dependencies and the version. A change to either calls for a new install."""
_MAJOR, _MINOR = 75, 76
"""CUDA's names for the two parts of a compute capability."""


def cuda_extra() -> str:
    """Empty with no NVIDIA driver. CUDA 13 needs a driver for it, and has dropped the cards before Turing."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ""
    version, count, major, minor = (ctypes.c_int() for _ in range(4))
    if cuda.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return ""
    if version.value < 13000:
        return "cuda12"
    for card in range(0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value):
        cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, card)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, card)
        if (0, 0) < (major.value, minor.value) < (7, 5):
            return "cuda12"
    return "cuda13"


def prepare(development: bool) -> None:
    """Installs only if something that it needs has changed since the last time."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an old Python meets first.
        sys.exit(f"powerbench needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    cuda = cuda_extra()
    extras = ["opencl", cuda] if not development else ["opencl", "dev", cuda or "nvrtc"]
    extras = [extra for extra in extras if extra]
    metadata = b"".join((ROOT / name).read_bytes() for name in _METADATA_FILES)
    project = hashlib.sha256(str(ROOT).encode() + metadata).hexdigest()
    if PYTHON.exists() and _STAMP.exists() and {project, *extras} <= set(_STAMP.read_text().split()):
        return
    print(f"Installing powerbench[{','.join(extras)}] in {FOLDER}", file=sys.stderr, flush=True)
    install = [*_pip(), "install", "--quiet", "--disable-pip-version-check", "-e", f".[{','.join(extras)}]"]
    if subprocess.run(install, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("pip could not install powerbench. Its reason is above.")
    _STAMP.write_text("\n".join([project, *extras]))


def _pip() -> list[str]:
    own = [str(PYTHON), "-m", "pip"]
    if (PYTHON.exists() and _works([*own, "--version"])) or _works([sys.executable, "-m", "venv", str(FOLDER)]):
        return own
    # Debian and Ubuntu ship a venv that cannot install pip, though a pip outside can fill it.
    outside = [sys.executable, "-m", "pip", "--python", str(PYTHON)]
    if _works([sys.executable, "-m", "venv", "--without-pip", str(FOLDER)]) and _works([*outside, "--version"]):
        return outside
    sys.exit(f"Cannot make {FOLDER}. Check that it is writable; on Debian or Ubuntu, `apt install python3-venv`.")


def _works(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def become(*arguments: str) -> None:
    """Hand over to the environment's Python, so that signals and the exit status are its own."""
    if sys.platform == "win32":
        sys.exit(subprocess.run([PYTHON, *arguments]).returncode)
    os.execv(PYTHON, [str(PYTHON), *arguments])


if __name__ == "__main__":
    prepare(development=True)
