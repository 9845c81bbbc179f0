"""The user's own callables as a workload: `bench`."""
