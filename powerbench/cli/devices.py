"""`powerbench devices` lists what can compute."""

from powerbench.cli.common import JsonOption, json_or_text


def devices(as_json: JsonOption = False) -> None:
    """List the devices, with their backends and their sensors."""
    from powerbench.backends.discovery import all_devices
    from powerbench.report.device_text import render_devices
    from powerbench.report.documents import listed_device

    available = all_devices()
    listed = [listed_device(index, device) for index, device in enumerate(available)]
    print(json_or_text(as_json, lambda: {"devices": listed}, lambda: render_devices(available)))
