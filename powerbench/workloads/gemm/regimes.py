"""Finds by measuring how a GEMM must run: on what part of the chip, and with what period of power at the cap."""

import dataclasses
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from msgspec.structs import replace

from powerbench.backends.program import Backend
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
from powerbench.workloads.gemm.cell import SAME_CLOCK_SHARE, GemmCell, GemmOp
from powerbench.workloads.gemm.work import Gemm

_LONGEST_PROBE_S = 3.0
"""A chip that is partly used still has hot spots, which can take seconds to slow it down."""
_RECOVERY_S = 0.6
"""The clock needs this long to climb back from an earlier probe."""
_SHORT_SETTLE_S = 0.1
"""After a probe that was not limited, the clock has nothing to recover from."""
_JUDGED_EVERY_S = 0.25
_MOST_LIMIT_SHARE = 0.8
"""The share of the limit that the highest-power input may draw. A server can warm by 10 °C before its fans answer."""
_MOST_RANKED_CELLS = 250
_RANKED_SIDE = 128
"""To choose the inputs to probe, up to so many cells are ranked by their toggling, on matrices of this side."""


def _has_headroom(probe: Probe, most_w: float) -> bool:
    """Whether a probe ran with no capping, throttling or lowered clock, and drew at most `most_w`."""
    return not probe.limited and (probe.power_w or 0.0) <= most_w


def find_setting(pipeline: Pipeline, cells: Sequence[GemmCell]) -> Setting:
    """Probe the GPU for how the op of `cells` must run: on how many multiprocessors, or with what period at the cap.

    Nothing is probed if the device has no sensor, or if the plan names the multiprocessors.
    """
    op = cells[0].op
    sensor = pipeline.rig.device.sensor
    if op.sms is not None:
        return _setting_on_part(pipeline.backend, op, op.sms)
    if sensor is None:
        return Setting(op.stored(), op.regime, sms=None)
    pipeline.tell(f"probing {op.label}", None)
    search = _SettingSearch(pipeline, cells)
    if op.regime == "full":
        return search.full_setting()
    return search.uncapped_setting(sensor.power_limit_w)


def _granted_sms(backend: Backend, op: GemmOp, sms: int) -> int | None:
    """Return how many multiprocessors an op gets when it asks for `sms`, or None if it cannot be confined."""
    if sms >= backend.multiprocessors:
        return backend.multiprocessors
    # Our own kernel needs no driver to confine it: it launches one group for each multiprocessor.
    return backend.granted_sms(sms) if op.engine.kernel == "cublas" else sms


def _setting_on_part(backend: Backend, op: GemmOp, sms: int, probes: tuple[Probe, ...] = ()) -> Setting:
    """Return the setting of an op that asks for `sms` multiprocessors, with the number that it is granted."""
    granted = _granted_sms(backend, op, sms)
    return Setting(
        op.stored(),
        regime="uncapped",
        sms=None if granted == backend.multiprocessors else granted,
        probes=probes,
        sms_hint=sms if granted is None else None,
    )


def _sizes_to_probe(backend: Backend, op: GemmOp) -> list[int]:
    """Return the different sizes of part that an op is granted, or else can hint at, and last the whole chip's."""
    asked = sm_counts(backend.multiprocessors)
    granted = {size for sms in asked if (size := _granted_sms(backend, op, sms))}
    return sorted({*(granted or asked), backend.multiprocessors})


def cap_period_s(setting: Setting, limit_w: float | None) -> float | None:
    """Return the period of power at the cap that an op's trials are timed by, or None if no input should reach the cap.

    Where power shows no period, as on an H200, it still overshoots and rings for a second as a load meets the cap.
    """
    if setting.period_s is not None or setting.regime != "full" or not setting.probes:
        return setting.period_s
    most_w = _MOST_LIMIT_SHARE * (limit_w or math.inf)
    return None if _has_headroom(setting.probes[-1], most_w) else USUAL_CAP_PERIOD_S


