"""CuPy's arrays, streams and graphs as its reference describes them, over the stand-in for the driver."""

from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import numpy as np

from tests.standins.cuda_driver import BLOCKING, NON_BLOCKING

_ADDRESSES = count(1 << 40, 1 << 32)


class Array:
    """Zeros, which take no memory."""

    def __init__(self, shape, device=0):
        self._values = np.broadcast_to(np.float32(0), shape)
        self.shape, self.dtype = self._values.shape, self._values.dtype
        self.device, self.data = SimpleNamespace(id=device), SimpleNamespace(ptr=next(_ADDRESSES))

    def __getitem__(self, index):
        return Array(self._values[index].shape)

    def get(self):
        return self._values


def modules(driver):
    """The entries for `sys.modules`."""

    class Stream:
        def __init__(self, null=False, non_blocking=False):
            self.ptr = 0 if null else NON_BLOCKING if non_blocking else BLOCKING

        def __enter__(self):
            current.append(self)
            return self

        def __exit__(self, *_):
            current.pop()

        def synchronize(self):
            driver.cuCtxSynchronize()

        def begin_capture(self):
            driver.capturing, driver.nodes = self.ptr, []

        def end_capture(self):
            driver.capturing, nodes = None, driver.nodes
            return SimpleNamespace(launch=lambda stream: [driver.launch(*node, stream.ptr, 0) for node in nodes])

    current = [Stream(null=True)]
    cuda = SimpleNamespace(
        Device=nullcontext,
        Stream=Stream,
        get_current_stream=lambda device_id=-1: current[-1],
        runtime=SimpleNamespace(is_hip=False),
    )
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    return {"cupy": SimpleNamespace(ndarray=Array, cuda=cuda, get_default_memory_pool=lambda: pool), "cupy.cuda": cuda}
