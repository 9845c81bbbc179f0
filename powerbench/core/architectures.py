"""Looks up an NVIDIA card's lanes and its sensor's usual timings, by its architecture and its driver.

The H100's timings were measured with `calibrate`. The others are from the survey by Yang, Adamek and Armour
(arXiv 2312.02741), and Kepler's from their recording of a K40m.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from powerbench.core.device import Device, Source
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel

_MAXWELL, _A100, _HOPPER = 50, 80, 90
"""These are compute capabilities."""
_WITH_64_LANES = (60, 70, 72, 75, _A100)
"""These are the P100, Volta, Turing and the A100."""
_INSTANT_DRIVER = 530
"""On this branch of the driver, `power.draw` is instant whatever the architecture."""


class _Architecture(NamedTuple):
    """A family of NVIDIA's cards whose instant power has the same timings."""

    capabilities: range
    names: str
    """A regular expression for the names of its cards."""
    instant: Response


_WHOLE_PERIOD = Response(period_s=0.1, window_s=0.1, smoothing_s=0.002, delay_s=0.0, edge_error_s=0.025)
_ARCHITECTURES = (
    _Architecture(
        range(30, 40),
        r"K[1-8]0[mcsx]?|GTX 7[6-8]0",
        Response(period_s=0.015, window_s=0.0, smoothing_s=0.07, delay_s=0.0, edge_error_s=0.008),
    ),
    _Architecture(
        range(60, 73),
        r"G?[PV]100S?|P40?|GTX 10[5-8]0|TITAN (V|Xp)|Quadro P\d+",
        Response(period_s=0.02, window_s=0.01, smoothing_s=0.002, delay_s=0.0, edge_error_s=0.008),
    ),
    _Architecture(range(75, 76), r"T4|RTX 20[6-8]0|GTX 16[56]0|TITAN RTX|Quadro RTX", _WHOLE_PERIOD),
    _Architecture(
        range(_A100, _A100 + 1),
        r"A[18]00X?|A30",
        Response(period_s=0.1, window_s=0.025, smoothing_s=0.002, delay_s=0.0, edge_error_s=0.035),
    ),
    _Architecture(range(86, 90), r"RTX [34]0[5-9]0|RTX A\d+|Ada|A(2|10G?|16|40)|L(4|20|40S?)", _WHOLE_PERIOD),
    _Architecture(range(_HOPPER, _HOPPER + 1), r"G?H(100|200|800|20)", DEFAULT_MODEL.responses[Source.INSTANT]),
)
UNKNOWN_INSTANT = Response(period_s=0.1, window_s=0.06, smoothing_s=0.002, delay_s=0.0, edge_error_s=0.04)
"""An unknown card is taken to lie between those that see a quarter of each period and those that see all of it."""
_OTHER_AVERAGE = Response(period_s=0.1, window_s=1.0, smoothing_s=0.002, delay_s=0.025, edge_error_s=0.05)
"""This lies between an H100's average and that of the survey's RTX 3090, which comes nearly a period later."""


def capability(device: Device) -> int | None:
    """Return a card's compute capability, or the lowest that its name allows. A simulated GPU passes for an H100."""
    if device.simulated:
        return _HOPPER
    if device.capability:
        return device.capability
    for architecture in _ARCHITECTURES:
        if re.search(rf"\b({architecture.names})\b", device.name):
            return architecture.capabilities.start
    return None


def lanes_per_multiprocessor(compute_capability: int) -> int:
    """Return the CUDA cores in one multiprocessor of such a card, as NVIDIA's `helper_cuda.h` lists them."""
    if compute_capability < _MAXWELL:
        return 192
    return 64 if compute_capability in _WITH_64_LANES else 128


def has_known_timings(device: Device) -> bool:
    """Return whether the table's timings for this card were measured with `calibrate`, on others like it."""
    return capability(device) == _HOPPER and not is_driver_530(device)


def is_averaging_known(device: Device) -> bool:
    """Return whether the card's architecture tells if its power is averaged. On an A100, NVML and the survey differ."""
    return capability(device) not in (None, _A100)


def is_driver_530(device: Device) -> bool:
    """Return whether the card has the one driver on which `power.draw` is instant, whatever the architecture."""
    return _driver_branch(device) == _INSTANT_DRIVER


def power_draw_is_instant(device: Device) -> bool:
    """Return whether `power.draw`, which is NVML's plain power call, is known not to be averaged on this card."""
    return is_driver_530(device) or (capability(device) or _A100) < _A100


def architecture_model(device: Device) -> SensorModel:
    """Return the usual timings of NVML's sources on such a card. What the table lacks is as on an H100."""
    card_capability = capability(device)
    branch = _driver_branch(device)
    matching = (family.instant for family in _ARCHITECTURES if card_capability in family.capabilities)
    responses = DEFAULT_MODEL.responses | {Source.INSTANT: next(matching, UNKNOWN_INSTANT)}
    if card_capability != _HOPPER:
        responses[Source.AVERAGE] = _OTHER_AVERAGE
    if is_driver_530(device) and card_capability != _A100:
        responses[Source.AVERAGE] = responses[Source.INSTANT]
    elif card_capability == _A100 and branch is not None and branch < _INSTANT_DRIVER:
        # Such a driver has one power call, which NVML documents as instant on an A100, and the survey found averaged.
        responses[Source.INSTANT] = responses[Source.AVERAGE]
    if device.sensor and device.sensor.slow_buffer_s:
        responses[Source.BUFFER] = slow_buffer_response(device.sensor.slow_buffer_s)
    return replace(DEFAULT_MODEL, responses=responses)


def slow_buffer_response(period_s: float) -> Response:
    """Return the timings of a slow sample buffer, halfway between samples that are points and ones that are means."""
    return Response(
        period_s=period_s, window_s=period_s / 2, smoothing_s=0.002, delay_s=0.0, edge_error_s=0.4 * period_s
    )


def _driver_branch(device: Device) -> int | None:
    """Return the number before the first dot of the driver's version, or None if that is not known."""
    branch = re.match(r"\d+", device.sensor.driver or "") if device.sensor else None
    return int(branch[0]) if branch else None