class _SettingSearch:
    """Runs short loads of one op, called probes, to find the setting that its trials will use."""

    def __init__(self, pipeline: Pipeline, cells: Sequence[GemmCell]) -> None:
        self._pipeline = pipeline
        self._cells = cells
        self._op = cells[0].op
        self._random_cell = cells[0].on_random_inputs()
        self._probes: list[Probe] = []
        self._top_mhz = 0.0
        self._is_hot = False

    def full_setting(self) -> Setting:
        """Probe the whole chip on random inputs, and return its setting, with the period of power if it is capped.

        Power oscillates at the cap with the same period for any op, so one that the run has measured is used again.
        """
        period_s = None
        earlier_settings = self._pipeline.session.writer.manifest.settings
        known_period_s = next((setting.period_s for setting in earlier_settings if setting.period_s), None)
        with self._loaded_feed(Gemm.of(self._random_cell, seed=0), sms=None) as feed:
            feed.queue_seconds(max(self._pipeline.plan.settle_s, _RECOVERY_S) + 2 * _JUDGED_EVERY_S)
            self._probes.append(self._probe_so_far(self._random_cell, sms=None, feed=feed, first_batch=0))

            def load(seconds: float) -> tuple[Span, Estimator]:
                """Keep the op running until it has run for `seconds`, and return that span with its readings."""
                feed.queue_seconds(seconds)
                estimator = self._pipeline.session.monitor.estimator()
                return Span(feed.spans[0].start_ns, feed.spans[-1].end_ns), estimator

            if self._probes[-1].limited:
                period_s = known_period_s or measure_cap_period_s(load)
        return Setting(self._op.stored(), regime="full", sms=None, period_s=period_s, probes=tuple(self._probes))

    def uncapped_setting(self, limit_w: float | None) -> Setting:
        """Search for the largest part of the chip on which the highest-power input stays well below the power limit.

        The setting is one step smaller than that part, since the card will warm up. If even the smallest part fails
        and the whole chip is limited, the setting is that of the full regime.
        """
        most_w = _MOST_LIMIT_SHARE * (limit_w or math.inf)
        sizes = _sizes_to_probe(self._pipeline.backend, self._op)
        parts = [*sizes[:-1], None]
        # The search starts at about an eighth of the chip.
        index = (len(sizes) - 1) // 8
        cells = [self._random_cell, *self._most_toggling_cells()]
        with ThreadPoolExecutor() as threads:
            gemms = dict(zip(cells, threads.map(lambda cell: Gemm.of(cell, seed=0), cells), strict=True))
        probes = {cell: self._run_probe(cell, gemm, parts[index], seconds=0.0) for cell, gemm in gemms.items()}
        costliest = max(probes, key=lambda cell: (probes[cell].power_w or 0.0) * probes[cell].time_per_op_s)
        probe_on = partial(self._run_probe, costliest, gemms[costliest], most_w=most_w)

        probe = probes[costliest]
        while _has_headroom(probe, most_w) and parts[index] is not None:
            # Power grows less than in proportion, so a part up to this size can be too large only by its clock.
            proportional_size = sizes[index] * most_w / (probe.power_w or most_w)
            index = max(bisect_right(sizes, proportional_size) - 1, index + 1)
            probe = probe_on(parts[index], seconds=0.0)
        if not _has_headroom(probe, most_w):
            index -= 1
        while index >= 0 and not _has_headroom(probe_on(parts[index], seconds=_LONGEST_PROBE_S), most_w):
            index -= 1
        if index < 0 and probe_on(None, seconds=0.0).limited:
            return self.full_setting()
        sms = sizes[-1] if index < 0 or parts[index] is None else sizes[max(index - 1, 0)]
        return _setting_on_part(self._pipeline.backend, self._op, sms, tuple(self._probes))

    def _most_toggling_cells(self) -> list[GemmCell]:
        """Return the two cells whose bits toggle most along k, as judged on small matrices.

        Cells with NaNs are left out, since those toggle much and draw little.
        """
        toggle_rates = {}
        for cell in evenly_spaced(self._cells, _MOST_RANKED_CELLS):
            small_cell = cell if cell.a_file or cell.b_file else replace(cell, size=_RANKED_SIDE)
            if bits := Gemm.of(small_cell, seed=0).bits:
                metrics = bits.pooled()
                if not metrics["non_finite_share"]:
                    toggle_rates[cell] = metrics["toggle_k"] or 0.0
        return sorted(toggle_rates, key=toggle_rates.__getitem__)[-2:]

    def _run_probe(
        self, cell: GemmCell, gemm: Gemm, sms: int | None, seconds: float, most_w: float = math.inf
    ) -> Probe:
        """Run one input on `sms` multiprocessors for at least `seconds`, and record and return what it drew.

        It stops early once the GPU is limited, or draws over `most_w`.
        """
        if self._is_hot:
            # Or a smaller part would be blamed for the heat of the last.
            self._pipeline.rig.clock.sleep(_LONGEST_PROBE_S)
        clock_is_up = bool(self._probes) and not self._probes[-1].limited
        settle_s = max(self._pipeline.plan.settle_s, _SHORT_SETTLE_S if clock_is_up else _RECOVERY_S)
        run_s = settle_s
        with self._loaded_feed(gemm, sms) as feed:
            feed.queue_seconds(settle_s)
            first_batch = feed.submitted
            while True:
                run_s += max(_JUDGED_EVERY_S, self._pipeline.plan.count_s / 2)
                feed.queue_seconds(run_s - settle_s, first_batch)
                if run_s >= seconds:
                    feed.drain()
                probe = self._probe_so_far(cell, sms, feed, first_batch)
                if not _has_headroom(probe, most_w) or run_s >= seconds:
                    self._probes.append(probe)
                    return probe

    @contextmanager
    def _loaded_feed(self, gemm: Gemm, sms: int | None) -> Iterator[Feed]:
        """Load a GEMM on `sms` multiprocessors, and yield the feed that queues it. On exit, wait for it and unload."""
        with closing(self._pipeline.backend.load(dataclasses.replace(gemm, sms=sms))) as job:
            feed = self._pipeline.feed(job, size_batch(job, BATCH_S))
            yield feed
            feed.drain()

    def _probe_so_far(self, cell: GemmCell, sms: int | None, feed: Feed, first_batch: int) -> Probe:
        """Measure the batches that have finished from `first_batch` on, and tell whether the GPU was limited."""
        if len(feed.spans) <= first_batch:
            feed.drain()
        estimator = self._pipeline.session.monitor.estimator()
        spans = feed.spans[first_batch:]
        start_ns, end_ns = spans[0].start_ns, spans[-1].end_ns
        energy = estimator.energy(start_ns, end_ns)
        clocks_mhz = recent_values(estimator.trace, Channel.SM_MHZ, start_ns, end_ns)
        self._top_mhz = max(self._top_mhz, float(clocks_mhz.max(initial=0.0)))
        is_slowed = bool((clocks_mhz < (1 - SAME_CLOCK_SHARE) * self._top_mhz).any())
        self._is_hot = Flag.THERMALLY_THROTTLED in energy.flags
        return Probe(
            sms=sms,
            cell=cell.label(),
            power_w=energy.power_w,
            sm_mhz=energy.sm_mhz,
            temp_c=energy.temp_c,
            time_per_op_s=sum(span.seconds for span in spans) / len(spans) / feed.ops,
            limited=is_slowed or self._is_hot or Flag.POWER_CAPPED in energy.flags,
        )
