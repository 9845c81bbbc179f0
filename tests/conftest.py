import compileall
import os
import shutil
import signal
import subprocess
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# Set before NumPy loads. The workers already fill the cores, and a second BLAS thread only spins.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
_PROGRAMS = {
    "chromium": ["chromium"],
    "prometheus": ["prometheus", "promtool", "prometheus-node-exporter"],
    "slurm": ["slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"],
}


@cache
def _missing(marker):
    """Why tests with this marker cannot run here, or None."""
    from powerbench.backends.discovery import all_devices, nvidia_devices
    from powerbench.core.errors import DeviceError

    if marker in _PROGRAMS:
        absent = [name for name in _PROGRAMS[marker] if not shutil.which(name)]
        if (
            marker == "slurm"
            and not absent
            and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode
        ):
            return "no right to make a network namespace"
        return f"no {absent[0]} on the PATH" if absent else None
    if marker == "llamacpp":
        if not shutil.which("llama-server"):
            return "no llama-server on the PATH"
        return None if Path(os.environ.get("POWERBENCH_TESTS_GGUF", "")).is_file() else "no POWERBENCH_TESTS_GGUF"
    if marker == "gpu":
        return None if any(device.backends for device in nvidia_devices()) else "no NVIDIA GPU with a CUDA extra"
    if marker == "pycuda":
        return None if any("pycuda" in each.backends for each in nvidia_devices()) else "no NVIDIA GPU with PyCUDA"
    if marker == "opencl":
        return None if any("opencl" in device.backends for device in all_devices()) else "no OpenCL device"
    try:
        from powerbench.backends.nvrtc import compile_cubin

        compile_cubin("", 90)
    except (ImportError, DeviceError) as error:
        return f"no NVRTC: {error}"
    return None


def pytest_configure(config):
    # A script's background job ignores SIGINT. Commands would inherit that, and the tests of Ctrl-C would hang.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Under PYTHONDONTWRITEBYTECODE, as in many containers, every command would compile the package anew.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(config.rootpath / "powerbench", quiet=2)


def pytest_collection_modifyitems(items):
    # Slurm's tests are the longest, and mostly wait. Started last, they would hold up the end with the cores idle.
    items.sort(key=lambda item: not item.get_closest_marker("slurm"))


def pytest_runtest_setup(item):
    for marker in ("gpu", "pycuda", "opencl", "nvrtc", "llamacpp", *_PROGRAMS):
        if item.get_closest_marker(marker) and (reason := _missing(marker)):
            if marker in os.environ.get("POWERBENCH_TESTS_REQUIRE", "").split(","):
                pytest.fail(f"{marker} tests are required here, and there is {reason}")
            pytest.skip(reason)


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POWERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("POWERBENCH_SYSFS", str(tmp_path / "sys"))
    monkeypatch.delenv("POWERBENCH_SIM", raising=False)


@pytest.fixture
def opened():
    """Opens a page at a phone's width, once it is known to be silent, offline and no wider than its window."""
    from playwright.sync_api import sync_playwright

    def open_page(path):
        page, complaints, requests = browser.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(path).resolve().as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (1200, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (complaints, requests) == ([], [page.url])
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield open_page
