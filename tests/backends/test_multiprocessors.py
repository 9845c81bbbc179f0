"""A card's number of multiprocessors is CUDA's count, or else follows from its lanes and its architecture."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from powerbench.core.device import Device
from powerbench.workloads.gemm.planning import multiprocessors_of
from tests.support import ROOT, python

UUID = "GPU-11111111-1111-1111-1111-111111111111"


@pytest.mark.parametrize(
    ("name", "capability", "lanes", "multiprocessors"),
    [
        ("K40", 35, 2880, 15),
        ("M40", 52, 3072, 24),
        ("P100", 60, 3584, 56),
        ("P40", 61, 3840, 30),
        ("TX2", 62, 256, 2),
        ("V100", 70, 5120, 80),
        ("Xavier", 72, 512, 8),
        ("T4", 75, 2560, 40),
        ("A100", 80, 6912, 108),
        ("RTX 3090", 86, 10496, 82),
        ("L4", 89, 7424, 58),
        ("H100", 90, 16896, 132),
        ("RTX 5090", 120, 21760, 170),
        ("MI210", None, 6656, 104),
    ],
)
def test_a_card_that_cuda_did_not_count_has_the_size_on_its_data_sheet(name, capability, lanes, multiprocessors):
    assert multiprocessors_of(Device(name, "gpu", capability=capability, lanes=lanes)) == multiprocessors


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="no C compiler for Linux")
@pytest.mark.parametrize("card", [{}, {"lacks": ["NumGpuCores"]}, {"mig": 1}], ids=["whole", "old driver", "split"])
def test_a_run_asks_cuda_in_a_child_process_and_a_measurement_does_not_ask(card):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", ROOT / "tests/standins/libcuda.c"], check=True)
    code = """
import json, os
from powerbench.backends import discovery
from powerbench.campaign.rig import choose_rig
from powerbench.meter.targets import find_targets
from powerbench.workloads.gemm.planning import multiprocessors_of
discovery.is_installed = lambda backend: True
find_targets(())
asked_to_measure = os.path.exists("log")
print(json.dumps([multiprocessors_of(choose_rig(None, None).device), asked_to_measure, os.getpid()]))
"""
    machine = {"LD_LIBRARY_PATH": str(Path.cwd()), "STANDIN_SMS": "30", "STANDIN_LOG": "log"}
    multiprocessors, asked_to_measure, pid = json.loads(python(code, cards=[card | {"uuid": UUID}], **machine))
    pids, visible = zip(*map(str.split, Path("log").read_text().splitlines()), strict=True)
    assert (multiprocessors, str(pid) in pids) == (30, False)
    # Only CUDA lists the slices of a card that is split, so there it is asked in any case.
    assert asked_to_measure == ("mig" in card)
    assert "mig" in card or visible == (UUID,)
