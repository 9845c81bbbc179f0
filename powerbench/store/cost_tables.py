"""Keeps each card's own costs in the user's cache, and finds them, or those that are shipped for its model."""

import logging
from pathlib import Path

import msgspec

from powerbench.core.costs import CostTable
from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.store.calibrations import cache_folder
from powerbench.store.checksums import JSON_ERRORS
from powerbench.store.files import replace_file, safe_name, writing

SHIPPED_COSTS = Path(__file__).parent / "shipped_costs"
"""This folder has a file for each model of card and power limit. scripts/tools/ship_costs.py writes them."""


def own_costs_path(device: Device) -> Path:
    """Return the path of the costs of one card under its present power limit, whether or not it exists."""
    return cache_folder() / "costs" / _file_name(device.card, device)


def shipped_costs_path(device: Device, folder: Path | None = None) -> Path:
    """Return the path of the costs of a card's model under its present power limit, whether or not it exists."""
    return (folder or SHIPPED_COSTS) / _file_name(device.name, device)


def costs_for(device: Device) -> CostTable | None:
    """Return a card's own costs, or else those of its model. It is None for a card with neither, or for a slice."""
    if device.sensor is None or device.shares_card:
        return None
    for path in (own_costs_path(device), shipped_costs_path(device)):
        try:
            return msgspec.json.decode(path.read_bytes(), type=CostTable)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            # Floors are an extra, so the user's work is measured all the same.
            logging.getLogger("powerbench").warning("%s cannot be read: %s. There are no floors.", path, error.strerror)
            return None
        except JSON_ERRORS as error:
            raise PowerbenchError(f"{path} is damaged: {error}. Delete it, or run `powerbench run costs`.") from error
    return None


def save_costs(path: Path, table: CostTable) -> None:
    """Write a table of costs to a file, and make its folder."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, msgspec.json.format(msgspec.json.encode(table)) + b"\n")


def _file_name(card: str, device: Device) -> str:
    """Name a file of costs. The power limit is part of it, since it sets the voltage of the work that reaches it."""
    return safe_name(f"{card}-{device.power_limit_w or 0:g}W.json")
