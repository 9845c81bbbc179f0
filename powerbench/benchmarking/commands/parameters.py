"""Reads lists of parameters, and puts their values into a shell command as text that the shell never parses."""

import re
from collections.abc import Collection, Iterator, Sequence

from powerbench.benchmarking.cell import Values
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.usercode.benchmarks import Value

_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,39}"
_LONGEST_VALUE = 200
_VARIABLE_PREFIX = "POWERBENCH_PARAMETER_"
_TOKEN = re.compile(rf"\$\(\(|\$\(|\$\{{|\{{{_NAME}\}}|.", re.DOTALL)
_CLOSED_BY = {"'": "'", '"': '"', "`": "`", "$(": ")", "(": ")", "$((": ")"}
_REFERENCES = {"'": "'\"${%s}\"'", '"': "${%s}", "$((": "${%s}"}
"""How a variable is written as one piece of text after each kind of opening. Elsewhere it is put in double quotes."""


def parameter_lists(given: Sequence[tuple[str, str]]) -> dict[str, list[Value]]:
    r"""Return each parameter's values, which commas part unless they are written `\,`. Whole numbers become ints."""
    lists: dict[str, list[Value]] = {}
    for name, text in given:
        if not re.fullmatch(_NAME, name):
            shown = printable(shortened(repr(name)))
            raise PowerbenchError(f"a parameter's name is up to 40 letters, digits and underscores, and not {shown}")
        if name in lists:
            raise PowerbenchError(f"the parameter {name} has two lists. Give all its values in one.")
        values = [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]
        if len(set(values)) < len(values):
            raise PowerbenchError(f"the parameter {name} has a value twice")
        if max(map(len, values)) > _LONGEST_VALUE:
            raise PowerbenchError(f"a value of the parameter {name} is over {_LONGEST_VALUE} characters long")
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values)
        lists[name] = [int(value) if are_whole else value for value in values]
    return lists


def variables_of(values: Values) -> dict[str, str]:
    """Return the environment variables that carry the parameters' values to the shell."""
    return {_VARIABLE_PREFIX + name: str(value) for name, value in values}


def uses(command: str, name: str) -> bool:
    """Whether a command refers to a parameter."""
    return shell_script(command, [name]) != command


def shell_script(command: str, names: Collection[str]) -> str:
    """Return a command in which each `{name}` refers to its parameter's variable, inside quotes or outside them.

    The values are not in the script, so none can be taken for syntax. `${name}` and `\\{name}` are left to the shell.
    """
    pieces = []
    for token, opening in _tokens(command):
        if token[0] == "{" and token[1:-1] in names:
            token = _REFERENCES.get(opening, '"${%s}"') % (_VARIABLE_PREFIX + token[1:-1])
        pieces.append(token)
    return "".join(pieces)


def _tokens(command: str) -> Iterator[tuple[str, str]]:
    """Yield the pieces of a command, each with the innermost quote or bracket that is open at it, if any."""
    openings = [""]
    tokens = iter(_TOKEN.findall(command))
    for token in tokens:
        opening = openings[-1]
        if token == "\\" and opening != "'":
            token += next(tokens, "")
        elif token == _CLOSED_BY.get(opening):
            openings.pop()
        elif opening == "'" or (opening == '"' and token in ("'", "(")):
            pass
        elif token == "$((":
            # Each of its two brackets is closed by itself.
            openings += [token, token]
        elif token in _CLOSED_BY:
            openings.append("$((" if (opening, token) == ("$((", "(") else token)
        yield token, opening
