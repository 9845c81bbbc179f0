"""Every backend passes the same tests."""

from contextlib import closing

import numpy as np
import pytest

from powerbench.backends.discovery import all_devices
from powerbench.backends.pi_numpy import count_inside
from powerbench.backends.registry import BACKENDS, open_backend
from powerbench.backends.sources import kernel_names, kernel_source
from powerbench.records.clock import HostClock
from powerbench.records.errors import DeviceError
from powerbench.records.work import GemmWork, PiWork

CLOCK = HostClock()


@pytest.fixture(
    params=["cpu", pytest.param("opencl", marks=pytest.mark.opencl), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def name(request):
    return request.param


@pytest.fixture
def backend(name):
    device = next(device for device in all_devices() if name in device.backends)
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


@pytest.mark.parametrize(("m", "n", "k"), [(64, 64, 64), (33, 17, 50), (1, 1, 1)])
def test_gemm_is_a_times_b_transposed(backend, name, m, n, k):
    rng = np.random.default_rng(0)
    for dtype in BACKENDS[name].gemm_units:
        a, b = (rng.integers(-9, 9, (rows, k)).astype(f"float{dtype[2:]}") for rows in (m, n))
        np.testing.assert_array_equal(output_of(backend.gemm(GemmWork(a, b))), a.astype(float) @ b.astype(float).T)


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

    assert {"pi", "gemm"} <= set(kernel_names())
    for kernel in kernel_names():
        cubin = compile_cubin(kernel_source(kernel), architecture)
        assert cubin.startswith(b"\x7fELF")
        assert f".text.{kernel}\0".encode() in cubin


@pytest.mark.nvrtc
def test_a_compile_error_is_reported_with_its_log():
    from powerbench.backends.nvrtc import compile_cubin

    with pytest.raises(DeviceError, match="nonsense"):
        compile_cubin("nonsense here;", 90)
