"""Joins the parts that a job's tasks stored, in all its attempts, into one run, in which each GPU counts once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from powerbench.core.clock import NS
from powerbench.core.device import Device, Source
from powerbench.core.run import IDLE_BEFORE, WHOLE_RECORDING, DeviceSpan, Invocation, Manifest, Window
from powerbench.store.damage import FOREVER_NS, Damage
from powerbench.store.job_clock import AttemptGroup, groups_of
from powerbench.store.measured import LogFolder
from powerbench.store.stored_run import StoredRun, TaskReadings

_Card = tuple[str, str]
"""A physical card: the name of its node, and its own id."""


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
        return self.part.node

    @property
    def card(self) -> _Card:
        """What all views of this device have in common."""
        return self.node, self.device.card


class _ViewSpan(NamedTuple):
    """The span of time, on its node's clock, for which a card's readings are taken from one view."""

    view: _DeviceView
    start_ns: int
    end_ns: int


def joined(attempts: Sequence[Sequence[StoredRun]]) -> tuple[StoredRun, list[LogFolder]]:
    """Join the parts of a job's attempts into one run. Also return the folders that hold its windows.

    The run is on the first part's clock. It has the failures of the last attempt, and reached its end if that did.
    """
    stored_attempts = [parts for parts in attempts if parts]
    first = stored_attempts[0][0]
    last_attempt = attempts[-1]
    if sum(map(len, attempts)) == 1:
        indices = {device.card: index for index, device in enumerate(first.manifest.devices)}
        run = first if last_attempt else replace(first, manifest=replace(first.manifest, failures=()))
        return run, [first.log_folder(indices, shift_ns=0)]

    groups = groups_of(stored_attempts)
    parts = [part for group in groups for part in group.parts]
    cards = [views[0] for views in _views_by_card(parts)]
    index_of_card = {view.card: index for index, view in enumerate(cards)}
    readings = [task for group in groups for task in _task_readings(group, index_of_card)]
    wholes_by_group = [_counted_spans(group, index_of_card) for group in groups]
    wholes = [span for spans in wholes_by_group for span in spans]
    whole = Window(WHOLE_RECORDING, min(span.start_ns for span in wholes), max(span.end_ns for span in wholes))
    stretches = [
        _stretch(group, start_ns=min(span.start_ns for span in spans))
        for group, spans in zip(groups, wholes_by_group, strict=True)
    ]
    stretches[0] = replace(first.manifest.stretches[0], start_ns=whole.start_ns)
    run = replace(
        first,
        manifest=_joined_manifest(first.manifest, cards, stretches, last_attempt),
        windows=(whole,) if last_attempt and all(part.whole for part in last_attempt) else (),
        damage=Damage(
            notes=tuple(f"{part.task_label}: {note}" for part in parts for note in part.damage.notes),
            lost=tuple(span for task in readings for span in _lost_spans(task)),
            in_manifest=any(part.damage.in_manifest for part in parts),
        ),
        parts=tuple(readings),
        wholes=tuple(wholes),
        nodes=tuple(view.node for view in cards),
    )
    return run, [folder for group in groups for folder in _log_folders(group, index_of_card)]


def _task_readings(group: AttemptGroup, index_of_card: Mapping[_Card, int]) -> list[TaskReadings]:
    """Return the readings that each of a group's tasks adds to the run. A task that adds none is left out."""
    used: dict[Path, list[tuple[int, DeviceSpan]]] = {}
    for views in _views_by_card(group.parts):
        for view, start_ns, end_ns in _choose_readings(views):
            span = DeviceSpan(index_of_card[view.card], start_ns, end_ns)
            used.setdefault(view.part.path, []).append((view.device_index, span))
    return [
        TaskReadings(part, group.shifts_ns[part.node], tuple(used[part.path]))
        for part in group.parts
        if part.path in used
    ]


def _counted_spans(group: AttemptGroup, index_of_card: Mapping[_Card, int]) -> list[DeviceSpan]:
    """Return the spans of a group that each card's total covers, on the run's clock."""
    spans = []
    for views in _views_by_card(group.parts):
        index = index_of_card[views[0].card]
        shift_ns = group.shifts_ns[views[0].node]
        parts = [view.part for view in views]
        is_alone = len(group.parts) == 1 and parts[0].whole is not None
        for start_ns, end_ns in parts[0].counted_spans if is_alone else _shared_spans(parts):
            spans.append(DeviceSpan(index, start_ns + shift_ns, end_ns + shift_ns))
    return spans


def _lost_spans(task: TaskReadings) -> list[DeviceSpan]:
    """Return where a task has lost readings of the cards that it was chosen for, by the run's devices and clock."""
    return [
        DeviceSpan(used.device, lost.start_ns + task.shift_ns, lost.end_ns + task.shift_ns)
        for index_in_task, used in task.used
        for lost in task.run.damage.lost
        if lost.device == index_in_task
    ]


def _log_folders(group: AttemptGroup, index_of_card: Mapping[_Card, int]) -> list[LogFolder]:
    """Describe a group's folders for the reader of windows. Each knows the cards that its node recorded then."""
    indices_by_node: dict[str, dict[str, int]] = {}
    for view, *_ in _views_by_card(group.parts):
        indices_by_node.setdefault(view.node, {})[view.device.card] = index_of_card[view.card]
    return [part.log_folder(indices_by_node[part.node], group.shifts_ns[part.node]) for part in group.parts]


def _stretch(group: AttemptGroup, start_ns: int) -> Invocation:
    """Describe a group as its first part describes its process, but on the run's clock."""
    part = group.parts[0]
    invocation = part.manifest.stretches[0]
    offset_ns = invocation.wall_offset_ns - group.shifts_ns[part.node]
    return replace(invocation, start_ns=start_ns, wall_offset_ns=offset_ns)


def _views_by_card(parts: Sequence[StoredRun]) -> list[list[_DeviceView]]:
    """Group the parts' devices by physical card, in the order of the joined run: by node, GPUs first, then by bus."""
    by_card: dict[_Card, list[_DeviceView]] = {}
    for part in parts:
        for index in range(len(part.manifest.devices)):
            view = _DeviceView(part, index)
            by_card.setdefault(view.card, []).append(view)

    def sort_key(views: list[_DeviceView]) -> tuple[str, bool, str, str]:
        """Order cards by node, with GPUs before the CPU, and then by PCI address."""
        device = views[0].device
        return views[0].node, device.kind == "cpu", device.pci or "", device.card

    return sorted(by_card.values(), key=sort_key)


def _joined_manifest(
    first: Manifest, cards: Sequence[_DeviceView], stretches: Sequence[Invocation], last_attempt: Sequence[StoredRun]
) -> Manifest:
    """Return the first part's manifest with the whole job's devices and starts, and its last attempt's failures."""
    ids = []
    for node in dict.fromkeys(view.node for view in cards):
        on_node = [view for view in cards if view.node == node]
        ids += [f"{node}:{device_id}" for device_id in _distinct_ids(on_node)]
    return replace(
        first,
        devices=tuple(view.device for view in cards),
        models=tuple(view.part.manifest.models[view.device_index] for view in cards),
        ids=tuple(ids),
        stretches=tuple(stretches),
        failures=tuple(
            replace(failure, label=f"{part.task_label}, {failure.label}")
            for part in sorted(last_attempt, key=lambda part: (part.node, part.span_ns[0]))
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
