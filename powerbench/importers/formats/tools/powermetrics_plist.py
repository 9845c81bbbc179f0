"""macOS's `powermetrics --format plist`: a property list for each sample, with NUL characters between them."""

import plistlib
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any
from xml.parsers.expat import ExpatError

import msgspec

from powerbench.core.errors import LogError
from powerbench.importers.formats.log_format import LogFormat, Records
from powerbench.importers.text.lines import LogLine

_START, _END = "<plist", "</plist>"
_LONGEST_SAMPLE = 16 << 20
_MOST_DRIFT = timedelta(seconds=1.1)
"""A sample's stamp is a whole second. If the samples' lengths lead further from it, the log has paused."""


class _Processor(msgspec.Struct):
    """The part of a sample that holds the GPU's energy, in millijoules, and in later versions its milliwatts."""

    gpu_energy: float | None = None
    gpu_power: float | None = None


class _Sample(msgspec.Struct):
    """What is read of a sample. The sampler cpu_power fills `processor`, and gpu_power fills `gpu`."""

    timestamp: datetime
    elapsed_ns: int
    is_delta: bool = True
    processor: _Processor = msgspec.field(default_factory=_Processor)
    gpu: _Processor = msgspec.field(default_factory=_Processor)

    @property
    def gpu_mw(self) -> float | None:
        """The GPU's mean power over the sample, if it has one."""
        energy_mj = self.gpu.gpu_energy if self.processor.gpu_energy is None else self.processor.gpu_energy
        if self.processor.gpu_power is not None or energy_mj is None:
            return self.processor.gpu_power
        return energy_mj / self.elapsed_ns * 1e9


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record of every sample's time and GPU power. The samples' lengths time them finer than their stamps."""
    time = datetime.min
    has_samples = has_power = False
    for line_number, text in _property_lists(lines):
        sample = _parse_sample(text)
        if sample is None:
            time = datetime.min
            yield line_number, text
        elif sample.is_delta:
            has_samples = True
            time += timedelta(microseconds=sample.elapsed_ns / 1000)
            if abs(time - sample.timestamp) > _MOST_DRIFT:
                time = sample.timestamp
            if sample.gpu_mw is not None:
                has_power = True
                stamp = time.isoformat(timespec="microseconds")
                yield line_number, {"timestamp": f"{stamp}Z", "GPU Power [mW]": f"{sample.gpu_mw:.3f}"}
    if has_samples and not has_power:
        raise LogError("none of its samples has the GPU's energy. Log with the sampler gpu_power, on Apple silicon.")


def _property_lists(lines: Iterable[LogLine]) -> Iterator[tuple[int, str]]:
    """Yield the first line's number and the text of each property list, even of one that is cut short."""
    first_line, parts, size = 0, list[str](), 0
    for line in lines:
        if _START in line.text:
            if parts:
                yield first_line, "".join(parts)
            first_line, parts, size = line.number, [line.text[line.text.index(_START) :]], 0
        elif parts:
            parts.append(line.text)
            size += len(line.text)
        if size > _LONGEST_SAMPLE:
            raise LogError(f"the sample on line {first_line} is over 16 MiB long, which is the limit")
    if parts:
        yield first_line, "".join(parts)


def _parse_sample(text: str) -> _Sample | None:
    """Return the sample in a property list, or None if that is damaged."""
    content, end, _ = text.partition(_END)
    try:
        parsed: Any = plistlib.loads((content + end).encode(), fmt=plistlib.FMT_XML)
        sample = msgspec.convert(parsed, _Sample)
    # plistlib raises the last two for a date that it cannot read, and for a key outside any dictionary.
    except (ExpatError, ValueError, AttributeError, IndexError):
        return None
    return sample if 0 < sample.elapsed_ns < 1e16 and sample.timestamp.year < datetime.max.year else None


FORMAT = LogFormat(
    "powermetrics -f plist",
    power={"gpu power": "chip"},
    time=("timestamp",),
    signature=r"<key>elapsed_ns</key>",
    records=_read_records,
    device="Apple GPU",
    one_device=True,
)
