"""The CUDA driver's contexts, streams and events, with the prototypes of cuda.h, over the simulated GPU and its clock.

As in CUDA's "Stream synchronization behavior", stream 0 waits for blocking streams, and not for the others. A launch
returns at once unless the queue is full, and a kernel's fault makes every later call fail. As cuda.h says, and as
driver 580 does, a call that covers the whole context breaks any capture in it, and so does a wait for an event.
"""

from collections import deque
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_size_t,
    c_uint,
    c_ulonglong,
    c_void_p,
    memmove,
)

UUID, PCI, L2_BYTES = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", "0000:3b:00.0", 50 << 20
CONTEXT, BLOCKING, NON_BLOCKING = 0x7F00_0000_1000, 0x7F00_0000_2000, 0x7F00_0000_3000
_INVALID_VALUE, _INVALID_DEVICE, _INVALID_CONTEXT, _INVALID_HANDLE, _NOT_READY = 1, 101, 201, 400, 600
_ILLEGAL_ADDRESS, _ITS_NAME = 700, c_char_p(b"CUDA_ERROR_ILLEGAL_ADDRESS")
_CONTEXT_IS_DESTROYED, _CAPTURE_UNSUPPORTED, _CAPTURE_IMPLICIT = 709, 900, 906
_L2_CACHE_SIZE, _MOST_QUEUED, _CALL_S = 38, 1024, 4e-6
_PROTOTYPES = {
    "cuCtxGetCurrent": [POINTER(c_void_p)],
    "cuCtxGetDevice": [POINTER(c_int)],
    "cuCtxGetId": [c_void_p, POINTER(c_ulonglong)],
    "cuCtxRecordEvent": [c_void_p, c_void_p],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGetPCIBusId": [POINTER(c_char), c_int, c_int],
    "cuDevicePrimaryCtxGetState": [c_int, POINTER(c_uint), POINTER(c_int)],
    "cuStreamCreate": [POINTER(c_void_p), c_uint],
    "cuStreamIsCapturing": [c_void_p, POINTER(c_int)],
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
        self.is_active, self.context_id, self.broke_capture, self.waits = True, 1, False, 0
        self.clock_rate = 1.0
        """How fast the GPU's clock runs beside the host's."""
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

    def reset(self):
        """What cudaDeviceReset does."""
        self.is_active, self.stack, self.events = False, [], {}
        self.context_id += 1

    def _breaks_capture(self):
        self.broke_capture |= self.capturing is not None
        return self.capturing is not None

    def _cuCtxGetId(self, context, context_id):
        context = context or (self.stack[-1] if self.stack else None)
        if context is None:
            return _INVALID_CONTEXT
        if context != CONTEXT:
            # Any other is one that the program made itself.
            context_id[0] = context
            return 0
        context_id[0] = self.context_id
        return 0 if self.is_active else _CONTEXT_IS_DESTROYED

    def _cuCtxRecordEvent(self, context, event):
        if context != CONTEXT or event not in self.events:
            return _INVALID_HANDLE
        if self._breaks_capture():
            return _CAPTURE_UNSUPPORTED
        self.events[event] = max(self.gpu.now_s(), *self._busy_until_s.values())
        return _ILLEGAL_ADDRESS if self.has_faulted else 0

    def _cuDeviceGetCount(self, count):
        count[0] = 1

    def _cuDeviceGetPCIBusId(self, address, _length, _device):
        memmove(address, PCI.upper().encode() + b"\0", len(PCI) + 1)

    def _cuDevicePrimaryCtxGetState(self, _device, _flags, is_active):
        is_active[0] = self.is_active

    def _cuStreamCreate(self, stream, _flags):
        stream[0] = NON_BLOCKING + 0x1000 * len(self._busy_until_s)
        self._busy_until_s[stream[0]] = 0.0
        return 0 if self.stack else _INVALID_CONTEXT

    def _cuStreamIsCapturing(self, stream, status):
        if stream is None and self.capturing == BLOCKING:
            return _CAPTURE_IMPLICIT
        status[0] = stream is not None and stream == self.capturing
        return 0

    def _cuCtxSynchronize(self):
        self.waits += 1
        if self._breaks_capture():
            return _CAPTURE_UNSUPPORTED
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
        context[0], self.is_active = CONTEXT, True

    def _cuEventCreate(self, event, _flags):
        self._made += 1
        event[0] = 0x7F10_0000_0000 + self._made
        self.events[event[0]] = None

    def _cuEventDestroy_v2(self, event):
        del self.events[event]

    def _cuEventElapsedTime(self, ms, start, end):
        if start not in self.events or end not in self.events:
            return _INVALID_HANDLE
        if max(self.events[start], self.events[end]) > self.gpu.now_s():
            return _NOT_READY
        ms[0] = 1000 * self.clock_rate * (self.events[end] - self.events[start])
        return 0

    def _cuEventRecord(self, event, stream):
        if event not in self.events or (stream := stream or 0) not in self._busy_until_s:
            return _INVALID_HANDLE
        other = {0: BLOCKING, BLOCKING: 0}.get(stream, stream)
        at_s = max(self.gpu.now_s(), self._busy_until_s[stream], self._busy_until_s[other])
        self.events[event] = self._busy_until_s[stream] = at_s
        return 0

    def _cuEventSynchronize(self, event):
        if self._breaks_capture():
            return _CAPTURE_UNSUPPORTED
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
