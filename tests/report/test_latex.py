"""A run's tables and method as LaTeX."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from powerbench.report.latex import escaped
from tests.recordings import recorded
from tests.support import ROOT, cli, cli_json

NAMES = [r"\input{x} 5% & $a_b^c$ #1 ~", "[x] *--* <<a>> ,, \"q\" 'r' `s` |", "^^5cend{tabular}", "(é Łß) 防 ½ ħ"]
DOCUMENT = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{booktabs,graphicx}
\begin{document}\input{all}\end{document}
"""


def with_names(p):
    for name in NAMES:
        p.steps(2, name=name, **{"a_b%": 1})
    for number in range(45):
        p.steps(1, name=f"layer {number}")


@given(st.text())
def test_no_text_becomes_markup(text):
    commands = r"\\[#$%&_{}]|\\(text\w+|dots)\{[-\d]?\}|\$(\\(pm|times|leq|geq|Delta|pi)|-)\$|\{[][*(]?\}"
    assert not set(re.sub(commands, "", escaped(text))) & set("\\#$%&_{}^~[]*\n\r")


def test_a_folder_gets_the_method_and_each_table_of_the_page():
    files = cli_json("export", ROOT / "results" / "h100-bench", "--format", "latex", "--out", "paper")["files"]
    assert files == ["paper/method.tex", "paper/1-benchmarks.tex"]
    assert r"at 95\% confidence" in Path(files[0]).read_text()
    assert r"eager & 360 \textmu{}s & 204.2 $\pm$ 1.4 mJ &" in Path(files[1]).read_text()
    assert (
        "Leave out --table"
        in cli("export", ROOT / "results" / "h100-bench", "--out", "a.tex", "--table", "cells", status=1).stderr
    )


def test_every_simulated_table_says_so_and_a_long_one_is_split():
    recorded(with_names, "run")
    captions = re.findall(r"\\caption\{(.*)\}", cli("export", "run", "--format", "latex", "--out", "-").stdout)
    assert all("SIMULATED" in caption for caption in captions)
    assert re.findall(r"Rows \d+ to \d+ of 49", " ".join(captions)) == ["Rows 1 to 40 of 49", "Rows 41 to 49 of 49"]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdfLaTeX")
def test_it_compiles_and_names_are_printed_as_they_were_given():
    recorded(with_names, "run")
    cli("export", "run", "--out", "all.tex")
    Path("paper.tex").write_text(
        DOCUMENT.replace("fontenc}", "fontenc}\\IfFileExists{lmodern.sty}{\\usepackage{lmodern}}{}")
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], check=True, stdin=subprocess.DEVNULL
    )
    printed = "".join(subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], text=True).split())
    for name in [*NAMES[:3], "(é Łß) [U+9632] [U+00BD] [U+0127]"]:
        assert "".join(name.split()) in printed
