"""Describes a table's columns of power, time and GPU, from what its format, its headings and the options state."""
