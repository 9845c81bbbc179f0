"""`powerbench calibrate` measures a power sensor's timing."""

from functools import partial

from powerbench.cli.common import BackendOption, DeviceOption, JsonOption, json_or_text, note


def calibrate(device: DeviceOption = None, backend: BackendOption = None, as_json: JsonOption = False) -> None:
    """Measure the power sensor's timing, and keep the result.

    It takes under 30 s.
    """
    from powerbench.campaign.calibrate import calibrate as drive_and_fit
    from powerbench.campaign.rig import choose_rig
    from powerbench.report import documents
    from powerbench.report.device_text import render_calibration
    from powerbench.store.calibrations import save_model
    from powerbench.workloads.pi.planning import default_pi
    from powerbench.workloads.pi.work import Pi

    rig = choose_rig(device, backend)
    if rig.sensor is not None:
        note(f"Driving steps and bursts on {rig.device.name}, for about 25 s.")
    model = drive_and_fit(rig, Pi(default_pi(rig), seed=1))
    document = partial(documents.calibration, rig.device, model)
    print(json_or_text(as_json, document, partial(render_calibration, rig.device, model)))
    note(f"Kept in {save_model(rig.device, model)}")
