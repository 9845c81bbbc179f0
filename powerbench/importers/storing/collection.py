"""Lays the parts of logs one after another, and finds their GPUs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import Device, SensorInfo
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.imported import Imported
from powerbench.core.trace import Channel, Series
from powerbench.importers.columns.gpu_ids import MOST_GPUS, GpuId
from powerbench.importers.detection import FORMATS
from powerbench.importers.readings.files import LogFile
from powerbench.importers.readings.left_out import LeftOut, seconds
from powerbench.importers.readings.parts import LogPart
from powerbench.importers.text.lines import from_ascii

_APART_NS = 60 * NS
_BLANK = re.compile(r"(GPU-)?[0xX-]+")
_LEFT_OUT = {
    Channel.PAUSED_S: "Time left out where the log pauses",
    Channel.LOST_S: "Time left out where a GPU's power is lost",
}


@dataclass
class LogCollection:
    """The logs of one import, and the notes on them."""

    source: str
    parts: list[LogPart] = field(default_factory=list)
    skipped: int = 0
    _counts: Counter[str] = field(default_factory=Counter)
    _firsts: dict[str, str] = field(default_factory=dict)
    _left_out_s: defaultdict[Channel, defaultdict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )
    """By cause, and then by GPU."""

    def note(self, what: str, example: str, count: int = 1) -> None:
        """Counts one more note of a kind. Only the first example is shown."""
        self._counts[what] += count
        self._firsts.setdefault(what, printable(from_ascii(example)))

    def accept(self, read: LogFile | LogError) -> list[LogPart]:
        """A file's parts, once its notes are taken. Raises if it could not be read."""
        if isinstance(read, LogError):
            raise read
        where = "" if read.name == self.source else f"{read.name}, "
        self.skipped += read.log.skipped
        if first := read.log.first_skipped:
            self.note("Lines skipped", f"{where}line {first[0]}: {first[1]}", read.log.skipped)
        if last := read.log.cut_line:
            self.note("Last lines dropped, since they are cut short", f"{where}line {last[0]}: {last[1]}")
        if rows := sum(each.slice_rows for each in read.parts):
            self.note("Rows of MIG slices left out, since they repeat their card's power", f"in {read.name}", rows)
        if tables := len(read.log.tables) - len(read.parts):
            self.note("Tables left out, since they tell no power", f"in {read.name}", tables)
        for each in chain(*(part.left_out for part in read.parts), _between(read.parts)):
            if each.seconds is None:
                self.note("Places where the clock goes back, which are taken to start another log", where + each.where)
            else:
                self._left_out_s[each.channel][each.gpu] += each.seconds
                self._firsts.setdefault(_LEFT_OUT[each.channel], printable(from_ascii(where + each.where)))
        return read.parts

    def add(self, read: LogPart) -> LogPart:
        """Places a part after the others on the run's clock."""
        start_ns = self.parts[-1].part.end_ns + _APART_NS if self.parts else 0
        if start_ns > 8e18:
            raise LogError("the logs span over 250 years in all, which is the limit")
        self.parts.append(replace(read, part=replace(read.part, start_ns=start_ns, end_ns=start_ns + read.part.end_ns)))
        return self.parts[-1]

    def imported(self) -> Imported:
        """What the run keeps of its logs."""
        notes = [f"{what}: {count:,}. The first is {self._firsts[what]}" for what, count in self._counts.items()]
        for channel, by_gpu_s in self._left_out_s.items():
            what, most = _LEFT_OUT[channel], seconds(max(by_gpu_s.values()))
            amount = most if len(by_gpu_s) == 1 else f"up to {most} on each of {len(by_gpu_s)} GPUs"
            notes.append(f"{what}: {amount}. The first is {self._firsts[what]}")
        remarks = list(dict.fromkeys(printable(from_ascii(remark)) for each in self.parts for remark in each.remarks))
        notes += remarks[:4] + _overlap(self.parts)
        return Imported(printable(self.source), tuple(each.part for each in self.parts), self.skipped, tuple(notes))

    def devices(self) -> tuple[dict[GpuId, int], list[str], list[Device]]:
        """Each row's GPU as an index into the ids and the devices."""
        tools = {gpu: each.part.tool for each in reversed(self.parts) for gpu in each.gpus}
        ids = _ids(list(dict.fromkeys(gpu for each in self.parts for gpu in each.gpus)))
        order = sorted(set(ids.values()), key=lambda each: (not each.isdecimal(), each.zfill(9)))
        if len(order) > MOST_GPUS:
            raise LogError(f"the logs have over {MOST_GPUS} GPUs, which is the limit")
        same = [[gpu for gpu in ids if ids[gpu] == identity] for identity in order]
        places = {gpu: order.index(identity) for gpu, identity in ids.items()}
        return places, [printable(from_ascii(each)) for each in order], [_device(each, tools[each[0]]) for each in same]

    def series(self, places: dict[GpuId, int]) -> Iterator[tuple[int, int, Series]]:
        """Device, channel and readings. Each column is let go as it is given."""
        for each in self.parts:
            for gpu, readings in each.gpus.items():
                t_ns = readings.t_ns + each.part.start_ns
                while readings.columns:
                    channel, values = readings.columns.popitem()
                    known = ~np.isnan(values)
                    yield (
                        places[gpu],
                        channel,
                        Series(t_ns, values) if known.all() else Series(t_ns[known], values[known]),
                    )


