"""What NVML tells of a card besides its power: its memory errors, and whether it is at work."""

import pynvml

from powerbench.sensors.nvml import optional, start_nvml

_CORRECTED, _UNCORRECTED, _LIFETIME = 0, 1, 1


def memory_errors(uuid: str) -> dict[str, int]:
    """Over its lifetime. A count that the card does not keep is left out."""
    start_nvml()
    if (handle := optional(pynvml.nvmlDeviceGetHandleByUUID, uuid)) is None:
        return {}
    counts = {
        name: optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, _LIFETIME)
        for name, kind in (("corrected", _CORRECTED), ("uncorrected", _UNCORRECTED))
    }
    if rows := optional(pynvml.nvmlDeviceGetRemappedRows, handle):
        counts |= {"remapped_rows": rows[0] + rows[1], "remap_pending": rows[2], "remap_failed": rows[3]}
    return {name: int(count) for name, count in counts.items() if count is not None}


def utilization(uuid: str) -> int:
    """In percent. It shows work whose process a container hides."""
    start_nvml()
    handle = optional(pynvml.nvmlDeviceGetHandleByUUID, uuid)
    rates = None if handle is None else optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return 0 if rates is None else int(rates.gpu)
