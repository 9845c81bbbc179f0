"""Marks in the queue of a real NVIDIA GPU, with each library that can fill it."""

import textwrap
from importlib.util import find_spec

import pytest

from tests.meter.test_measure import PRELUDE
from tests.support import python

pytestmark = pytest.mark.gpu

COVERS = """
def covers(launch, wait):
    '''Assert that a window holds the work that is queued in it and no other, and that it closes before that has run.'''
    launch(), wait()
    with measure(sync=wait) as waited:
        launch()
    launch()
    with measure() as marked:
        launch()
    closed_ns = time.perf_counter_ns()
    launch(), wait()
    assert marked.duration_s == approx(waited.duration_s, rel=0.1), (marked, waited)
    assert marked._span().end_ns > closed_ns and Flag.MARKED_ON_HOST not in marked.flags, marked
"""


def check(code, module):
    if find_spec(module) is None:
        pytest.skip(f"no {module}")
    assert python(PRELUDE + COVERS + textwrap.dedent(code) + "\nprint('ok')") == "ok"


def test_pytorch_gets_no_context_and_its_side_streams_count():
    code = """
    import ctypes, torch
    for _ in range(2):
        with measure() as quiet:
            torch.cuda.is_available()
    active = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(ctypes.c_uint()), ctypes.byref(active))
    assert quiet.energy_j > 0 and not active.value
    spin = lambda: torch.cuda._sleep(100_000_000)
    covers(spin, torch.cuda.synchronize)
    side = torch.cuda.Stream()
    def on_side():
        with torch.cuda.stream(side):
            spin()
    covers(on_side, torch.cuda.synchronize)
    def in_thread():
        (thread := threading.Thread(target=on_side)).start()
        thread.join()
    covers(in_thread, torch.cuda.synchronize)
    """
    check(code, "torch")


def test_cupy():
    code = """
    import cupy
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a = cupy.ones((8192, 8192), "float32")
        covers(lambda: [a @ a for _ in range(2)], stream.synchronize)
        stream.begin_capture()
        with measure() as captured:
            a += 1
        stream.end_capture().launch(stream)
        assert float(a[0, 0]) == 2 and Flag.MARKED_ON_HOST in captured.flags
    """
    check(code, "cupy")


def test_jax():
    code = """
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Tuning a product of this size takes XLA half a minute.
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
    import jax
    step, state = jax.jit(lambda x: jax.numpy.sin(x @ x)), [jax.numpy.ones((16384, 16384))]
    def launch():
        state[0] = step(step(state[0]))
    covers(launch, lambda: state[0].block_until_ready())
    """
    check(code, "jax")


def test_plain_cuda_and_its_captures():
    code = """
    from cuda.bindings import driver as cu
    cu.cuInit(0)
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
    stream, memory = cu.cuStreamCreate(1)[1], cu.cuMemAlloc(2**32)[1]
    launch = lambda: [cu.cuMemsetD32Async(memory, 1, 2**30, stream) for _ in range(30)]
    covers(launch, cu.cuCtxSynchronize)
    cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    with measure() as captured:
        launch()
    assert not int(cu.cuStreamEndCapture(stream)[0]) and Flag.MARKED_ON_HOST in captured.flags
    covers(launch, cu.cuCtxSynchronize)
    """
    check(code, "cuda")


def test_no_window_breaks_a_capture_in_any_thread():
    code = """
    import torch
    x = torch.randn(512, 512, device="cuda")
    expected, stop = x @ x, threading.Event()
    def requests(sync):
        while not stop.wait(0.0005):
            with measure("request", sync=sync):
                pass
    threads = [threading.Thread(target=requests, args=(sync,), daemon=True) for sync in (None, True)]
    with powerbench.recording("run"):
        for thread in threads:
            thread.start()
        for mode in ("global", "thread_local", "relaxed") * 3:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode=mode):
                with measure("captured") as captured:
                    y = x @ x
                    time.sleep(0.15)
            graph.replay()
            assert torch.allclose(y, expected, atol=1e-2) and Flag.MARKED_ON_HOST in captured.flags
        stop.set()
        for thread in threads:
            thread.join()
    assert powerbench.load("run").window_totals.groupby("name")["count"].sum()["request"] > 500
    """
    check(code, "torch")


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_block_has_a_window_for_each_call_that_holds_its_work(mode):
    code = f"""
    import torch
    a = torch.randn(4096, 4096, device="cuda") / 64
    def function(x):
        before = x @ x
        with measure("inside"):
            inside = before @ x @ x
        return inside @ x
    compiled = torch.compile(function, mode={mode!r}, fullgraph=True)
    for _ in range(4):
        compiled(a)
    with powerbench.recording("run"):
        for _ in range(20):
            with measure("call"):
                compiled(a)
    totals = powerbench.load("run").window_totals.set_index("name")
    assert list(totals["count"]) == [20, 20], totals["count"]
    assert totals.mean_s["inside"] == approx(totals.mean_s["call"] / 2, rel=0.1), totals.mean_s
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    """
    check(code, "torch")
