"""Joins the parts that a job's tasks stored into one run, in which each GPU counts once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from powerbench.core.clock import NS
from powerbench.core.device import Device, Source
from powerbench.core.run import IDLE_BEFORE, WHOLE_RECORDING, DeviceSpan, Manifest, Window
from powerbench.store.damage import FOREVER_NS, Damage
from powerbench.store.measured import LogFolder
from powerbench.store.stored_run import Missing, StoredRun, TaskReadings


class _DeviceView(NamedTuple):
    """A device as one task recorded it. Several tasks on a node may have a view of one card."""

    part: StoredRun
    device_index: int
    """Among that part's devices."""

    @property
    def device(self) -> Device:
        """The device, as the task's manifest describes it."""
        return self.part.manifest.devices[self.device_index]

    @property
    def node(self) -> str:
        """The name of the node that the task ran on."""
        return _node(self.part)


class _ViewSpan(NamedTuple):
    """The span of time, on its node's clock, for which a card's readings are taken from one view."""

    view: _DeviceView
    start_ns: int
    end_ns: int


def missing(parts: Sequence[StoredRun]) -> Missing:
    """Return the nodes and tasks of a job that stored none of these parts."""
    tasks = [part.manifest.task for part in parts if part.manifest.task]
    if not tasks:
        return Missing()
    stored_nodes = {task.node for task in tasks}
    stored_numbers = {task.number for task in tasks}
    absent_nodes = tuple(node for node in tasks[0].nodes if node not in stored_nodes)
    return Missing(
        nodes=absent_nodes,
        tasks=tuple(number for number in range(tasks[0].tasks) if number not in stored_numbers),
        # A lone part that lacks no node may be all that was meant: the first rank often records for its node.
        expected=len(tasks) > 1 or bool(absent_nodes),
    )


def joined(parts: Sequence[StoredRun]) -> tuple[StoredRun, list[LogFolder]]:
    """Join a job's parts into one run on the first part's clock. Also return the folders that hold its windows."""
    first = parts[0]
    if len(parts) == 1:
        indices = {device.card: index for index, device in enumerate(first.manifest.devices)}
        return first, [first.log_folder(indices, shift_ns=0)]
    parts = sorted(parts, key=lambda part: (_node(part), part.span_ns[0]))
    shifts_ns = _clock_shifts_ns(parts, first)
    cards = _views_by_card(parts)

    used: dict[int, list[tuple[int, DeviceSpan]]] = {id(part): [] for part in parts}
    wholes: list[DeviceSpan] = []
    lost: list[DeviceSpan] = []
    for index, views in enumerate(cards):
        shift_ns = shifts_ns[views[0].node]
        for start_ns, end_ns in _shared_spans([view.part for view in views]):
            wholes.append(DeviceSpan(index, start_ns + shift_ns, end_ns + shift_ns))
        for view, start_ns, end_ns in _choose_readings(views):
            used[id(view.part)].append((view.device_index, DeviceSpan(index, start_ns, end_ns)))
            lost += [
                DeviceSpan(index, span.start_ns + shift_ns, span.end_ns + shift_ns)
                for span in view.part.damage.lost
                if span.device == view.device_index
            ]

    first_views = [views[0] for views in cards]
    whole = Window(WHOLE_RECORDING, min(span.start_ns for span in wholes), max(span.end_ns for span in wholes))
    run = replace(
        first,
        manifest=_joined_manifest(first.manifest, parts, first_views, whole.start_ns),
        windows=(whole,) if all(part.whole for part in parts) else (),
        damage=Damage(
            notes=tuple(f"{_task_label(part)}: {note}" for part in parts for note in part.damage.notes),
            lost=tuple(lost),
            in_manifest=any(part.damage.in_manifest for part in parts),
        ),
        parts=tuple(
            TaskReadings(part, shifts_ns[_node(part)], tuple(used[id(part)])) for part in parts if used[id(part)]
        ),
        wholes=tuple(wholes),
        nodes=tuple(view.node for view in first_views),
    )
    folders = [part.log_folder(_card_indices(first_views, _node(part)), shifts_ns[_node(part)]) for part in parts]
    return run, folders


