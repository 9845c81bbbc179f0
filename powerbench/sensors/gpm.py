"""Reads how busy a card is from NVML's performance monitor (GPM), which Hopper and later cards have."""

from typing import Any

from powerbench.core.clock import Clock
from powerbench.core.trace import Channel, Reading
from powerbench.sensors.nvml_calls import alone_in, pynvml

_METRICS = {Channel.ENGINE_ACTIVE: 1, Channel.SM_ACTIVE: 2, Channel.TENSOR_ACTIVE: 5, Channel.MEMORY_ACTIVE: 10}
_APART_NS = 101_000_000
"""NVML compares only samples that are over 100 ms apart."""


class PerformanceMonitor:
    """Reads one card's activities. Its two samples are never freed, since a stopped sampler may be in the driver."""

    def __init__(self, handle: Any, clock: Clock) -> None:
        self._handle = handle
        self._clock = clock
        self._samples: list[Any] = []
        self._sampled_ns: int | None = None

    @alone_in("GPM")
    def is_supported(self) -> bool:
        """Return whether the card has a performance monitor."""
        return bool(pynvml.nvmlGpmQueryDeviceSupport(self._handle).isSupportedDevice)

    @alone_in("GPM")
    def read(self) -> list[Reading]:
        """Return the mean activities since the last call, or nothing on the first call or too soon after the last."""
        before_ns = self._sampled_ns
        now_ns = self._clock.now_ns()
        if before_ns is not None and now_ns - before_ns < _APART_NS:
            return []
        self._samples = self._samples[::-1] or [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        self._sampled_ns = None
        pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])
        self._sampled_ns = self._clock.now_ns()
        if before_ns is None:
            return []
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        request.numMetrics = len(_METRICS)
        request.sample1, request.sample2 = self._samples
        for index, metric_id in enumerate(_METRICS.values()):
            request.metrics[index].metricId = metric_id
        return [
            (now_ns, channel, min(metric.value / 100, 1.0))
            for channel, metric in zip(_METRICS, pynvml.nvmlGpmMetricsGet(request).metrics, strict=False)
            if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value < 110
        ]

    def restart(self) -> None:
        """Forget the last sample, so that the next mean does not span a time in which nothing was read."""
        self._sampled_ns = None
