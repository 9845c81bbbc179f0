"""What `help()` and a type checker tell a user about the public names."""

import ast
import doctest
import inspect
import re
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import powerbench
from tests.support import DATA, ROOT, cli

FUNCTIONS = [name for name in powerbench.__all__ if inspect.isfunction(getattr(powerbench, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_lists_its_arguments(name):
    function = getattr(powerbench, name)
    listed = re.findall(r"^    \**(\w+): ", inspect.getdoc(function).split("Args:\n")[1].split("\n\n")[0], re.MULTILINE)
    assert listed == list(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_has_an_example_that_runs(name):
    if name == "profile":
        pytest.importorskip("torch")
    names = {"powerbench": powerbench, "numpy": np, "time": time}
    example = doctest.DocTestParser().get_doctest(getattr(powerbench, name).__doc__, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("folder", ["plan", "recording"])
def test_printing_a_run_gives_what_show_prints(folder):
    path = DATA / "format-1" / folder
    assert f"{powerbench.load(path)}\n" == cli("show", path).stdout


def test_cells_are_displayed_without_the_columns_of_other_workloads():
    cells = powerbench.bench(lambda: None, device="sim", max_s=1).cells
    assert {"pi_se", "generator", "accumulate"} <= set(cells)
    shown = cells._repr_html_()
    assert ("workload" in shown, "accumulate" in shown) == (True, False)


def test_a_decorated_function_keeps_its_type(monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    Path("user.py").write_text(
        """
import powerbench

@powerbench.measure
def bare(size: int) -> str: return ""

class Model:
    @powerbench.measure("step", device="sim")
    def step(self, size: int) -> float: return 0.0

    @powerbench.measure()
    async def serve(self) -> bytes: return b""

text: str = bare(1)
joules: float | None = bare.measurements[0].energy_j
loss: float = Model().step(1)
windows: int = len(Model.step.measurements)
async def main() -> bytes: return await Model().serve()
bare("wrong")
Model().step("wrong")
"""
    )
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    report, _, _ = mypy.run(["--strict", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache'}", "user.py"])
    assert re.findall(r"user.py:(\d+): error: .*\[(\S+)\]", report) == [("19", "arg-type"), ("20", "arg-type")]


def test_no_class_name_is_defined_twice():
    modules = (ast.parse(file.read_text(encoding="utf-8")) for file in (ROOT / "powerbench").rglob("*.py"))
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    # Each trainer's module has a callback of this name.
    assert [name for name, count in names.items() if count > 1] == ["EnergyCallback"]