def _clock_shifts_ns(parts: Sequence[StoredRun], first: StoredRun) -> dict[str, int]:
    """Return what to add to each node's times to put them on the clock of `first`, going by the wall clocks."""
    offsets_ns = {_node(part): part.manifest.stretches[0].wall_offset_ns for part in (*parts, first)}
    return {node: offset_ns - offsets_ns[_node(first)] for node, offset_ns in offsets_ns.items()}


def _views_by_card(parts: Sequence[StoredRun]) -> list[list[_DeviceView]]:
    """Group the parts' devices by physical card, in the order of the joined run: by node, GPUs first, then by bus."""
    by_card: dict[tuple[str, str], list[_DeviceView]] = {}
    for part in parts:
        for index, device in enumerate(part.manifest.devices):
            by_card.setdefault((_node(part), device.card), []).append(_DeviceView(part, index))

    def sort_key(views: list[_DeviceView]) -> tuple[str, bool, str, str]:
        """Order cards by node, with GPUs before the CPU, and then by PCI address."""
        device = views[0].device
        return views[0].node, device.kind == "cpu", device.pci or "", device.card

    return sorted(by_card.values(), key=sort_key)


def _card_indices(cards: Sequence[_DeviceView], node: str) -> Mapping[str, int]:
    """Return the index in the joined run of each card of one node."""
    return {view.device.card: index for index, view in enumerate(cards) if view.node == node}


def _joined_manifest(
    first: Manifest, parts: Sequence[StoredRun], cards: Sequence[_DeviceView], start_ns: int
) -> Manifest:
    """Return the first part's manifest with the whole job's devices, failures and start."""
    ids = []
    for node in dict.fromkeys(view.node for view in cards):
        on_node = [view for view in cards if view.node == node]
        ids += [f"{node}:{device_id}" for device_id in _distinct_ids(on_node)]
    return replace(
        first,
        devices=tuple(view.device for view in cards),
        models=tuple(view.part.manifest.models[view.device_index] for view in cards),
        ids=tuple(ids),
        stretches=(replace(first.stretches[0], start_ns=start_ns),),
        failures=tuple(
            replace(failure, label=f"{_task_label(part)}, {failure.label}")
            for part in parts
            for failure in part.manifest.failures
        ),
    )


def _distinct_ids(cards: Sequence[_DeviceView]) -> list[str]:
    """Return an id for each of a node's devices. Where each task saw its own GPU as 0, they are numbered anew."""
    ids = [view.part.manifest.ids[view.device_index] for view in cards]
    if len(set(ids)) == len(ids):
        return ids
    return ["cpu" if device_id == "cpu" else str(number) for number, device_id in enumerate(ids)]


def _shared_spans(parts: Sequence[StoredRun]) -> list[tuple[int, int]]:
    """Return the spans that count for a card: from the first start to the last end of each run of its tasks."""
    spans: list[tuple[int, int]] = []
    for spans_of_one_run in zip_longest(*map(_task_spans, parts)):
        starts_ns, ends_ns = zip(*filter(None, spans_of_one_run), strict=True)
        start_ns = min(starts_ns)
        end_ns = max(ends_ns)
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


def _choose_readings(views: Sequence[_DeviceView]) -> list[_ViewSpan]:
    """Choose which task's readings of a card are used at each time, so that none counts twice.

    The task that ended last is used from its start. The time before that is shared likewise among the earlier ones.
    """
    last = max(views, key=lambda view: view.part.span_ns[1])
    start_ns = last.part.span_ns[0]
    sensor = last.device.sensor
    # A sample buffer holds the past, and `exec` watches the second before its command.
    sees_past = last.part.manifest.command or (sensor and Source.BUFFER in sensor.sources)
    first_reading_ns = start_ns - NS if sees_past else start_ns
    earlier = [view for view in views if view.part.span_ns[0] < first_reading_ns]
    if not earlier:
        return [_ViewSpan(last, -FOREVER_NS, FOREVER_NS)]
    before = [span._replace(end_ns=min(span.end_ns, start_ns)) for span in _choose_readings(earlier)]
    return [*before, _ViewSpan(last, start_ns + 1, FOREVER_NS)]


def _node(part: StoredRun) -> str:
    """Return the name of the node that stored a part."""
    return part.manifest.task.node if part.manifest.task else part.manifest.stretches[0].host


def _task_label(part: StoredRun) -> str:
    """Return a part's name in messages, such as "task 3 on gpu07"."""
    return f"task {part.manifest.task.number} on {_node(part)}" if part.manifest.task else _node(part)
