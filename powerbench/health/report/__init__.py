"""Renders verdicts for the terminal, for a page and for monitoring systems."""
