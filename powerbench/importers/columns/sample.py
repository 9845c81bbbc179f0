"""The first rows of a table, from which its layout is found."""

from collections.abc import Sequence

from powerbench.core.errors import LogError
from powerbench.importers.columns.cutting import cut_columns
from powerbench.importers.formats.log_format import LogHeader
from powerbench.importers.text.arrays import string_array
from powerbench.importers.text.fields import PADDING
from powerbench.importers.text.headings import list_headings, parse_heading
from powerbench.importers.text.lines import LogLine, with_plain_characters


class TableSample:
    """The first lines of a table that fit its header, with their fields a column at a time."""

    def __init__(self, header: LogHeader, lines: Sequence[LogLine]) -> None:
        self.header = header
        self.headings = header.headings
        fitting = cut_columns(header, string_array([line.text for line in lines]), [0]).positions
        self.lines = [lines[position] for position in fitting]
        self._texts = string_array([line.text for line in self.lines])
        self._fields: dict[int, list[str]] = {}

    def fields(self, column: int) -> list[str]:
        """Return one column's field in every line, without its padding."""
        if column not in self._fields:
            cut = cut_columns(self.header, self._texts, [column])
            by_row = dict(zip(cut.positions.tolist(), cut.fields[column].to_pylist(), strict=True))
            self._fields[column] = [by_row.get(row, "").strip(PADDING) for row in range(len(self.lines))]
        return self._fields[column]

    def joined_fields(self, columns: Sequence[int]) -> list[str]:
        """Return the fields of several columns in every line, joined by spaces."""
        return [" ".join(row) for row in zip(*map(self.fields, columns), strict=True)]

    def list_headings(self, columns: Sequence[int]) -> str:
        """Return the headings of some columns, for a message."""
        return list_headings(self.headings[column] for column in columns)

    def columns_named(self, option: str) -> list[int]:
        """Return the columns that an option such as --power-column names, and refuse a name that no column has."""
        option = with_plain_characters(option).lower()
        # A heading may have a comma in it.
        whole = self._columns_headed(option)
        if whole:
            return whole
        if option == "none":
            return []
        columns = []
        for name in option.split(","):
            if not self._columns_headed(name):
                raise LogError(f"it has no column {name[:100]}. It has: {list_headings(self.headings)}")
            columns += self._columns_headed(name)
        return list(dict.fromkeys(columns))

    def _columns_headed(self, name: str) -> list[int]:
        """Return the columns with exactly this heading, or else those that have it apart from their unit."""
        exact = [column for column, heading in enumerate(self.headings) if heading.text.lower() == name.strip()]
        return exact or [column for column, other in enumerate(self.header.names) if other == parse_heading(name).name]
