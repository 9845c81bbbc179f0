"""Reads a log's lines into a table of numbers for each of its headers."""
