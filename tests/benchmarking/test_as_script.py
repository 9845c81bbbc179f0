"""A file of benchmarks may do what it could under `python FILE`, and resumes only with the code that it began with."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import powerbench
from tests.benchmarking.test_bench import bench, costing
from tests.support import cli

QUICKLY = ("--device=sim", "--max-s=1", "--no-report")
needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")

WITH_WORKERS = """
import argparse, multiprocessing, powerbench
from concurrent.futures import ProcessPoolExecutor

parser = argparse.ArgumentParser()
parser.add_argument("--n", type=int, default=30)
N = parser.parse_args().n

def square():
    return N * N

@powerbench.benchmark
def work():
    with ProcessPoolExecutor(1, multiprocessing.get_context("METHOD")) as pool:
        n = pool.submit(square).result()
    return (lambda: sum(range(n))), {"items": n}

if __name__ == "__main__":
    raise SystemExit("it was run as a script")
"""
MOVES = """
import os, sys, powerbench
os.chdir("elsewhere")

@powerbench.benchmark
def work():
    os.chdir("data")
    def op():
        assert sys.argv == ["kernels.py"] and os.path.exists("input")
        return COMPUTE
    op.sim_cost = 1e-3, 200
    return op
"""
IMPORTS = """
import powerbench, at_top, installed

@powerbench.benchmark
def work():
    from package import in_set_up
    def op(): pass
    op.sim_cost = at_top.COST + in_set_up.COST + installed.COST, 200
    return op
"""


@pytest.mark.parametrize(
    ("name", "method"),
    [("kernels.py", "spawn"), ("my-kernels.py", "forkserver"), ("kernels.v2.py", "spawn"), ("time.py", "spawn")],
)
def test_workers_import_the_file_and_no_process_sees_our_arguments(name, method):
    Path("folder").mkdir()
    Path("folder", name).write_text(WITH_WORKERS.replace("METHOD", method))
    cli("bench", f"folder/{name}", *QUICKLY, "--out=run")
    assert list(powerbench.load("run").cells.count_items) == [900]


@pytest.mark.parametrize("out", [("--out=runs/mine",), ()])
@pytest.mark.parametrize(
    ("command", "options", "compute"),
    [
        ("bench", ("--max-s=20",), "None"),
        pytest.param("profile", ("--calls=2",), "__import__('torch').ones(8) + 1", marks=needs_torch),
    ],
)
def test_a_chdir_holds_for_the_op_and_does_not_move_the_run(command, options, compute, out):
    Path("elsewhere/data").mkdir(parents=True)
    Path("elsewhere/data/input").touch()
    Path("kernels.py").write_text(MOVES.replace("COMPUTE", compute))
    arguments = [command, "kernels.py", "--device=sim", "--no-report", *options, *out]
    cli(*arguments)
    (manifest,) = Path().rglob("manifest.json")
    assert manifest.parents[1] == Path("runs")
    assert json.loads(manifest.read_text())["stretches"][0]["arguments"] == arguments


def test_a_programs_chdir_in_a_set_up_does_not_move_the_run():
    Path("elsewhere").mkdir()
    home, argv = Path.cwd(), sys.argv
    run = bench(powerbench.benchmark(lambda: os.chdir("elsewhere") or costing()))
    assert (run.path.parent, Path.cwd(), sys.argv) == (home / "runs", home, argv)


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("at_top.py", "at_top"),
        ("package/in_set_up.py", "package.in_set_up"),
        ("site-packages/installed-1.dist-info/RECORD", "installed"),
        ("installed.py", "installed"),
        ("unused.py", None),
    ],
)
def test_a_run_resumes_only_while_what_its_file_imported_is_unchanged(file, named):
    for folder in ("package", "site-packages/installed-1.dist-info"):
        Path(folder).mkdir(parents=True)
    for module in ("at_top.py", "package/in_set_up.py", "site-packages/installed.py", "unused.py"):
        Path(module).write_text("COST = 1e-3")
    Path("site-packages/installed-1.dist-info/RECORD").write_text("installed.py,sha256=old,11")
    Path("kernels.py").write_text(IMPORTS)
    search_path = str(Path("site-packages").absolute())
    cli("bench", "kernels.py", *QUICKLY, "--out=run", PYTHONPATH=search_path)
    Path("run/trials.jsonl").write_text("")
    Path(file).write_text("installed.py,sha256=new,11" if file.endswith("RECORD") else "COST = 0.5e-3")
    said = cli("run", "--resume", "run", "--no-report", status=1 if named else 0, PYTHONPATH=search_path).stderr
    assert (f"has changed since the run began: {named}." in said) == bool(named)
    assert powerbench.load("run").complete == (not named)
