"""Finds the columns that a run keeps beside power, and the unit of an energy counter."""

from typing import NamedTuple

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogHeader
from powerbench.importers.text.headings import Heading
from powerbench.importers.text.units import UNITS_PER_JOULE, WATTS_PER_UNIT

_IN_WATTS = (Channel.AVERAGE_W, Channel.INSTANT_W, Channel.MEMORY_W, Channel.POWER_LIMIT_W)


class ChannelColumn(NamedTuple):
    """A column that is stored as one of a run's channels."""

    column: int
    divisor: float = 1.0
    """What its numbers are divided by to give the channel's unit."""


def stated_channels(header: LogHeader) -> dict[Channel, ChannelColumn]:
    """Return the best column for every channel that the header's format keeps."""
    channels: dict[Channel, ChannelColumn] = {}
    for name, channel in header.format.channels.items():
        if channel in channels or name not in header.names:
            continue
        column = header.names.index(name)
        heading = header.headings[column]
        if channel == Channel.COUNTER_J:
            channels[channel] = ChannelColumn(column, divisor=_units_per_joule(header, heading))
        elif _is_in_channels_unit(header, heading, channel):
            channels[channel] = ChannelColumn(column)
    return channels


def _units_per_joule(header: LogHeader, heading: Heading) -> float:
    """Return how many of a counter's units make a joule, as its heading or else its format says. Refuse any other."""
    unit = heading.unit or header.format.counter_unit
    if unit is None:
        raise LogError(
            f"neither its energy counter {heading.text} nor its format states a unit. "
            f"Write one in the header, as in {heading.text} [J]."
        )
    if unit not in UNITS_PER_JOULE:
        raise LogError(f"its column {heading.text} is in {unit}, which is none of J, mJ, uJ, kJ, Wh, mWh and kWh")
    return UNITS_PER_JOULE[unit]


def _is_in_channels_unit(header: LogHeader, heading: Heading, channel: Channel) -> bool:
    """Return whether a column can be stored as it is: power must be in watts, and no temperature in Fahrenheit."""
    if channel in _IN_WATTS:
        return WATTS_PER_UNIT.get(heading.unit or header.format.power_unit or "") == 1
    return heading.unit != "°f"
