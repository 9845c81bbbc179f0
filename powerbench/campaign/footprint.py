"""The time and memory that a plan will take, before it runs."""

from dataclasses import dataclass

from powerbench.campaign.lengths import SETTLE_AFTER_PAUSE_S, USUAL_CAP_PERIOD_S, Lengths
from powerbench.core.cell import Cell, Stage
from powerbench.core.plan import Plan

MOST_UNCHECKED = 2
MOST_SPENT_BYTES = 1 << 30
"""Of finished jobs that are yet to be closed."""
_OVERRUN_S = 0.02
_HOST_BUDGET = 4 << 30
_IN_USE = 2
"""The inputs of the trials that are being played and checked take about as much as making two."""


@dataclass(frozen=True)
class Footprint:
    """The field names are keys of --dry-run --json."""

    trials: int
    expected_s: float
    """Without the time of `counted_ops`."""
    counted_ops: int
    """In trials that count ops, not seconds."""
    device_bytes: int
    host_bytes: int


def trials_ahead(plan: Plan) -> int:
    """How many trials' inputs are made at once. Making one's takes about as long as three short trials."""
    fitting = _HOST_BUDGET // max(_host_bytes(plan), 1) - _IN_USE
    return min(max(fitting, 1), 3 if plan.count_s >= 0.5 else 8)


def footprint(plan: Plan, has_sensor: bool) -> Footprint:
    loads = [cell for cell in plan.cells if cell.traits.stage is Stage.LOAD]
    by_code = {(cell.tag, cell.traits.code): cell.traits for cell in loads}.values()
    seconds = sum(plan.trials_of(cell) * (_trial_s(plan, cell, has_sensor) + _OVERRUN_S) for cell in plan.cells)
    if has_sensor:
        switches = sum(not traits.at_cap for traits in by_code) * (plan.rounds if len(by_code) > 1 else 1)
        seconds += switches * max(SETTLE_AFTER_PAUSE_S - plan.settle_s, 0.0) + sum(
            traits.search_s for traits in by_code
        )
    # One slot's job is loaded while another's runs.
    kept = {(cell.tag, cell.traits.code, cell.traits.family): cell.traits for cell in loads if cell.traits.stays_loaded}
    passing = max((cell.traits.device_bytes for cell in plan.cells if not cell.traits.stays_loaded), default=0)
    return Footprint(
        trials=plan.trials,
        expected_s=seconds,
        counted_ops=sum(plan.trials_of(cell) * (cell.traits.counted_ops or 0) for cell in plan.cells),
        device_bytes=2 * sum(traits.device_bytes for traits in kept.values()) + passing,
        host_bytes=(trials_ahead(plan) + _IN_USE) * _host_bytes(plan),
    )


def _trial_s(plan: Plan, cell: Cell, has_sensor: bool) -> float:
    if cell.traits.counted_ops:
        return plan.settle_s
    period_s = USUAL_CAP_PERIOD_S if cell.traits.at_cap and has_sensor else None
    return sum(Lengths(*plan.lengths_s(cell)).at_cap(period_s))


def _host_bytes(plan: Plan) -> int:
    return max(cell.traits.host_bytes for cell in plan.cells)
