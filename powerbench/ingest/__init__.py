"""Turns vendors' logs into runs."""
