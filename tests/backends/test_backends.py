"""Every backend passes the same tests."""

from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest
from msgspec.structs import replace

from powerbench.backends.discovery import all_devices
from powerbench.backends.engines import TILED, engines
from powerbench.backends.pi_numpy import count_inside
from powerbench.backends.registry import open_backend
from powerbench.backends.sources import kernel_names, kernel_source
from powerbench.campaign.gemm_cells import thinned
from powerbench.records.clock import HostClock
from powerbench.records.device import Device
from powerbench.records.errors import DeviceError
from powerbench.records.plan import GemmCell
from powerbench.records.work import SUM_TYPES, GemmWork, MemoryWork, PiWork
from powerbench.workloads.experiments import EXPERIMENTS
from powerbench.workloads.gemm import Gemm
from powerbench.workloads.number_formats import FORMATS

CLOCK = HostClock()


@pytest.fixture(
    params=["cpu", pytest.param("opencl", marks=pytest.mark.opencl), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def name(request):
    return request.param


@pytest.fixture
def device(name):
    return next(device for device in all_devices() if name in device.backends)


@pytest.fixture
def backend(name, device):
    with closing(open_backend(name, device, CLOCK)) as opened:
        yield opened


def output_of(job):
    with closing(job):
        job.submit(2)()
        return job.output().copy()


@pytest.mark.parametrize(
    "work", [PiWork(1_000_003, 37, 48, 2**64 - 1), PiWork(5, 2, 8, 0), PiWork(4096, 1, 1, 7), PiWork(2**24, 64, 256, 3)]
)
def test_pi_counts_are_identical_on_every_backend(backend, work):
    np.testing.assert_array_equal(output_of(backend.pi(work)), count_inside(work, np.arange(work.items)))


def test_the_numpy_generator_follows_its_definition_in_exact_arithmetic():
    def count(seed, item, points):
        z = (seed + (item + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        state, odd = (z ^ z >> 31) >> 1 | 1, []
        for _ in range(2 * points):
            state = state % 2**32 * 4294883355 + (state >> 32)
            odd.append(2 * ((state % 2**32 ^ state >> 32) >> 9) + 1)
        return sum(x * x + y * y < 2**48 for x, y in zip(odd[::2], odd[1::2], strict=True))

    counts = count_inside(PiWork(4 * 500 + 1, 2, 2, 9), np.arange(4))
    assert counts.tolist() == [count(9, item, 501 if item == 0 else 500) for item in range(4)]


@pytest.mark.parametrize(
    ("m", "n", "k", "sms"), [(64, 64, 64, None), (33, 17, 50, None), (1, 1, 1, None), (300, 129, 21, 2)]
)
def test_gemm_is_a_times_b_transposed(backend, name, device, m, n, k, sms):
    rng = np.random.default_rng(0)
    for engine in engines(name, device):
        first, second = ([rng.integers(-4, 5, (rows, k)) for rows in (m, n)] for _ in range(2))
        stored = FORMATS[engine.dtype].storage
        with closing(backend.gemm(GemmWork(*(x.astype(stored) for x in first), engine, sms))) as job:
            job.submit(2)()
            np.testing.assert_array_equal(job.output(), first[0] @ first[1].T, str(engine))
            job.refill(*(x.astype(stored) for x in second))
            job.submit(2)()
            np.testing.assert_array_equal(job.output(), second[0] @ second[1].T, str(engine))
            assert job.output().dtype == SUM_TYPES[engine.accumulate]


def test_every_engine_passes_its_check_on_every_experiment(backend, name, device):
    for engine in engines(name, device):
        blank = GemmCell(experiment="baseline", parameter=None, size=(144, 80, 272), **asdict(engine))
        with closing(Gemm(blank, 0).load(backend)) as job:
            for experiment, definition in EXPERIMENTS.items():
                for parameter in thinned(definition.sweep(FORMATS[engine.dtype]), 4) or [None]:
                    gemm = Gemm(replace(blank, experiment=experiment, parameter=parameter), 1)
                    job.refill(gemm.work.a, gemm.work.b)
                    job.submit(1)()
                    assert gemm.check(job.output()).bits == gemm.bits


@pytest.mark.parametrize("words", [1, 1023, 70_001])
def test_memory_is_filled_and_flipped(backend, words):
    with closing(backend.memory(MemoryWork(words, 0xFF, 0x1F))) as job:
        assert np.unique(job.output()).tolist() == [0xFFFFFFFF]
        job.submit(3)()
        assert np.unique(job.output()).tolist() == [0xFFFFFFE0]


def test_device_times_lie_on_the_host_clock(backend):
    with closing(backend.pi(PiWork(2**20, 16, 64, 1))) as job:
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

    assert {"pi", "gemm", "flip"} <= set(kernel_names())
    for kernel, engine in [*((name, None) for name in kernel_names()), *(("gemm", engine) for engine in TILED)]:
        cubin = compile_cubin(kernel_source(kernel, engine), architecture)
        assert cubin.startswith(b"\x7fELF")
        assert f".text.{kernel}\0".encode() in cubin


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
