from pathlib import Path

import numpy as np
import pytest

import powerbench
from powerbench import PowerbenchError, benchmark
from powerbench.core.process_state import ProcessState
from powerbench.usercode.files import load_benchmarks

TWO = """
import powerbench

@powerbench.benchmark(n=[1, 2], scale=0.5)
def matmul(n, scale):
    return (lambda: n * scale), {"flops": n}

@powerbench.benchmark
def softmax():
    return {"eager": int, "fused": float}

if __name__ == "__main__":
    raise SystemExit("it was run as a script")
"""


def loaded(text, *keywords, encoding="utf-8"):
    Path("kernels.py").write_text(text, encoding)
    with ProcessState().entered():
        return load_benchmarks(Path("kernels.py"), keywords)


def test_a_file_gives_its_benchmarks_in_order_and_each_case_its_ops():
    matmul, softmax = loaded(TWO.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert [case.label for case in matmul.cases()] == ["matmul n=1 scale=0.5", "matmul n=2 scale=0.5"]
    variants, counts = matmul.cases()[1].set_up()
    assert (variants[""](), counts[""]) == (1.0, {"flops": 2.0})
    assert list(softmax.cases()[0].set_up().variants) == ["eager", "fused"]
    assert [each.name for each in loaded(TWO, "SOFT")] == ["softmax"]


@pytest.mark.parametrize(
    ("text", "keywords", "said"),
    [
        ("x = 1", (), "kernels.py has no benchmark"),
        (TWO, ("matmul", "conv"), "has 'conv' in its name. It has: matmul, softmax"),
        ("def f(:", (), r'(?s)kernels.py", line 1.*SyntaxError'),
        ("\n1 / 0", (), r'(?s)Traceback[^"]*"[^"]*kernels.py", line 2.*ZeroDivisionError'),
        ("raise SystemExit(2)", (), "SystemExit: 2"),
        (TWO.replace("scale=0.5", "size=3"), (), "the axes of matmul are not its arguments"),
        (TWO.replace("[1, 2]", "[]"), (), "the axis n of matmul has no values"),
        (TWO.replace("[1, 2]", "[1, 2, 1]"), (), "are called 1"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, keywords, said):
    with pytest.raises(PowerbenchError, match=said):
        loaded(text, *keywords)


def test_a_grid_of_a_million_cells_is_refused_before_any_is_made():
    with pytest.raises(PowerbenchError, match="1,000,000,000,000 cells"):
        benchmark(m=range(10**9), n=range(1000))(lambda m, n: None).cases()


def test_an_experiments_name_stands_for_its_sweep_in_the_benchmarks_type():
    cases = benchmark(pattern=["causal", "14"], dtype="int8")(lambda pattern, dtype: None).cases()
    given = [case.arguments["pattern"] for case in cases]
    assert given == ["random", "causal", *(f"14-bits-least-zeros={bits}" for bits in range(9))]
    same = powerbench.pattern("14-bits-least-zeros", (8, 8), "int8", parameter=3)
    assert np.array_equal(powerbench.pattern(given[5], (8, 8), "int8"), same)
