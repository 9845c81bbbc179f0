"""The first rows of a table, from which its layout is found."""

from powerbench.core.errors import LogError
from powerbench.importers.columns.cutting import fields
from powerbench.importers.formats.log_format import Header
from powerbench.importers.text import strings
from powerbench.importers.text.headings import listed, parse_column
from powerbench.importers.text.lines import to_ascii


class Sample:
    """The lines that fit a header, a column at a time."""

    def __init__(self, header: Header, numbers: list[int], lines: list[str]) -> None:
        self.header, self.columns = header, header.columns
        at = fields(header, strings.of(lines), [0])[0].tolist()
        self.numbers, self.lines = [numbers[row] for row in at], [lines[row] for row in at]
        self._lines = strings.of(self.lines)
        self._columns: dict[int, list[str]] = {}

    def __getitem__(self, place: int) -> list[str]:
        """One column's fields, without padding."""
        if place not in self._columns:
            at, (column,) = fields(self.header, self._lines, [place])
            found = dict(zip(at.tolist(), column.to_pylist(), strict=True))
            self._columns[place] = [found.get(row, "").strip(' \t"') for row in range(len(self.lines))]
        return self._columns[place]

    def places_of(self, option: str) -> list[int]:
        """The columns that an option names. A heading may come twice, or have a comma in it."""
        option = to_ascii(option).lower()
        if whole := self._named(option):
            return whole
        if option == "none":
            return []
        if missing := [name for name in option.split(",") if not self._named(name)]:
            raise LogError(f"it has no column {missing[0][:100]}. It has: {listed(self.columns)}")
        return list(dict.fromkeys(place for name in option.split(",") for place in self._named(name)))

    def _named(self, name: str) -> list[int]:
        exact = [place for place, column in enumerate(self.columns) if column.heading.lower() == name.strip()]
        return exact or [place for place, column in enumerate(self.columns) if column.name == parse_column(name).name]
