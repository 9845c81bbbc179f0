"""Loads, finds, waits for and times a user's callables, for `bench` and `profile`."""
