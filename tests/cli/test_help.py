"""--help groups the commands by job, in plain text that fits a terminal."""

import re

import pytest
from typer.main import get_command

from powerbench.cli.main import COMMANDS_BY_JOB, app
from tests.support import cli, python

TOP = get_command(app)
GROUPS = {(): TOP} | {(name,): command for name, command in TOP.commands.items() if hasattr(command, "commands")}


def test_every_command_is_listed_once_under_its_job():
    sections = {}
    for paragraph in cli("--help", COLUMNS="80").stdout.split("\n\n")[3:]:
        heading, *rows = paragraph.splitlines()
        sections[heading.removesuffix(":")] = tuple(row.split()[0] for row in rows)
    assert sections == COMMANDS_BY_JOB
    assert sorted(name for names in sections.values() for name in names) == sorted(TOP.commands)


@pytest.mark.parametrize("path", GROUPS, ids=str)
def test_every_summary_is_a_whole_sentence_on_one_line_of_80_columns(path):
    printed = cli(*path, "--help", COLUMNS="80", FORCE_COLOR="1").stdout
    assert printed.isascii()
    assert "\x1b" not in printed
    assert max(map(len, printed.splitlines())) <= 80
    for name, command in GROUPS[path].commands.items():
        summary = command.help.splitlines()[0]
        assert summary.endswith(".")
        assert re.search(rf"^  {name} +{re.escape(summary)}$", printed, re.M), name


@pytest.mark.parametrize("name", TOP.commands)
def test_every_command_has_help_of_its_own(name):
    assert cli(name, "--help").stdout.startswith(f"Usage: powerbench {name} ")


def test_printing_the_help_loads_nothing_heavy():
    code = (
        "import sys; from powerbench.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = set(python(code).splitlines()[-1].split())
    assert "typer" in loaded
    assert not loaded & {"matplotlib", "numpy", "pandas", "pyarrow", "pynvml", "rich", "scipy"}
