"""The CUDA driver's contexts, streams and events, with the prototypes of cuda.h, and kernels that only take time.

As in CUDA's "Stream synchronization behavior", stream 0 waits for blocking streams, and not for the others.
"""

import time
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p, memmove

UUID = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
CONTEXT, BLOCKING, NON_BLOCKING = 0x7F00_0000_1000, 0x7F00_0000_2000, 0x7F00_0000_3000
_INVALID_VALUE, _INVALID_CONTEXT, _INVALID_HANDLE, _NOT_READY = 1, 201, 400, 600
_PROTOTYPES = {
    "cuCtxGetCurrent": [POINTER(c_void_p)],
    "cuCtxGetDevice": [POINTER(c_int)],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxSynchronize": [],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDeviceGetUuid": [POINTER(c_char), c_int],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventDestroy_v2": [c_void_p],
    "cuEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuGraphGetNodes": [c_void_p, c_void_p, POINTER(c_size_t)],
    "cuStreamGetCaptureInfo_v2": [c_void_p, POINTER(c_int), c_void_p, POINTER(c_void_p), c_void_p, c_void_p],
}


class Driver:
    def __init__(self):
        self.stack, self.events, self.kernels = [CONTEXT], {}, []
        self.busy_until = dict.fromkeys((0, BLOCKING, NON_BLOCKING), 0.0)
        self.capturing, self.nodes = None, []
        self._made = 0
        for name, kinds in _PROTOTYPES.items():
            setattr(self, name, CFUNCTYPE(c_int, *kinds)(lambda *x, name=name: getattr(self, f"_{name}")(*x) or 0))

    def launch(self, seconds, stream=0):
        if stream == self.capturing:
            self.nodes.append(seconds)
            return
        start = self._next(stream)
        self.busy_until[stream] = start + seconds
        self.kernels.append((start, start + seconds))

    def _next(self, stream):
        others = {0: BLOCKING, BLOCKING: 0}.get(stream, stream)
        return max(time.perf_counter(), self.busy_until[stream], self.busy_until[others])

    def _cuCtxGetCurrent(self, context):
        context[0] = self.stack[-1] if self.stack else None

    def _cuCtxGetDevice(self, device):
        device[0] = 0
        return 0 if self.stack else _INVALID_CONTEXT

    def _cuCtxPopCurrent_v2(self, context):
        context[0] = self.stack.pop()

    def _cuCtxPushCurrent_v2(self, context):
        return self.stack.append(context) if context == CONTEXT else _INVALID_CONTEXT

    def _cuCtxSynchronize(self):
        _wait_until(max(self.busy_until.values()))

    def _cuDeviceGetAttribute(self, value, attribute, _device):
        value[0] = 50 << 20
        return 0 if attribute == 38 else _INVALID_VALUE

    def _cuDeviceGetUuid(self, uuid, _device):
        memmove(uuid, bytes(range(16)), 16)

    def _cuEventCreate(self, event, _flags):
        self._made += 1
        event[0] = 0x7F10_0000_0000 + self._made
        self.events[event[0]] = None

    def _cuEventDestroy_v2(self, event):
        del self.events[event]

    def _cuEventElapsedTime(self, ms, start, end):
        if max(self.events[start], self.events[end]) > time.perf_counter():
            return _NOT_READY
        ms[0] = 1000 * (self.events[end] - self.events[start])
        return 0

    def _cuEventRecord(self, event, stream):
        if event not in self.events or (stream := stream or 0) not in self.busy_until:
            return _INVALID_HANDLE
        self.events[event] = self.busy_until[stream] = self._next(stream)
        return 0

    def _cuEventSynchronize(self, event):
        _wait_until(self.events[event])

    def _cuGetErrorName(self, _status, _name):
        return _INVALID_VALUE

    def _cuGraphGetNodes(self, _graph, _nodes, count):
        count[0] = len(self.nodes)

    def _cuStreamGetCaptureInfo_v2(self, stream, status, _id, graph, _dependencies, _count):
        status[0], graph[0] = stream == self.capturing, 0x7F20_0000_0000


def _wait_until(end):
    if (left := end - time.perf_counter()) > 0:
        time.sleep(left)
