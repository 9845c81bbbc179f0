"""Reads timestamps, in a column or before a line."""
