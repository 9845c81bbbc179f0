"""`bench`'s check of outputs certifies only what it compared, on calls like those that are measured."""

import dataclasses
from importlib.util import find_spec

import numpy as np
import pytest

import powerbench
from powerbench.core.errors import WrongResultError
from powerbench.usercode.agreement import require_agreement
from powerbench.usercode.outputs import copy_output
from tests.benchmarking.test_bench import bench, costing
from tests.support import cli

SCORES = np.random.default_rng(0).normal(size=(100, 100)).astype(np.float32)
needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")


def agree(expected, actual):
    try:
        require_agreement(copy_output(expected), copy_output(actual), None, "the baseline")
    except WrongResultError:
        return False
    return True


def checked(**does):
    return bench({name: costing(does=op) for name, op in does.items()}, check=True, max_s=0.1)


@pytest.mark.parametrize("fill", [-1e3, -1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("masked", [1e-4, 0.5, 0.99])
@pytest.mark.parametrize("scale", [1e-3, 1])
def test_large_numbers_do_not_swamp_the_others(fill, masked, scale):
    mask = np.where(np.arange(SCORES.size).reshape(SCORES.shape) < masked * SCORES.size, fill, 0).astype(np.float32)
    scores = scale * SCORES
    assert not agree(scores + mask, mask)
    assert not agree(scores + mask, 1.05 * scores + mask)
    assert agree(scores + mask, scores + scale * 5e-4 * SCORES.T + mask)


def test_rounding_is_allowed_where_numbers_cancel():
    q = np.linalg.qr(SCORES)[0]
    assert agree(q.T @ q, np.eye(100, dtype=np.float32))
    assert agree(np.eye(100, dtype=np.float32), q.T @ q)
    assert not agree(np.float32([1e-12, 2e-12]), np.float32([0, 0]))


@pytest.mark.parametrize("seed", range(20))
def test_a_product_in_another_order_agrees(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 64, 64)).astype(np.float32)
    assert agree(a @ b, (a[:, ::-1].astype(float) @ b[::-1]).astype(np.float32))


@dataclasses.dataclass
class Result:
    logits: object
    label: str = "a"


@pytest.mark.parametrize(
    "wrong",
    [
        (1.0, 10**9, Result(0 * SCORES)),
        (1.0, 10**9, Result(SCORES, "b")),
        (1.5, 10**9, Result(SCORES)),
        (1.0, 10**9, Result(None)),
    ],
)
def test_every_part_is_compared(wrong):
    right = (1.0, 10**9, Result(SCORES))
    assert (agree(right, right), agree(right, wrong)) == (True, False)


def test_what_cannot_be_compared_is_named():
    run = checked(**dict.fromkeys("ab", lambda: (SCORES + 1, object(), np.full(3, np.nan))))
    assert (run.cells.checked[1], run.cells.unchecked[1]) == (False, "output[1] (a object); output[2] (not finite)")
    said = cli("show", run.path).stdout
    assert ("NOT CHECKED in b" in said, "agrees" in said) == (True, False)


class Tuned:
    """Tries its settings on the first call, into one output, and then keeps the last."""

    def __init__(self, settings, output, adds=False):
        self.settings, self.output, self.adds, self.is_tuned = settings, output, adds, False

    def __call__(self):
        out = self.output()
        for rows in self.settings[-1:] if self.is_tuned else self.settings:
            out[rows] = SCORES[rows] @ SCORES + (out[rows] if self.adds else 0)
        self.is_tuned = True
        return out


def kept():
    buffer = np.zeros_like(SCORES)
    return lambda: buffer


def made_on_first_use():
    buffers = []
    return lambda: buffers[0] if buffers else buffers.append(np.zeros_like(SCORES)) or buffers[0]


@pytest.mark.parametrize(
    "output", [lambda: np.zeros_like(SCORES), lambda: np.empty_like(SCORES), kept(), made_on_first_use()]
)
def test_a_variant_that_is_right_only_by_its_first_call_is_refused(output):
    run = checked(right=lambda: SCORES @ SCORES, tuned=Tuned([slice(None), slice(0, 24)], output))
    assert list(run.failures) == ["tuned"]


def test_a_variant_that_is_wrong_only_while_it_tunes_is_accepted():
    run = checked(right=lambda: SCORES @ SCORES, tuned=Tuned([slice(None)] * 2, lambda: np.zeros_like(SCORES), True))
    assert (run.failures, run.cells.checked[1]) == ({}, True)


def test_updates_in_place_and_views_are_accepted_and_left_as_they_were():
    cache, x = SCORES.copy(), SCORES.copy()

    def update(target):
        target[3] = 1
        return target

    assert checked(copy=lambda: update(SCORES.copy()), in_place=lambda: update(cache)).failures == {}
    assert checked(copy=lambda: x[1:].copy(), view=lambda: x[1:]).failures == {}
    assert (np.array_equal(cache, update(SCORES.copy())), np.array_equal(x, SCORES)) == (True, True)


def test_ops_whose_output_keeps_changing_are_compared_on_their_first_calls_and_say_so():
    x, y, z = np.ones((3, 100))
    run = checked(a=lambda: np.add(x, 1, out=x), b=lambda: np.add(y, 1, out=y), c=lambda: np.add(z, 2, out=z))
    assert (list(run.failures), "calls after the first" in run.cells.unchecked[1]) == (["c"], True)


@needs_torch
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"])
def test_each_fp8_type_may_be_one_rounding_off(name):
    import torch

    x, dtype = torch.from_numpy(SCORES), getattr(torch, name)
    assert (agree(x.to(dtype), (1.01 * x).to(dtype)), agree(x.to(dtype), (-x).to(dtype))) == (True, False)


@needs_torch
def test_pytorchs_packed_sparse_and_inference_tensors_are_read():
    import torch

    def fp4(*octets):
        return torch.tensor(octets, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)

    assert list(copy_output(fp4(0x21, 0xF7)).values["output"]) == [0.5, 1, 6, -6]
    assert (agree(fp4(0x21, 0xF7), fp4(0x22, 0xF7)), agree(fp4(0x21, 0xF7), fp4(0x21, 0x77))) == (True, False)
    assert (agree(torch.eye(3), torch.eye(3).to_sparse()), agree(torch.eye(3), -torch.eye(3).to_sparse())) == (
        True,
        False,
    )
    with torch.inference_mode():
        x, out = torch.ones(8), torch.empty(8)
    into = torch.inference_mode()(lambda: torch.mul(x, 2, out=out))
    assert powerbench.bench({"a": lambda: x * 2, "b": into}, device="sim", check=True, max_s=0.1).failures == {}
