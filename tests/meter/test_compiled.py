"""Windows inside a function that `torch.compile` traces."""

import pytest

from tests.meter.test_measure import check

pytest.importorskip("torch")


def test_blocks_hooks_and_decorators_leave_their_code_compiled():
    check("""
    import warnings, torch
    warnings.simplefilter("error", UserWarning)
    def block(x):
        with measure("block", device=0) as window:
            y = (x @ x).relu()
            window.count(rows=len(x))
        return y, window
    def hook(x):
        window = measure("hook", device=0).start()
        y = (x @ x).relu()
        return y, window.stop()
    decorated = measure("decorated", device=0)(lambda x: ((x @ x).relu(), None))
    x = torch.randn(64, 64)
    with powerbench.recording("run", device=0):
        for function in (block, hook, lambda x: decorated(x)):
            graphs = []
            backend = lambda graph, _: graphs.append(graph) or graph
            compiled = torch.compile(function, backend=backend, fullgraph=function is block)
            for _ in range(12):
                y, window = compiled(x)
            assert torch.equal(y, (x @ x).relu()) and [str(graph.graph).count("operator.matmul]") for graph in graphs] == [1]
            assert window is None or window.energy_j > 0
    found = powerbench.load("run").window_totals.set_index("name")
    assert (dict(found["count"]), found.count_rows["block"]) == (dict.fromkeys(("block", "hook", "decorated"), 12), 768)
    assert ["compiled" in found["flags"][name] for name in ("block", "hook", "decorated")] == [True, False, False]
    """)
