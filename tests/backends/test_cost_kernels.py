"""The kernels that keep one resource busy: their results, their data and their sizes."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from powerbench.campaign.rig import choose_rig
from powerbench.core.device import Device
from powerbench.core.errors import WrongResultError
from powerbench.workloads.costs.resources import RESOURCES, dtype_of, kind_of, resources_of
from powerbench.workloads.costs.sizing import load_of
from powerbench.workloads.costs.workload import resource_work
from powerbench.workloads.gemm.number_formats import FORMATS

H200 = Device("NVIDIA H200", "gpu", capability=90, multiprocessors=132, l2_bytes=60 << 20, memory_bytes=140 << 30)
T4 = Device("Tesla T4", "gpu", capability=75, multiprocessors=40, l2_bytes=4 << 20, memory_bytes=15 << 30)


def rig_of(device):
    return replace(choose_rig("sim", None), device=device, backend="cuda")


@pytest.mark.parametrize(
    "backend_name",
    [
        pytest.param("opencl", marks=pytest.mark.opencl),
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("pycuda", marks=[pytest.mark.gpu, pytest.mark.pycuda]),
    ],
)
def test_each_kernel_gives_the_reference_and_takes_new_data(backend_name):
    rig = choose_rig(None, backend_name)
    with closing(rig.open_backend()) as backend:
        for resource in resources_of(backend_name, rig.device):
            zeros, random = (resource_work(load_of(resource, None, rig), data, 1) for data in ("zeros", "random"))
            with closing(backend.load(zeros)) as job:
                with pytest.raises(WrongResultError):
                    zeros.check(job.output())
                job.submit(1)()
                zeros.check(job.output())
                random.refill(job)
                job.submit(2)()
                output = job.output()
            random.check(output)
            with pytest.raises(WrongResultError):
                zeros.check(output)


@pytest.mark.parametrize("resource", [name for name in RESOURCES if kind_of(name) in ("l2", "shared", "vector")])
def test_a_kernel_that_skips_a_pass_fails_its_check(resource):
    work = resource_work(load_of(resource, None, choose_rig("sim", None)), "random", 1)
    skipping = replace(work, load=structs.replace(work.load, passes=work.load.passes - 1))
    work.check(work.expected_output())
    with pytest.raises(WrongResultError):
        work.check(skipping.expected_output())


def test_one_wrong_bit_in_one_group_fails_the_check_of_arithmetic():
    work = resource_work(load_of("vector-bf16", None, choose_rig("sim", None)), "random", 1)
    output = work.expected_output().copy()
    output[5, 3, 7] ^= 1
    with pytest.raises(WrongResultError, match="1 of 264 groups"):
        work.check(output)


@pytest.mark.parametrize("resource", ["vector-fp32", "vector-fp16", "vector-bf16"])
def test_operands_stay_random_through_all_the_steps_of_a_real_card_and_pass_the_check(resource):
    """Each multiply-add is done in float64 and rounded once, as the card's fused one is."""
    work = resource_work(structs.replace(load_of(resource, None, rig_of(H200)), groups=1), "random", 2)
    work = replace(work, start=work.start[:, :64])
    form = FORMATS[dtype_of(resource)]
    x, y, (a, b) = np.split(work.start.astype(float), (16, 32))
    for _ in range(work.load.passes):
        earlier = x
        x = (a * y + x).astype(form.storage).astype(float)
        y = (b * x + y).astype(form.storage).astype(float)
    end = np.concatenate([x, y]).astype(form.storage).view(form.word)
    work.check(end[None])
    assert 0.5 < x.std() < 2
    changed = (earlier.astype(form.storage).view(form.word) ^ end[:16]) & form.mantissa_mask
    assert np.bitwise_count(changed).mean() / form.mantissa_bits == pytest.approx(0.5, abs=0.05)
    with pytest.raises(WrongResultError):
        replace(work, load=structs.replace(work.load, passes=work.load.passes - 8)).check(end[None])


@pytest.mark.parametrize("resource", RESOURCES)
def test_random_data_toggles_half_of_its_mantissa_bits_and_zeros_none(resource):
    load = load_of(resource, None, choose_rig("sim", None))
    random, zeros = (resource_work(load, data, 1).bits.pooled() for data in ("random", "zeros"))
    assert random["toggle_k_mantissa"] == pytest.approx(0.5, abs=0.02)
    assert (random["non_finite_share"], zeros["hamming_weight"]) == (0, 0)


@pytest.mark.parametrize("device", [H200, T4], ids=["H200", "T4"])
@pytest.mark.parametrize("sms", [None, 8])
def test_memorys_array_dwarfs_l2_and_l2s_fits_in_half_of_it(device, sms):
    for direction in ("read", "write"):
        memory, l2 = (load_of(f"{level}-{direction}", sms, rig_of(device)) for level in ("memory", "l2"))
        assert (memory.passes, memory.count) == (1, memory.device_bytes)
        assert 30 * device.l2_bytes < memory.count <= device.memory_bytes / 4
        assert l2.device_bytes < device.l2_bytes / 2
        assert l2.groups % (sms or device.multiprocessors) == 0


def test_a_card_is_offered_only_what_it_has():
    lacking = set(RESOURCES) - set(resources_of("cuda", T4))
    assert lacking == {"vector-bf16", "tensor-fp64", "tensor-tf32", "tensor-bf16", "tensor-fp8"}
    assert resources_of("cuda", H200) == list(RESOURCES)
    assert {kind_of(name) for name in resources_of("opencl", Device("Radeon", "gpu"))} == {"memory", "shared", "vector"}
