"""Turns the commands and lists of parameters that `bench` was given into cells."""

import itertools
import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from powerbench.benchmarking.cell import BenchOptions
from powerbench.benchmarking.commands.cell import CommandCell, CommandOptions
from powerbench.benchmarking.commands.parameters import uses
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable, shortened
from powerbench.usercode.benchmarks import MOST_CELLS, Value, checked_name, too_many_cells

_LONGEST_COMMAND = 10_000
_LONGEST_DEFAULT_NAME = 80


def command_cells(
    commands: Sequence[str],
    names: Sequence[str],
    parameters: Mapping[str, Sequence[Value]],
    options: BenchOptions,
    command_options: CommandOptions,
) -> list[CommandCell]:
    """Return a cell for each command at each combination of the parameters' values, with its baseline.

    That is the first command at the same values or, if there is only one command, that one at the first values.
    """
    _check_commands(commands, parameters)
    by_name = dict(zip(_names_of(commands, names), commands, strict=True))
    if options.baseline is not None:
        if options.baseline not in by_name:
            raise PowerbenchError(f"--baseline {options.baseline} is none of the commands: {listing(by_name)}")
        by_name = {options.baseline: by_name[options.baseline], **by_name}
    groups = [
        [
            CommandCell("", name, values, options, command=command, command_options=command_options)
            for name, command in by_name.items()
        ]
        for values in itertools.product(*([(name, value) for value in values] for name, values in parameters.items()))
    ]
    if len(commands) == 1:
        groups = [[cell for (cell,) in groups]]
    cells = [
        replace(cell, first=rivals[0].label(), against=None if cell is rivals[0] else rivals[0].label())
        for rivals in groups
        for cell in rivals
    ]
    if len({cell.label() for cell in cells}) < len(cells):
        raise PowerbenchError("two commands would have one name in the results. Give each its own --command-name.")
    return cells


def _check_commands(commands: Sequence[str], parameters: Mapping[str, Sequence[Value]]) -> None:
    """Refuse an empty or overlong command, too many cells, and a parameter that no command uses."""
    if not all(command.strip() and len(command) <= _LONGEST_COMMAND for command in commands):
        raise PowerbenchError(f"a command has 1 to {_LONGEST_COMMAND:,} characters")
    count = len(commands) * math.prod(map(len, parameters.values()))
    if count > MOST_CELLS:
        raise too_many_cells("this run", count)
    for name in parameters:
        if not any(uses(command, name) for command in commands):
            raise PowerbenchError(f"no command uses the parameter {name}. Write {{{name}}} where its value goes.")


def _names_of(commands: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return the names that were given, or else the commands' own texts, numbered where they would be the same."""
    if given:
        names = list(map(checked_name, given))
        if len(names) != len(commands) or len(set(names)) < len(names):
            raise PowerbenchError(f"give each of the {len(commands)} commands its own --command-name, or none of them")
        return names
    texts = [shortened(printable(" ".join(command.split())), _LONGEST_DEFAULT_NAME) for command in commands]
    return [f"{text} #{number}" if texts.count(text) > 1 else text for number, text in enumerate(texts, start=1)]
