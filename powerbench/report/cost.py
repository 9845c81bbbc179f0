"""Turns energy into kilowatt-hours, money and emissions, at rates that the user gives."""

import math
import os
from dataclasses import asdict, dataclass
from typing import Any

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened

J_PER_KWH = 3.6e6
LARGE_KWH = 0.01
"""With no rate given, less energy than this is not restated in kilowatt-hours."""


@dataclass(frozen=True)
class Rates:
    """What a kilowatt-hour costs and emits. None is not given, and nothing is assumed in its place."""

    price_per_kwh: float | None = None
    co2e_g_per_kwh: float | None = None
    pue: float | None = None
    """The facility's energy for each unit that its computers use."""

    def document(self, energy_j: float | None) -> dict[str, Any]:
        """Return an energy's kilowatt-hours, price and emissions, and the rates themselves, by their keys in --json."""
        energy_kwh = None if energy_j is None else energy_j / J_PER_KWH

        def facility_total(rate_per_kwh: float | None) -> float | None:
            """Multiply the facility's kilowatt-hours by a rate. Return None if either is unknown."""
            if energy_kwh is None or rate_per_kwh is None:
                return None
            return energy_kwh * (self.pue or 1.0) * rate_per_kwh

        return {
            "energy_kwh": energy_kwh,
            "facility_kwh": facility_total(self.pue and 1.0),
            "money": facility_total(self.price_per_kwh),
            "co2e_g": facility_total(self.co2e_g_per_kwh),
            **asdict(self),
        }

    def sentences(self, energy_j: float | None, opening: str = "In all") -> list[str]:
        """Say what an energy comes to in kilowatt-hours, money and emissions. With no rate, a small one gets none."""
        if energy_j is None:
            return [] if self == NO_RATES else ["There is no cost, since a device has no figure."]
        cost = self.document(energy_j)
        total = f"{opening} that is {three_digits(cost['energy_kwh'])} kWh"
        if self == NO_RATES:
            return [f"{total}."] if cost["energy_kwh"] >= LARGE_KWH else []
        if self.pue:
            total += f", or {three_digits(cost['facility_kwh'])} kWh at a PUE of {self.pue:g}"
        sentences = [f"{total}."]
        if self.price_per_kwh is not None:
            sentences.append(f"It costs {three_digits(cost['money'])}, at {self.price_per_kwh:g} a kWh.")
        if self.co2e_g_per_kwh is not None:
            sentences.append(f"It emits {mass(cost['co2e_g'])} of CO₂e, at {self.co2e_g_per_kwh:g} g a kWh.")
        return [*sentences, "This covers the measured devices alone."]


NO_RATES = Rates()


def rates(price: float | None = None, carbon_intensity: float | None = None, pue: float | None = None) -> Rates:
    """Return the price, carbon intensity and PUE that were given as options, or else those in the environment."""
    return Rates(
        price_per_kwh=_checked_rate("price", price, least=0, most=1e6, meaning="the price of a kWh"),
        co2e_g_per_kwh=_checked_rate(
            "carbon-intensity", carbon_intensity, least=0, most=5000, meaning="grams of CO₂e for each kWh"
        ),
        pue=_checked_rate("pue", pue, least=1, most=10, meaning="the facility's energy over its computers'"),
    )


def _checked_rate(option: str, option_value: float | None, least: float, most: float, meaning: str) -> float | None:
    """Return a rate from its option or else its environment variable, or None if neither is set.

    Raise PowerbenchError if it is not a number from `least` to `most`.
    """
    if option_value is None:
        source = f"POWERBENCH_{option.upper().replace('-', '_')}"
        text = os.environ.get(source, "").strip()
        if not text:
            return None
    else:
        source = f"--{option}"
        text = str(option_value)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        shown = shortened(printable(text))
        raise PowerbenchError(f"{source} is {meaning}: a number from {least:,.0f} to {most:,.0f}, not {shown}")
    return value


def mass(grams: float) -> str:
    """Write a mass in grams or in kilograms."""
    return f"{three_digits(grams / 1000)} kg" if grams >= 1000 else f"{three_digits(grams)} g"


def three_digits(value: float) -> str:
    """Write a number with at least three significant digits, and never with an exponent."""
    if not value > 0:
        return "0"
    decimals = max(2 - math.floor(math.log10(value)), 0)
    return f"{value:,.{decimals}f}"
