"""Finds, by measuring, how an op must run to be in its regime."""

import dataclasses
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from msgspec.structs import replace

from powerbench.backends.protocol import sm_counts
from powerbench.campaign.drive import BATCH_S, Feed, size_batch
from powerbench.campaign.lengths import USUAL_CAP_PERIOD_S, measure_cap_period_s
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.plan_schema import evenly_spaced
from powerbench.core.clock import Span
from powerbench.core.flags import Flag
from powerbench.core.setting import Probe, Setting
from powerbench.core.trace import Channel
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import recent_values
from powerbench.workloads.gemm.cell import ONE_CLOCK, GemmCell
from powerbench.workloads.gemm.work import Gemm

_LONGEST_PROBE_S = 3.0
"""A chip that is partly used still has hot spots, which can take seconds to slow it down."""
_RECOVERY_S = 0.6
"""The clock needs this long to climb back from an earlier probe."""
_CALM_S = 0.1
_JUDGED_EVERY_S = 0.25
_ROOMY = 0.8
"""The share of the limit that the hungriest input may draw. A server can warm by 10 °C before its fans answer."""


def _holds(probe: Probe, most_w: float) -> bool:
    return not probe.limited and (probe.power_w or 0.0) <= most_w


def find_setting(pipeline: Pipeline, cells: Sequence[GemmCell]) -> Setting:
    """The setting of the one op that `cells` share."""
    op, sensor = cells[0].op, pipeline.rig.device.sensor
    if sensor is None or op.sms is not None:
        return Setting(op.stored(), op.regime, op.sms)
    pipeline.tell(f"probing {op.label}", None)
    search = _Search(pipeline, cells)
    if op.regime == "full":
        return search.full()
    return search.uncapped(pipeline.backend.multiprocessors, sensor.power_limit_w)


def cap_period_s(setting: Setting, limit_w: float | None) -> float | None:
    """What an op's trials are timed by, if some input may reach the cap.

    Where power shows no period, as on an H200, it still overshoots and rings for a second as a load meets the cap.
    """
    if setting.period_s is not None or setting.regime != "full" or not setting.probes:
        return setting.period_s
    return None if _holds(setting.probes[-1], _ROOMY * (limit_w or math.inf)) else USUAL_CAP_PERIOD_S


