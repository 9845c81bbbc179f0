"""Every backend passes the same tests."""

from contextlib import closing
from dataclasses import asdict
from itertools import cycle

import numpy as np
import pytest
from msgspec.structs import replace

from powerbench.backends.kernel_jobs import KERNELS
from powerbench.campaign.plan_schema import evenly_spaced
from powerbench.core.clock import HostClock
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.workloads.costs.resources import dtype_of, resources_of
from powerbench.workloads.costs.tiles import TRAFFIC_KERNELS
from powerbench.workloads.costs.vector import vector_kernel
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.engines import SUM_TYPES, TILED, engines
from powerbench.workloads.gemm.experiments import EXPERIMENTS
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.work import Gemm, tiled_kernel
from powerbench.workloads.memory.work import KERNEL as FLIP
from powerbench.workloads.memory.work import Memory
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.generators import GENERATORS
from powerbench.workloads.pi.work import Pi, pi_kernel

CLOCK = HostClock()


@pytest.mark.parametrize(
    ("m", "n", "k", "sms"),
    [(64, 64, 64, None), (8, 8, 300, None), (33, 17, 50, None), (1, 1, 1, None), (300, 129, 21, 2)],
)
def test_gemm_is_a_times_b_transposed(backend, name, device, m, n, k, sms):
    rng = np.random.default_rng(0)
    for engine in engines(name, device):
        first, second = ([rng.integers(-4, 5, (rows, k)) for rows in (m, n)] for _ in range(2))
        stored = FORMATS[engine.dtype].storage
        with closing(backend.load(Gemm(*(x.astype(stored) for x in first), engine, sms))) as job:
            job.submit(2)()
            np.testing.assert_array_equal(job.output(), first[0] @ first[1].T, str(engine))
            job.refill(*(x.astype(stored) for x in second))
            job.submit(2)()
            np.testing.assert_array_equal(job.output(), second[0] @ second[1].T, str(engine))
            assert job.output().dtype == SUM_TYPES[engine.accumulate]


def test_every_engine_passes_its_check_on_every_experiment(backend, name, device):
    for engine in engines(name, device):
        blank = GemmCell(experiment="baseline", parameter=None, size=(144, 80, 272), **asdict(engine))
        with closing(backend.load(Gemm.of(blank, 0))) as job:
            for experiment, definition in EXPERIMENTS.items():
                for parameter in evenly_spaced(definition.sweep(FORMATS[engine.dtype]), 4) or [None]:
                    gemm = Gemm.of(replace(blank, experiment=experiment, parameter=parameter), 1)
                    job.refill(gemm.a, gemm.b)
                    job.submit(1)()
                    assert gemm.check(job.output()).bits == gemm.bits


@pytest.mark.parametrize("words", [1, 1023, 70_001])
def test_memory_is_filled_and_flipped(backend, words):
    with closing(backend.load(Memory(words, 0xFF, 0x1F))) as job:
        assert np.unique(job.output()).tolist() == [0xFFFFFFFF]
        job.submit(3)()
        assert np.unique(job.output()).tolist() == [0xFFFFFFE0]


def test_device_times_lie_on_the_host_clock(backend):
    with closing(backend.load(Pi(PiCell(samples=2**20, groups=16, group_size=64), 1))) as job:
        before_ns = CLOCK.now_ns()
        first, second = (wait() for wait in [job.submit(3), job.submit(3)])
        after_ns = CLOCK.now_ns()
    slack_ns = 2_000_000
    assert before_ns - slack_ns < first.start_ns < first.end_ns <= second.start_ns + 10_000 < after_ns + slack_ns
    assert second.end_ns < after_ns + slack_ns


@pytest.mark.nvrtc
@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_every_kernel_compiles_as_cuda(architecture):
    from powerbench.backends.nvrtc import compile_cubin

    kernels = [FLIP, *map(tiled_kernel, TILED), *map(pi_kernel, GENERATORS, cycle(("fp32", "fp64", "int32", "int64")))]
    vector_units = [
        name for name in resources_of("cuda", Device("", "gpu", capability=architecture)) if "vector" in name
    ]
    kernels += [*TRAFFIC_KERNELS.values(), *(vector_kernel(dtype_of(name)) for name in vector_units)]
    assert {kernel.files[-1] for kernel in kernels} == {path.name for path in KERNELS.glob("*.c")}
    for kernel in kernels:
        cubin = compile_cubin(kernel.source(architecture), architecture)
        assert cubin.startswith(b"\x7fELF")
        assert f".text.{kernel.name}\0".encode() in cubin


@pytest.mark.nvrtc
def test_a_compile_error_is_reported_with_its_log():
    from powerbench.backends.nvrtc import compile_cubin

    with pytest.raises(DeviceError, match="nonsense"):
        compile_cubin("nonsense here;", 90)


@pytest.mark.parametrize(
    ("card", "capability", "tensor_types"),
    [
        ("Tesla P100", 60, ""),
        ("Tesla V100", 70, "fp16"),
        ("NVIDIA GeForce GTX 1660", 75, ""),
        ("Tesla T4", 75, "fp16 int8"),
        ("NVIDIA A100", 80, "fp16 bf16 tf32 int8 fp64"),
        ("NVIDIA L40", 89, "fp16 bf16 tf32 fp8 int8"),
        ("NVIDIA H100", 90, "fp16 bf16 tf32 fp8 int8 fp64"),
    ],
)
def test_a_card_offers_the_tensor_types_of_its_generation(card, capability, tensor_types):
    offered = engines("cuda", Device(card, "gpu", capability=capability))
    assert {engine.dtype for engine in offered if engine.unit == "tensor"} == set(tensor_types.split())
