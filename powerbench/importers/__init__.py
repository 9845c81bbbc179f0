"""Turns other tools' power logs, and users' marks, into runs. The rest of the package uses only the names here.

Each stage imports only those above it:

    text/         a file's lines, and their fields, numbers, headings and units
    times/        timestamps
    formats/      what a format states, and the formats of known tools
    columns/      the columns of power, time and GPU, as far as they are stated
    guessing/     the formats of users' own scripts, and all that is guessed about their columns
    detection.py  which format a log is in
    tables/       a log's lines as a table of numbers for each header
    readings/     each GPU's readings and their times, with a monitoring system's series in history/
    marks/        a user's named start and end times
    storing/      the devices, notes and trials of a run
    importing.py  the whole import
"""

from powerbench.importers.detection import FORMAT_NAMES
from powerbench.importers.importing import import_from_server, import_logs
from powerbench.importers.marks.laying import with_marks
from powerbench.importers.options import ImportOptions, ServerRange
from powerbench.importers.text.units import SECONDS_PER_UNIT, WATTS_PER_UNIT

__all__ = [
    "FORMAT_NAMES",
    "SECONDS_PER_UNIT",
    "WATTS_PER_UNIT",
    "ImportOptions",
    "ServerRange",
    "import_from_server",
    "import_logs",
    "with_marks",
]
