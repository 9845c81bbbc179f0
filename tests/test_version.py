"""The version has one source, and moves with the changelog."""

import re
import tomllib

import powerbench
from tests.support import ROOT, cli, python


def test_the_changelogs_top_section_is_the_version_and_no_earlier_one_is():
    top, *earlier = re.findall(r"^## ([^\s,]+)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.M)
    assert top == powerbench.__version__
    assert top not in earlier


def test_the_command_and_the_build_take_the_packages_version():
    assert cli("--version").stdout == f"powerbench {powerbench.__version__}\n"
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert "version" in settings["project"]["dynamic"]
    assert settings["tool"]["hatch"]["version"]["path"] == "powerbench/core/version.py"


def test_the_version_loads_only_the_clock_and_no_metadata():
    code = "import sys; before = set(sys.modules); import powerbench; powerbench.__version__; "
    loaded = python(code + "print(*set(sys.modules) - before)").split()
    ours_or_metadata = {name for name in loaded if name.startswith(("powerbench.", "importlib.metadata"))}
    assert ours_or_metadata == {"powerbench.core", "powerbench.core.clock", "powerbench.core.version"}