def _ids(gpus: list[GpuId]) -> dict[GpuId, str]:
    """The id of each GPU. Logs may tell more or less of one, and a chip, a board and a wall are never one."""
    one_host = len({gpu.host for gpu in gpus} - {None}) < 2
    labels = {gpu: gpu.own_label if one_host else gpu.label for gpu in gpus}
    uuids: dict[str, set[str]] = {}
    for gpu, label in labels.items():
        uuids.setdefault(label, set()).update(filter(None, [gpu.uuid]))
    by_uuid = {gpu.uuid: label for gpu, label in labels.items() if gpu.uuid and gpu.index and len(uuids[label]) == 1}
    # A UUID that has been blanked out is the same on every GPU.
    ids = {
        gpu: by_uuid.get(gpu.uuid, gpu.uuid) if gpu.uuid and not _BLANK.fullmatch(gpu.uuid) else label
        for gpu, label in labels.items()
    }
    scopes = {identity: {gpu.scope for gpu in ids if ids[gpu] == identity} - {None} for identity in set(ids.values())}
    return {gpu: f"{name} ({gpu.scope})" if gpu.scope and len(scopes[name]) > 1 else name for gpu, name in ids.items()}


def _device(gpus: list[GpuId], tool: str) -> Device:
    def first(name: str) -> Any:
        return next(filter(None, (getattr(gpu, name) for gpu in gpus)), None)

    name = first("name") or next(each.device for each in FORMATS if each.name == tool)
    sensor = SensorInfo(tool, (), first("scope") or "unknown", driver=first("driver") and printable(first("driver")))
    mig = printable(gpus[0].label) if gpus[0].is_slice else None
    return Device(printable(from_ascii(name)), "gpu", first("uuid"), sensor=sensor, mig_uuid=mig)


def _spans(parts: list[LogPart]) -> list[tuple[float, float, LogPart]]:
    """The start and end of each part that tells its date, in order."""
    dated = [each for each in parts if each.part.started and each.origins_s]
    spans = [
        (each.origins_s[0], each.origins_s[0] + (each.part.end_ns - each.part.start_ns) / NS, each) for each in dated
    ]
    return sorted(spans, key=lambda span: span[0])


def _between(parts: list[LogPart]) -> Iterator[LeftOut]:
    """The pauses between one file's tables."""
    for (_, end_s, _), (start_s, _, later) in pairwise(_spans(parts)):
        for gpu in later.gpus if start_s > end_s else ():
            yield LeftOut(gpu.label, Channel.PAUSED_S, start_s - end_s, f"before the header at {later.part.started}")


def _overlap(parts: list[LogPart]) -> list[str]:
    """A note on the first two logs that tell of one GPU at one time."""
    for (_, end_s, one), (start_s, _, other) in pairwise(_spans(parts)):
        if start_s < end_s - 1 and one.gpus.keys() & other.gpus.keys():
            files = f"{one.part.file} and {other.part.file}"
            return [f"{files} overlap in time, and are added as one GPU's. If they are of two, import each alone."]
    return []
