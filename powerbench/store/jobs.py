"""Joins the parts that a job's tasks stored into one run, in which each GPU counts once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from powerbench.core.clock import NS
from powerbench.core.device import Source
from powerbench.core.run import IDLE_BEFORE, WHOLE_RECORDING, DeviceSpan, Window
from powerbench.store.damage import FOREVER_NS, Damage
from powerbench.store.measured import LogFolder
from powerbench.store.stored_run import Missing, StoredRun, TaskReadings

_Card = tuple[str, str]
"""A node, and a device's card on it."""


def missing(parts: Sequence[StoredRun]) -> Missing:
    tasks = [part.manifest.task for part in parts if part.manifest.task]
    if not tasks:
        return Missing()
    nodes, numbers = {task.node for task in tasks}, {task.number for task in tasks}
    absent = tuple(node for node in tasks[0].nodes if node not in nodes)
    # A lone part may be all that was meant: the first rank often records for its node.
    expected = len(tasks) > 1 or bool(absent)
    return Missing(absent, tuple(each for each in range(tasks[0].tasks) if each not in numbers), expected)


def joined(parts: Sequence[StoredRun]) -> tuple[StoredRun, list[LogFolder]]:
    """The run, on its first part's clock, and the folders that hold its windows."""
    first, parts = parts[0], sorted(parts, key=lambda part: (_node(part), part.span_ns[0]))
    if len(parts) == 1:
        return first, [first.log_folder({x.card: at for at, x in enumerate(first.manifest.devices)}, 0)]
    offsets_ns = {_node(part): part.manifest.stretches[0].wall_offset_ns for part in (*parts, first)}
    shifts_ns = {node: offset_ns - offsets_ns[_node(first)] for node, offset_ns in offsets_ns.items()}
    seen_by: dict[_Card, list[tuple[StoredRun, int]]] = {}
    for part in parts:
        for at, device in enumerate(part.manifest.devices):
            seen_by.setdefault((_node(part), device.card), []).append((part, at))
    seen_by = dict(sorted(seen_by.items(), key=lambda item: (item[0][0], _order(*item[1][0]))))
    cards: dict[str, dict[str, int]] = {}
    for index, (node, card) in enumerate(seen_by):
        cards.setdefault(node, {})[card] = index
    folders = [part.log_folder(cards[_node(part)], shifts_ns[_node(part)]) for part in parts]

    used: dict[int, list[tuple[int, DeviceSpan]]] = {id(part): [] for part in parts}
    wholes, lost = [], []
    for index, ((node, _), seers) in enumerate(seen_by.items()):
        shift_ns = shifts_ns[node]
        spans = _shared_spans([part for part, _ in seers])
        wholes += [DeviceSpan(index, start_ns + shift_ns, end_ns + shift_ns) for start_ns, end_ns in spans]
        for part, at, start_ns, end_ns in _schedule(seers):
            used[id(part)].append((at, DeviceSpan(index, start_ns, end_ns)))
            lost += [
                DeviceSpan(index, x.start_ns + shift_ns, x.end_ns + shift_ns)
                for x in part.damage.lost
                if x.device == at
            ]
    start_ns, end_ns = min(each.start_ns for each in wholes), max(each.end_ns for each in wholes)
    owners = [seers[0] for seers in seen_by.values()]
    manifest = replace(
        first.manifest,
        devices=tuple(part.manifest.devices[at] for part, at in owners),
        models=tuple(part.manifest.models[at] for part, at in owners),
        ids=tuple(f"{node}:{each}" for node, own in cards.items() for each in _ids(own, owners)),
        stretches=(replace(first.manifest.stretches[0], start_ns=start_ns),),
        failures=tuple(
            replace(failure, label=f"{_task(part)}, {failure.label}")
            for part in parts
            for failure in part.manifest.failures
        ),
    )
    notes = tuple(f"{_task(part)}: {note}" for part in parts for note in part.damage.notes)
    ended = all(part.whole for part in parts)
    run = replace(
        first,
        manifest=manifest,
        windows=(Window(WHOLE_RECORDING, start_ns, end_ns),) if ended else (),
        damage=Damage(notes, tuple(lost), any(part.damage.in_manifest for part in parts)),
        parts=tuple(
            TaskReadings(part, shifts_ns[_node(part)], tuple(used[id(part)])) for part in parts if used[id(part)]
        ),
        wholes=tuple(wholes),
        nodes=tuple(node for node, _ in seen_by),
    )
    return run, folders


def _shared_spans(parts: Sequence[StoredRun]) -> list[tuple[int, int]]:
    """Return the spans that count for a card: from the first start to the last end of each run of its tasks."""
    spans: list[tuple[int, int]] = []
    for of_parts in zip_longest(*map(_task_spans, parts)):
        starts_ns, ends_ns = zip(*filter(None, of_parts), strict=True)
        start_ns, end_ns = min(starts_ns), max(ends_ns)
        if spans and start_ns <= spans[-1][1]:
            start_ns, earlier_end_ns = spans.pop()
            end_ns = max(end_ns, earlier_end_ns)
        spans.append((start_ns, end_ns))
    return spans


def _task_spans(part: StoredRun) -> list[tuple[int, int]]:
    """Return the time that a task adds to its job: all of it, but for the idle before and the pauses between runs."""
    if len(part.counted_spans) > 1:
        return part.counted_spans
    start_ns, end_ns = part.span_ns
    idle_ends_ns = [window.end_ns for window in part.windows if window.name == IDLE_BEFORE]
    return [(min(max([start_ns, *idle_ends_ns]), end_ns - 1), end_ns)]


def _schedule(seers: Sequence[tuple[StoredRun, int]]) -> list[tuple[StoredRun, int, int, int]]:
    """Whose readings of a card are used, from when to when: the last part to end, after those that cover its start."""
    part, at = max(seers, key=lambda each: each[0].span_ns[1])
    sensor = part.manifest.devices[at].sensor
    # A sample buffer holds the past, and `exec` watches the second before its command.
    reach_ns = NS if part.manifest.command or (sensor and Source.BUFFER in sensor.sources) else 0
    start_ns = part.span_ns[0]
    if not (earlier := [each for each in seers if each[0].span_ns[0] < start_ns - reach_ns]):
        return [(part, at, -FOREVER_NS, FOREVER_NS)]
    before = [(*each[:3], min(each[3], start_ns)) for each in _schedule(earlier)]
    return [*before, (part, at, start_ns + 1, FOREVER_NS)]


def _ids(cards: Mapping[str, int], owners: Sequence[tuple[StoredRun, int]]) -> list[str]:
    """The ids of a node's devices. Where each task saw its own GPU as 0, they are numbered anew."""
    ids = [owners[index][0].manifest.ids[owners[index][1]] for index in cards.values()]
    return ids if len(set(ids)) == len(ids) else [each if each == "cpu" else str(at) for at, each in enumerate(ids)]


def _order(part: StoredRun, at: int) -> tuple[bool, str, str]:
    device = part.manifest.devices[at]
    return device.kind == "cpu", device.pci or "", device.card


def _node(part: StoredRun) -> str:
    return part.manifest.task.node if part.manifest.task else part.manifest.stretches[0].host


def _task(part: StoredRun) -> str:
    return f"task {part.manifest.task.number} on {_node(part)}" if part.manifest.task else _node(part)
