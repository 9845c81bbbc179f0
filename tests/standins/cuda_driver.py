"""The CUDA driver's contexts, streams and events, with the prototypes of cuda.h, over the simulated GPU and its clock.

As in CUDA's "Stream synchronization behavior", stream 0 waits for blocking streams, and not for the others. A launch
returns at once unless the queue is full, and a kernel's fault makes every later call fail.
"""

from collections import deque
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p, memmove

UUID, PCI, L2_BYTES = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", "0000:3b:00.0", 50 << 20
CONTEXT, BLOCKING, NON_BLOCKING = 0x7F00_0000_1000, 0x7F00_0000_2000, 0x7F00_0000_3000
_INVALID_VALUE, _INVALID_DEVICE, _INVALID_CONTEXT, _INVALID_HANDLE, _NOT_READY = 1, 101, 201, 400, 600
_ILLEGAL_ADDRESS, _ITS_NAME = 700, c_char_p(b"CUDA_ERROR_ILLEGAL_ADDRESS")
_L2_CACHE_SIZE, _MOST_QUEUED, _CALL_S = 38, 1024, 4e-6
_PROTOTYPES = {
    "cuCtxGetCurrent": [POINTER(c_void_p)],
    "cuCtxGetDevice": [POINTER(c_int)],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxSynchronize": [],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDeviceGetByPCIBusId": [POINTER(c_int), c_char_p],
    "cuDeviceGetUuid": [POINTER(c_char), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventDestroy_v2": [c_void_p],
    "cuEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuGraphGetNodes": [c_void_p, c_void_p, POINTER(c_size_t)],
    "cuInit": [c_uint],
    "cuStreamGetCaptureInfo_v2": [c_void_p, POINTER(c_int), c_void_p, POINTER(c_void_p), c_void_p, c_void_p],
}


class Driver:
    def __init__(self, gpu):
        self.gpu, self.stack, self.events = gpu, [CONTEXT], {}
        self.capturing, self.nodes, self.has_faulted = None, [], False
        self._busy_until_s = dict.fromkeys((0, BLOCKING, NON_BLOCKING), 0.0)
        self._ends_s, self._made = deque(maxlen=_MOST_QUEUED), 0
        for name, kinds in _PROTOTYPES.items():
            setattr(self, name, CFUNCTYPE(c_int, *kinds)(lambda *x, name=name: getattr(self, f"_{name}")(*x) or 0))

    def launch(self, seconds, watts, stream=0, host_s=_CALL_S):
        """A kernel that adds so many watts. `host_s` is what its library takes to launch it."""
        if self.has_faulted:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        self.gpu.clock.sleep(host_s)
        if stream == self.capturing:
            self.nodes.append((seconds, watts))
            return
        if len(self._ends_s) == _MOST_QUEUED:
            self._wait_until(self._ends_s[0])
        self._ends_s.append(self.gpu.work(seconds, watts)[1])
        self._busy_until_s[stream] = self._ends_s[-1]

    def _wait_until(self, end_s):
        self.gpu.clock.sleep(max(end_s - self.gpu.now_s(), 0) + _CALL_S)
        return _ILLEGAL_ADDRESS if self.has_faulted else 0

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
        return self._wait_until(max(self._busy_until_s.values()))

    def _cuDeviceGet(self, device, ordinal):
        device[0] = ordinal
        return _INVALID_DEVICE if ordinal else 0

    def _cuDeviceGetAttribute(self, value, attribute, _device):
        value[0] = L2_BYTES
        return 0 if attribute == _L2_CACHE_SIZE else _INVALID_VALUE

    def _cuDeviceGetByPCIBusId(self, device, address):
        return self._cuDeviceGet(device, int(address != PCI.encode()))

    def _cuDeviceGetUuid(self, uuid, _device):
        memmove(uuid, bytes(range(16)), 16)

    def _cuDevicePrimaryCtxRetain(self, context, _device):
        context[0] = CONTEXT

    def _cuEventCreate(self, event, _flags):
        self._made += 1
        event[0] = 0x7F10_0000_0000 + self._made
        self.events[event[0]] = None

    def _cuEventDestroy_v2(self, event):
        del self.events[event]

    def _cuEventElapsedTime(self, ms, start, end):
        if max(self.events[start], self.events[end]) > self.gpu.now_s():
            return _NOT_READY
        ms[0] = 1000 * (self.events[end] - self.events[start])
        return 0

    def _cuEventRecord(self, event, stream):
        if event not in self.events or (stream := stream or 0) not in self._busy_until_s:
            return _INVALID_HANDLE
        other = {0: BLOCKING, BLOCKING: 0}.get(stream, stream)
        at_s = max(self.gpu.now_s(), self._busy_until_s[stream], self._busy_until_s[other])
        self.events[event] = self._busy_until_s[stream] = at_s
        return 0

    def _cuEventSynchronize(self, event):
        return self._wait_until(self.events[event])

    def _cuGetErrorName(self, status, name):
        name[0] = _ITS_NAME if status == _ILLEGAL_ADDRESS else None
        return 0 if name[0] else _INVALID_VALUE

    def _cuGraphGetNodes(self, _graph, _nodes, count):
        count[0] = len(self.nodes)

    def _cuInit(self, flags):
        return _INVALID_VALUE if flags else 0

    def _cuStreamGetCaptureInfo_v2(self, stream, status, _id, graph, _dependencies, _count):
        status[0], graph[0] = stream == self.capturing, 0x7F20_0000_0000
