"""Turns a sensor's readings into joules. docs/method.md explains each step.

Other packages import from three places:

- `estimator` gives the energy of one window, through the stages `screening`, `sensor_model` and `timeline`.
- `windows` builds on it: sums of windows, long recordings, imported logs, and whether a window was steady.
- `calibration` measures a sensor's timings.
"""