class _Search:
    """The probes of one op."""

    def __init__(self, pipeline: Pipeline, cells: Sequence[GemmCell]) -> None:
        self._pipeline, self._cells, self._op = pipeline, cells, cells[0].op
        self._probes: list[Probe] = []
        self._top_mhz, self._is_hot = 0.0, False
        self._random = cells[0].on_random_inputs()

    def full(self) -> Setting:
        """The whole chip, and the period with which its power swings at the cap, which is the same for any op."""
        period_s = None
        known_s = next(
            (each.period_s for each in self._pipeline.session.writer.manifest.settings if each.period_s), None
        )
        with self._feed(Gemm.of(self._random, 0), None) as feed:
            feed.queue_seconds(max(self._pipeline.plan.settle_s, _RECOVERY_S) + 2 * _JUDGED_EVERY_S)
            self._probes.append(self._so_far(self._random, None, feed, 0))

            def load(seconds: float) -> tuple[Span, Estimator]:
                feed.queue_seconds(seconds)
                estimator = self._pipeline.session.monitor.estimator()
                return Span(feed.spans[0].start_ns, feed.spans[-1].end_ns), estimator

            if self._probes[-1].limited:
                period_s = known_s or measure_cap_period_s(load)
        return Setting(self._op.stored(), "full", None, period_s, tuple(self._probes))

    def uncapped(self, multiprocessors: int, limit_w: float | None) -> Setting:
        """The largest part of the chip on which the hungriest input holds, less one step, since it will warm up."""
        sizes, most_w = [*sm_counts(multiprocessors), multiprocessors], _ROOMY * (limit_w or math.inf)
        parts, at = [*sizes[:-1], None], (len(sizes) - 1) // 8
        cells = [self._random, *self._busiest()]
        with ThreadPoolExecutor() as threads:
            inputs = dict(zip(cells, threads.map(lambda cell: Gemm.of(cell, 0), cells), strict=True))
        tried = {cell: self._probe(cell, gemm, parts[at], 0.0) for cell, gemm in inputs.items()}
        hungriest = max(tried, key=lambda cell: (tried[cell].power_w or 0.0) * tried[cell].time_per_op_s)
        probe_at = partial(self._probe, hungriest, inputs[hungriest], most_w=most_w)

        probe = tried[hungriest]
        while _holds(probe, most_w) and parts[at] is not None:
            # Power grows less than in proportion, so a part up to this size can be too large only by its clock.
            at = max(bisect_right(sizes, sizes[at] * most_w / (probe.power_w or most_w)) - 1, at + 1)
            probe = probe_at(parts[at], 0.0)
        at -= not _holds(probe, most_w)
        while at >= 0 and not _holds(probe_at(parts[at], _LONGEST_PROBE_S), most_w):
            at -= 1
        if at < 0 and probe_at(None, 0.0).limited:
            return self.full()
        sms = None if at < 0 or parts[at] is None else parts[max(at - 1, 0)]
        return Setting(self._op.stored(), "uncapped", sms, None, tuple(self._probes))

    def _busiest(self) -> list[GemmCell]:
        """The two cells whose bits toggle most, on small matrices. NaNs toggle much and draw little."""
        small = {
            cell: cell if cell.a_file or cell.b_file else replace(cell, size=128)
            for cell in evenly_spaced(self._cells, 250)
        }
        samples = {cell: bits.pooled() for cell, each in small.items() if (bits := Gemm.of(each, 0).bits)}
        finite = [cell for cell, bits in samples.items() if not bits["non_finite_share"]]
        return sorted(finite, key=lambda cell: samples[cell]["toggle_k"] or 0.0)[-2:]

    def _probe(self, cell: GemmCell, gemm: Gemm, sms: int | None, seconds: float, most_w: float = math.inf) -> Probe:
        """Runs one input for so long, or until it is limited or draws over `most_w`."""
        if self._is_hot:
            # Or a smaller part would be blamed for the heat of the last.
            self._pipeline.rig.clock.sleep(_LONGEST_PROBE_S)
        is_calm = bool(self._probes) and not self._probes[-1].limited
        run_s = settle_s = max(self._pipeline.plan.settle_s, _CALM_S if is_calm else _RECOVERY_S)
        with self._feed(gemm, sms) as feed:
            feed.queue_seconds(settle_s)
            first = feed.submitted
            while True:
                run_s += max(_JUDGED_EVERY_S, self._pipeline.plan.count_s / 2)
                feed.queue_seconds(run_s - settle_s, first)
                if run_s >= seconds:
                    feed.drain()
                probe = self._so_far(cell, sms, feed, first)
                if not _holds(probe, most_w) or run_s >= seconds:
                    self._probes.append(probe)
                    return probe

    @contextmanager
    def _feed(self, gemm: Gemm, sms: int | None) -> Iterator[Feed]:
        with closing(self._pipeline.backend.load(dataclasses.replace(gemm, sms=sms))) as job:
            yield (feed := self._pipeline.feed(job, size_batch(job, BATCH_S)))
            feed.drain()

    def _so_far(self, cell: GemmCell, sms: int | None, feed: Feed, first: int) -> Probe:
        if len(feed.spans) <= first:
            feed.drain()
        estimator, spans = self._pipeline.session.monitor.estimator(), feed.spans[first:]
        start_ns, end_ns = spans[0].start_ns, spans[-1].end_ns
        energy = estimator.energy(start_ns, end_ns)
        mhz = recent_values(estimator.trace, Channel.SM_MHZ, start_ns, end_ns)
        self._top_mhz = max(self._top_mhz, float(mhz.max(initial=0.0)))
        slowed = bool((mhz < (1 - ONE_CLOCK) * self._top_mhz).any())
        self._is_hot = Flag.THERMALLY_THROTTLED in energy.flags
        limited = slowed or self._is_hot or Flag.POWER_CAPPED in energy.flags
        time_per_op_s = sum(span.seconds for span in spans) / len(spans) / feed.ops
        return Probe(sms, cell.label(), energy.power_w, energy.sm_mhz, energy.temp_c, time_per_op_s, limited)
