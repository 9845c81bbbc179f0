"""Confines streams to part of the chip, through CUDA's green contexts. They affect this process alone."""

from typing import Any

from cuda.bindings import driver

from powerbench.backends.cuda_stream import call

_FIRST_DRIVER = 12050
"""Streams in green contexts need a driver for CUDA 12.5."""


class ConfinedStreams:
    """Makes and keeps a device's confined streams. cuBLAS's own count of multiprocessors is only a hint."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._contexts_and_streams: dict[int, tuple[Any, Any]] = {}

    def granted_sms(self, sms: int) -> int | None:
        """Return how many multiprocessors `stream(sms)` runs on, or None if the driver cannot confine a stream."""
        partition = self._partition(sms)
        return None if partition is None else int(partition.sm.smCount)

    def stream(self, sms: int) -> Any | None:
        """Return a stream on `sms` multiprocessors, which the driver may round up, or None if it cannot confine one."""
        if sms not in self._contexts_and_streams:
            partition = self._partition(sms)
            if partition is None:
                return None
            description = call(driver.cuDevResourceGenerateDesc, [partition], 1)
            flag = int(driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
            context = call(driver.cuGreenCtxCreate, description, self._device, flag)
            flag = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._contexts_and_streams[sms] = context, call(driver.cuGreenCtxStreamCreate, context, flag, 0)
        return self._contexts_and_streams[sms][1]

    def close(self) -> None:
        """Destroy every confined stream and its green context."""
        for context, stream in self._contexts_and_streams.values():
            driver.cuStreamDestroy(stream)
            driver.cuGreenCtxDestroy(context)

    def _partition(self, sms: int) -> Any | None:
        """Return the driver's description of a part with at least `sms` multiprocessors, or None if it makes none.

        This reserves nothing: only a green context does.
        """
        if call(driver.cuDriverGetVersion) < _FIRST_DRIVER:
            return None
        failed, whole = driver.cuDeviceGetDevResource(self._device, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
        if failed:
            return None
        failed, parts, count, _ = driver.cuDevSmResourceSplitByCount(1, whole, 0, sms)
        return None if failed or not count else parts[0]
