"""Gathers the logs of one import into what a run stores."""
