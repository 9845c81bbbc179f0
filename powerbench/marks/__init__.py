"""Turns the lines that a program in any language writes to POWERBENCH_MARKS into rows of the table of windows."""

from pathlib import Path

VARIABLE = "POWERBENCH_MARKS"
INCLUDE_FOLDER = Path(__file__).parent / "include"
"""The folder of the C header, which is shipped in the package."""
