import os
import shutil
from functools import cache

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@cache
def _missing(marker):
    """Why tests with this marker cannot run here, or None."""
    from powerbench.backends.discovery import all_devices, nvidia_devices
    from powerbench.records.errors import DeviceError

    if marker == "chromium":
        return None if shutil.which("chromium") else "no chromium on the PATH"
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


def pytest_runtest_setup(item):
    for marker in ("gpu", "pycuda", "opencl", "nvrtc", "chromium"):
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
