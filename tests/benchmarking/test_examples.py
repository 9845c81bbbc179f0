"""The examples of `bench` that need no GPU."""

from importlib.util import find_spec

import pytest

from tests.support import ROOT, cli_json


@pytest.mark.parametrize(
    ("example", "names"),
    [
        ("numpy", ["trace_of_product/product", "trace_of_product/diagonal"] * 2),
        pytest.param("opencl", ["polynomial/separate", "polynomial/fused"], marks=pytest.mark.opencl),
        pytest.param(
            "jax",
            ["gated/eager", "gated/jit"] * 2,
            marks=pytest.mark.skipif(find_spec("jax") is None, reason="no JAX"),
        ),
        pytest.param(
            "torch",
            ["attention/written out", "attention/fused"] * 2,
            marks=pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch"),
        ),
    ],
)
def test_an_examples_variants_agree_and_are_measured(example, names):
    options = ("--device=sim", "--check", "--max-s=0.5", "--no-report")
    run = cli_json("bench", ROOT / "examples" / f"bench_{example}.py", *options, OMP_NUM_THREADS="1")
    assert ([cell["name"] for cell in run["cells"]], run["failures"]) == (names, [])
    for cell in run["cells"]:
        assert cell["energy_per_op_j"] == pytest.approx(cell["power_w"] * cell["time_per_op_s"], rel=0.05)
        assert not {"inputs-change", "works-once", "no-work-seen"} & set(cell["flags"])
