"""Compiles, launches and times an op on each kind of device, and finds the devices. Nothing here knows a workload."""
