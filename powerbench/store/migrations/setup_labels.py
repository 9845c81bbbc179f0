"""Reads the labels by which the first release's nightly checks named their loads. These patterns are frozen."""

import re

_PI_LABEL = re.compile(r"(?P<samples>[\d,]+) points on (?P<groups>\d+)×(?P<group_size>\d+) items, by mwc64 in fp32")
_GEMM_LABEL = re.compile(
    r"(?P<size>\d+)³ in (?P<dtype>\w+)(?P<tensor> on tensor cores)?(?P<tiled> in the tiled kernel)?, "
    r"(?:full|(?P<regime>uncapped)) regime(?: on (?P<sms>\d+) SMs)?"
)
_MEMORY_LABEL = re.compile(r"(?P<size>\d+) (?P<unit>[MG]iB)")
_UNIT_BYTES = {"MiB": 1 << 20, "GiB": 1 << 30}


def parse_label(label: str, backend: str) -> tuple[str, dict[str, object]] | None:
    """Return the workload and the cell's fields that a label such as "1 GiB" stood for, or None if it is no label."""
    pi = _PI_LABEL.fullmatch(label)
    if pi:
        return "pi", {**pi.groupdict(), "samples": pi["samples"].replace(",", "")}
    gemm = _GEMM_LABEL.fullmatch(label)
    if gemm:
        default_kernel = "numpy" if backend == "cpu" else None
        return "gemm", {
            "experiment": "baseline",
            "unit": "tensor" if gemm["tensor"] else "simt",
            "kernel": "tiled" if gemm["tiled"] else default_kernel,
            **{name: gemm[name] for name in ("size", "dtype", "regime", "sms")},
        }
    memory = _MEMORY_LABEL.fullmatch(label)
    if memory:
        return "flip", {"bits": 16, "size_bytes": int(memory["size"]) * _UNIT_BYTES[memory["unit"]]}
    return None
