"""Turns a log's tables into each GPU's timed readings."""
