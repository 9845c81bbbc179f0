"""Windows inside a function that `torch.compile` traces."""

import pytest

from tests.meter.test_measure import check

pytest.importorskip("torch")


def test_blocks_hooks_and_decorators_leave_their_code_compiled():
    check("""
    import contextlib, warnings, torch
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
    def waiting(x):
        with measure("waiting", device=0, sync=torch.cpu.synchronize) as window:
            return (x @ x).relu(), window
    def child(x, parent):
        with measure("child", device=0, parent=parent) as window:
            with measure("grandchild", device=0, parent=window):
                return (x @ x).relu(), window
    decorated = measure("decorated", device=0)(lambda x: ((x @ x).relu(), None))
    x = torch.randn(64, 64)
    with powerbench.recording("run", device=0):
        for function in (block, hook, waiting, child, lambda x: decorated(x)):
            graphs = []
            backend = lambda graph, _: graphs.append(graph) or graph
            compiled = torch.compile(function, backend=backend, fullgraph=function.__name__ != "<lambda>")
            for _ in range(12):
                with measure("parent", device=0) if function is child else contextlib.nullcontext() as parent:
                    y, window = compiled(x, parent) if parent else compiled(x)
            products = [str(graph.graph).count("operator.matmul]") for graph in graphs]
            # A parent's number is taken for a constant until it has changed once.
            assert torch.equal(y, (x @ x).relu()) and products == [1] * (2 if parent else 1), (function, products)
            assert window is None or window.energy_j > 0
    found = powerbench.load("run").window_totals.set_index("name")
    in_graphs = {"block", "hook", "waiting", "child", "grandchild"}
    assert dict(found["count"]) == dict.fromkeys({*in_graphs, "parent", "decorated"}, 12), found["count"]
    assert found.path["grandchild"] == "parent / child / grandchild"
    assert found.count_rows["block"] == 768
    assert {name for name in found.index if "compiled" in found["flags"][name]} == in_graphs
    """)


@pytest.mark.parametrize(("trains", "cuda_graphs"), [(False, False), (True, False), (False, True)])
def test_inductor_leaves_each_product_on_its_side_of_the_marks(trains, cuda_graphs):
    check(f"""
    import torch
    from torch._inductor import config, scheduler
    from torch._inductor.utils import is_cudagraph_unsafe_op
    if {cuda_graphs}:
        # Inductor orders the work as it would on a GPU, where all but the marks can be captured.
        config.triton.cudagraphs = config.force_disable_caches = True
        scheduler.Scheduler.should_partition = lambda _, node: "unsafe" if is_cudagraph_unsafe_op(node.node) else None
    def function(x):
        before = x @ x
        with measure(device=0):
            inside = before @ x @ x
        return inside @ x
    x = torch.randn(16, 16, requires_grad={trains})
    compiled = torch.compile(function, fullgraph=True)
    compiled(x)
    with torch.profiler.profile() as trace:
        y = compiled(x)
    names = [event.name.split("::")[-1] for event in sorted(trace.events(), key=lambda event: event.time_range.start)]
    calls = [name for name in names if name in ("mm", "open_window", "close_window")]
    assert calls == ["mm", "open_window", "mm", "mm", "close_window", "mm"], calls
    if x.requires_grad:
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(function(x).sum(), x))
    """)
