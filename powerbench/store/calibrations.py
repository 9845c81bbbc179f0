"""Keeps the calibration of each GPU and driver in the user's cache."""

import logging
import os
import sys
from pathlib import Path

import msgspec
from platformdirs import PlatformDirs, unix

from powerbench.core.architectures import architecture_model
from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.core.response import SensorModel
from powerbench.sensors.registry import stated_model
from powerbench.store.checksums import JSON_ERRORS
from powerbench.store.files import replace_file, safe_name, writing


def cache_folder() -> Path:
    """Return the folder of the user's cache, whether or not it exists."""
    # Calibrations stored on macOS are under ~/.cache, as on Linux.
    platform_dirs = unix.Unix if sys.platform == "darwin" else PlatformDirs
    folders = platform_dirs("powerbench", appauthor=False, opinion=False)
    return Path(os.environ.get("POWERBENCH_CACHE") or folders.user_cache_path)


def calibration_path(device: Device) -> Path:
    """Return the path of the calibration of a device under its present driver, whether or not it exists."""
    driver = device.sensor.driver if device.sensor else None
    return cache_folder() / "calibrations" / safe_name(f"{device.uuid}-{driver}.json")


def model_for(device: Device) -> SensorModel:
    """Return the timings of a device's sensor: those that it states, or its calibration, or its architecture's."""
    stated = stated_model(device)
    if stated is not None:
        return stated
    path = calibration_path(device)
    usual = architecture_model(device)
    try:
        model = msgspec.json.decode(path.read_bytes(), type=SensorModel)
    except (FileNotFoundError, NotADirectoryError):
        return usual
    except OSError as error:
        if os.path.lexists(path):
            raise PowerbenchError(
                f"{path} cannot be read: {error.strerror}. Make it readable or delete it, or set POWERBENCH_CACHE."
            ) from error
        # A folder that this user may not enter need not hold a calibration, so the job goes on.
        logging.getLogger("powerbench").warning(
            "%s cannot be searched: %s. The usual timings of %s apply.", path.parent, error.strerror, device.name
        )
        return usual
    except JSON_ERRORS as error:
        raise PowerbenchError(f"{path} is damaged: {error}. Delete it, or run `powerbench calibrate`.") from error
    return SensorModel(usual.responses | model.responses, model.calibrated_at)


def save_model(device: Device, model: SensorModel) -> Path:
    """Store a device's calibration in the cache, and return the path of its file."""
    path = calibration_path(device)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, msgspec.json.format(msgspec.json.encode(model)) + b"\n")
    return path
