"""Every script loads from where it is, and says how to run it."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, environment

SCRIPTS = ROOT / "scripts"
LOAD_EACH = """
import runpy, sys
from pathlib import Path

folder = Path(sys.argv[1])
usual_path = sys.path[1:]
for script in sorted(folder.glob("*.py")):
    sys.path[:] = [str(folder), *usual_path]
    try:
        runpy.run_path(str(script))
    except ModuleNotFoundError as error:
        print(error.name.partition(".")[0])
"""
"""Loads each script of a folder with the path that `python SCRIPT` gives it, and prints the packages that it lacks."""
OPTIONAL_PACKAGES = {"codecarbon", "cuda", "cupy", "kernel_tuner", "lightning", "torch", "transformers", "zeus"}


@pytest.mark.parametrize("folder", ["benchmarks", "tools"])
def test_every_script_finds_what_it_imports(folder):
    command = [sys.executable, "-c", LOAD_EACH, SCRIPTS / folder]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) <= OPTIONAL_PACKAGES


def test_every_script_says_how_it_is_run_or_that_it_is_imported():
    for script in SCRIPTS.rglob("[!_]*.py"):
        docstring = ast.get_docstring(ast.parse(script.read_text(encoding="utf-8")))
        assert script.relative_to(ROOT).as_posix() in docstring or re.search(r"imports? (it|this)", docstring), script


def test_the_scripts_that_the_docs_name_exist():
    for page in (ROOT / "README.md", ROOT / "results" / "README.md", *ROOT.glob("docs/*.md")):
        for path in re.findall(r"\bscripts/[\w./-]*\w", page.read_text(encoding="utf-8")):
            assert (ROOT / path).exists(), f"{page.name} names {path}"
