"""Finds how a recording's power swings: its peak, its ramps and its dominant frequency. docs/swings.md has the rules.

Each module imports only those above it:

    values.py     the results
    segments.py   what one segment of a recording shows, on an even grid of times
    aliases.py    the energy counter's check that a frequency is no alias
    pooling.py    the result of all segments together
    reading.py    a stored run's readings, segment by segment, for each GPU and their sum
"""
