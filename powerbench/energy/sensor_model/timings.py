"""A source's timings with how well they are known, and the timings to expect before any reading is seen."""

from dataclasses import dataclass, replace
from typing import Any, Self

from powerbench.core.architectures import architecture_model, has_known_timings
from powerbench.core.device import Device, Source
from powerbench.core.energy import TimingsBasis
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel

_LEAST_ASSUMED_LAG_SIGMA_S = 0.012
"""This is the standard error of any assumed lag. It was chosen with the wattmeter's recordings in view."""


@dataclass(frozen=True)
class Timings:
    """A source's response to true power, and how well that response is known."""

    response: Response
    basis: TimingsBasis
    on_demand: bool = False
    """Whether each reading is dated by its own time, because the source's updates cannot be told apart."""
    lag_sigma_s: float = 0.0
    """The standard error of the lag, where the readings leave it less certain than in any assumed timings."""

    @property
    def assumed_lag_sigma_s(self) -> float:
        """The standard error of the lag to allow for if these timings are assumed."""
        return max(self.lag_sigma_s, _LEAST_ASSUMED_LAG_SIGMA_S)

    def assumed(self, **response_changes: Any) -> Self:
        """Return a copy that is marked as assumed, with any of its response's fields changed."""
        return replace(self, response=replace(self.response, **response_changes), basis="assumed")


def expected_timings(model: SensorModel, device: Device | None) -> dict[Source, Timings]:
    """Return each source's timings as they were calibrated, as the sensor states them, or by the card's architecture.

    An NVIDIA card's stored model counts only if it was calibrated, so that old runs gain from a better table.
    """
    if model.timing != "grid":
        on_demand = model.timing == "on-demand"
        responses = DEFAULT_MODEL.responses | model.responses
        return {source: Timings(response, "assumed", on_demand) for source, response in responses.items()}

    table = DEFAULT_MODEL if device is None else architecture_model(device)
    table_basis: TimingsBasis = "known" if device is None or has_known_timings(device) else "assumed"
    timings = {source: Timings(response, table_basis) for source, response in table.responses.items()}
    if device is None or model.calibrated_at:
        basis: TimingsBasis = "calibrated"
    elif not device.has_nvml_power:
        basis = "assumed"
    else:
        return timings
    for source, response in model.responses.items():
        if response not in (table.responses[source], DEFAULT_MODEL.responses[source]):
            timings[source] = Timings(response, basis)
    return timings
