import shlex
import sys

import pytest

from powerbench.backends.registry import install_command
from powerbench.core import extras
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.health import doctor
from tests.support import cli, cli_json

CPU = Device("cpu", "cpu", backends=("cpu",))
CARD = Device("card", "gpu", "GPU-none")
POWER_CALLS = ["Samples", "TotalEnergyConsumption", "FieldValues", "PowerUsage"]


def cannot_compile(*_):
    raise DeviceError("unknown target CPU")


@pytest.mark.parametrize(
    ("problem", "machine", "linux", "windows"),
    [
        ("no-driver", {"cuda_driver_version": lambda: None}, "--gpus all", "driver"),
        ("no-visible-gpu", {"all_devices": lambda: [CPU]}, "Slurm", "CUDA_VISIBLE_DEVICES"),
        ("no-extra", {"is_installed": lambda name: name != "cuda"}, "cuda-bindings", "cuda-bindings"),
        ("no-opencl-platform", {}, "pocl-opencl-icd", "vendor's driver"),
        ("no-icd-file", {"_has_nvidia_opencl": lambda _: True}, "OCL_ICD_VENDORS", "nvopencl64.dll"),
        ("cannot-compile", {"open_backend": cannot_compile}, "pocl", "Update"),
    ],
)
def test_each_problem_is_told_apart_and_has_a_cure_for_each_system(monkeypatch, problem, machine, linux, windows):
    usual = {
        "cuda_driver_version": lambda: (13, 0),
        "all_devices": lambda: [CARD, CPU],
        "is_installed": lambda _: True,
        "_has_nvidia_opencl": lambda _: False,
    }
    for name, function in (usual | machine).items():
        monkeypatch.setattr(doctor, name, function)
    background = {None, "no-sensor", "sensor-unreadable", "no-opencl-platform"}
    for on_windows, cure in ((False, linux), (True, windows)):
        found = {finding.problem: finding.cure for finding in doctor.diagnose(on_windows)}
        assert cure in found[problem]
        assert set(found) - background <= {problem}


@pytest.mark.parametrize(
    ("card", "problem"),
    [({}, None), ({"lacks": POWER_CALLS}, "sensor-unsupported"), ({"refuses": POWER_CALLS}, "sensor-unreadable")],
)
def test_an_unsupported_sensor_is_not_an_unreadable_one(card, problem):
    findings = {finding["subject"]: finding for finding in cli_json("doctor", cards=[card])["findings"]}
    assert findings["Stand-in 0, sensor"]["problem"] == problem


@pytest.mark.opencl
def test_the_real_opencl_is_probed_and_its_absence_seen(tmp_path, monkeypatch):
    assert "opencl: builds and runs the kernels" in cli("doctor").stdout
    # Set but empty, it makes the loader write outside its memory.
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    hidden = cli_json("doctor", OCL_ICD_VENDORS=str(tmp_path))
    assert {"no-opencl-platform", "no-icd-file"} & {finding["problem"] for finding in hidden["findings"]}


@pytest.mark.parametrize("checkout", [True, False])
def test_an_extra_is_advised_by_its_packages_for_the_running_python(monkeypatch, tmp_path, checkout):
    if not checkout:
        metadata = tmp_path / "powerbench-0.1.0.dist-info" / "METADATA"
        metadata.parent.mkdir()
        metadata.write_text(
            "Name: powerbench\nRequires-Dist: numpy>=2.0\nRequires-Dist: pyopencl>=2024.2.7; extra == 'opencl'\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(extras, "_PROJECT", tmp_path / "pyproject.toml")
    assert shlex.split(install_command("opencl")) == [sys.executable, "-m", "pip", "install", "pyopencl>=2024.2.7"]
