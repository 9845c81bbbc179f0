"""The timings of NVIDIA's sensors by architecture and driver, for cards that have not been calibrated.

The H100's were measured with `calibrate`. The others are from the survey by Yang, Adamek and Armour (arXiv
2312.02741), and Kepler's from their recording of a K40m.
"""

import re
from dataclasses import replace

from powerbench.core.device import Device, Source
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel

_HOPPER = 90
_WHOLE_PERIOD = Response(0.1, 0.1, 0.002, 0.0, 0.025)
_ARCHITECTURES = (
    # Compute capabilities, the names of such cards, and their instant power.
    (range(30, 40), r"K[1-8]0[mcsx]?|GTX 7[6-8]0", Response(0.015, 0.0, 0.07, 0.0, 0.008)),
    (range(60, 73), r"G?[PV]100S?|P40?|GTX 10[5-8]0|TITAN (V|Xp)|Quadro P\d+", Response(0.02, 0.01, 0.002, 0.0, 0.008)),
    (range(75, 76), r"T4|RTX 20[6-8]0|GTX 16[56]0|TITAN RTX|Quadro RTX", _WHOLE_PERIOD),
    (range(80, 81), r"A[18]00X?|A30", Response(0.1, 0.025, 0.002, 0.0, 0.035)),
    (range(86, 90), r"RTX [34]0[5-9]0|RTX A\d+|Ada|A(2|10G?|16|40)|L(4|20|40S?)", _WHOLE_PERIOD),
    (range(_HOPPER, _HOPPER + 1), r"G?H(100|200|800|20)", DEFAULT_MODEL.responses[Source.INSTANT]),
)
UNKNOWN_INSTANT = Response(0.1, 0.06, 0.002, 0.0, 0.04)
"""Between the architectures that see a quarter of each period and those that see all of it."""
_OTHER_AVERAGE = Response(0.1, 1.0, 0.002, 0.025, 0.05)
"""Between an H100's average and that of the survey's RTX 3090, which comes nearly a period later."""


def capability(device: Device) -> int | None:
    """The card's compute capability, or the lowest that its name allows. `sim` passes for an H100."""
    if device.simulated:
        return _HOPPER
    named = (known.start for known, names, _ in _ARCHITECTURES if re.search(rf"\b({names})\b", device.name))
    return device.capability or next(named, None)


def is_measured(device: Device) -> bool:
    """Whether the table's timings for this card were measured with `calibrate`, on others like it."""
    return capability(device) == _HOPPER and not is_driver_530(device)


def is_driver_530(device: Device) -> bool:
    """Whether the card has the one driver on which `power.draw` is instant, whatever the architecture."""
    return _driver_branch(device) == 530


def power_draw_is_instant(device: Device) -> bool:
    """Whether `power.draw`, which is NVML's plain power call, is known not to be averaged."""
    return is_driver_530(device) or (capability(device) or 80) < 80


def architecture_model(device: Device) -> SensorModel:
    """The timings of NVML's sources on such a card. What the table lacks is as on an H100."""
    level, branch = capability(device), _driver_branch(device)
    responses = dict(DEFAULT_MODEL.responses)
    responses[Source.INSTANT] = next((each for known, _, each in _ARCHITECTURES if level in known), UNKNOWN_INSTANT)
    if level != _HOPPER:
        responses[Source.AVERAGE] = _OTHER_AVERAGE
    if is_driver_530(device) and level != 80:
        responses[Source.AVERAGE] = responses[Source.INSTANT]
    elif level == 80 and branch is not None and branch < 530:
        # Such a driver has one power call, which NVML documents as instant on an A100, and the survey found averaged.
        responses[Source.INSTANT] = responses[Source.AVERAGE]
    if device.sensor and (period_s := device.sensor.slow_buffer_s):
        responses[Source.BUFFER] = slow_buffer(period_s)
    return replace(DEFAULT_MODEL, responses=responses)


def slow_buffer(period_s: float) -> Response:
    """The timings of a slow sample buffer, whose samples may be points or the means of their periods."""
    return Response(period_s, period_s / 2, 0.002, 0.0, 0.4 * period_s)


def _driver_branch(device: Device) -> int | None:
    branch = re.match(r"\d+", device.sensor.driver or "") if device.sensor else None
    return int(branch[0]) if branch else None
