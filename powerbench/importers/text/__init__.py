"""Turns a file into lines, and fields into numbers, headings and units. It knows no log format."""
