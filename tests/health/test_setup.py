"""A baseline belongs to the work that was measured, and not to the words for it."""

import json
import time
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from powerbench.health.history import History
from powerbench.health.setup import setup_of, work_key
from powerbench.starting import prepare
from powerbench.store.reader import open_run
from tests.support import DATA, ROOT, cli_json

SIM_LABEL = (
    "sim; 1,048,576 points on 64×256 items, by mwc64 in fp32; 256³ in fp16 on tensor cores, uncapped regime on 32 SMs; "
    "256³ in fp16 on tensor cores, full regime; 1 MiB"
)
"""As the first release wrote it."""


def nightly(device, backend=None):
    return prepare("nightly", device, backend, None, resume=False).plan.cells


def with_first_kernel(cells):
    return [replace(cell, kernel_revision=1) if cell.tag == "gemm" else cell for cell in cells]


@pytest.mark.parametrize(
    ("label", "status", "checks"), [(SIM_LABEL, 0, 5), (SIM_LABEL.replace("32 SMs", "16 SMs"), 3, 0)]
)
def test_a_released_history_keeps_its_baseline_unless_the_work_changed(label, status, checks):
    """The nights have the figures that the released plan gave, in its three long rounds."""
    check = ("check", "--history", "history", "--device", "sim")
    released = DATA / "format-1" / "fleet-history" / "SIM-n1-0-0" / "n1.jsonl"
    night = json.loads(released.read_text(encoding="utf-8")) | {"gpu": "SIM-0", "setup": label}
    (file := Path("history", "SIM-0", "n1.jsonl")).parent.mkdir(parents=True)
    file.write_text("".join(json.dumps(night | {"at": time.time() - 86_400 * age}) + "\n" for age in range(5, 0, -1)))
    assert cli_json(*check, status=status)["gpus"][0]["baseline_checks"] == checks


def test_the_h100s_labels_stand_for_the_cells_of_its_runs():
    gpu = max((history := History(ROOT / "results" / "h100-nightly")).gpus())
    night = history.read(gpu).nights[0]
    cells = open_run(history.path / gpu / "runs" / night.run).manifest.plan.cells
    assert work_key(night.setup) == work_key(setup_of("cuda", cells)) != work_key(setup_of("pycuda", cells))


@pytest.mark.parametrize(
    ("backend", "kernel"), [("cpu", ""), pytest.param("opencl", " in the tiled kernel", marks=pytest.mark.opencl)]
)
def test_other_backends_labels(backend, kernel):
    cells = with_first_kernel(nightly("cpu", backend))
    label = f"{backend}; 1,048,576 points on {cells[0].groups}×256 items, by mwc64 in fp32; 256³ in fp32{kernel}"
    assert work_key(f"{label}, full regime; 1 MiB") == work_key(setup_of(backend, cells))


@pytest.mark.opencl
def test_nights_with_the_first_tiled_kernel_are_no_baseline_for_a_faster_one():
    cells = nightly("cpu", "opencl")
    assert work_key(setup_of("opencl", with_first_kernel(cells))) != work_key(setup_of("opencl", cells))


def test_a_label_that_rounded_a_small_cards_size():
    *others, memory = nightly("sim")
    setup = setup_of("sim", [*others, replace(memory, size_bytes=1009 << 20)])
    same, other = (work_key(SIM_LABEL.replace("1 MiB", size)) for size in ("1010 MiB", "1 GiB"))
    assert same == work_key(setup) != other


def test_a_later_field_counts_only_when_it_is_set():
    memory = nightly("sim")[-1]
    later = msgspec.defstruct("Later", [("stride", int, 1)], bases=(type(memory),), tag="flip", frozen=True)
    same, other = (setup_of("sim", [later(**msgspec.structs.asdict(memory), stride=stride)]) for stride in (1, 2))
    assert same == setup_of("sim", [memory]) != other
    assert work_key(setup_of("sim", [replace(memory, bits=8)])) != work_key(same)
