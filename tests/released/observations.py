"""Ways to look at the released interface: commands, the Python API, JSON, and stored files.

Each function in `OBSERVATIONS` and `FLEETS` looks at one part of it. What they saw of a release is pinned in
tests/data/released.
"""

import csv
import dataclasses
import enum
import inspect
import json
import shutil
import subprocess
import sys
import tempfile
import time
import typing
from functools import partial
from pathlib import Path

import numpy as np
from typer.main import get_command
from typer.testing import CliRunner

import powerbench
from powerbench.cli.main import app
from tests.released.comparison import ANY
from tests.support import DATA, ROOT, cli, cli_json

STORED = DATA / "format-1"
RELEASED = DATA / "released"
SIM = ("--device", "sim")
PROSE = {"note", "notes", "advice", "evidence", "summary", "detail", "reason", "label", "method"}
DISPLAY_NAMES = {"differences", "only_in_a", "only_in_b"}
PLACES_AND_TIMES = {"run", "runs", "file", "files", "report", "checked_at", "started"}
PLANS = ("quick", "idle", "nightly", "patterns", "training", "paper")
RUNS = ("plan", "crossover", "recording", "import", "study")
RUNS_2 = ("plan", "unfinished", "recording", "job", "profile", "import")
H100_RUNS = ("h100-quick", "h100-pi", "h100-crossover-gemm", "h100-patterns-full", "h100-gpt2-int8")
SEEDED_PLAN = """
seed = 7
rounds = 2
idle = ["no-context", "context"]
[[hold]]
size_bytes = 4096
[[pi]]
samples = 65536
generator = ["mwc64", "shr3"]
[[gemm]]
experiment = ["baseline", 8, 11]
parameter = 0.5
size = 64
sms = 32
[[flip]]
bits = [0, 16]
size_bytes = 4096
"""


def pinned(name):
    """What the observation of this name saw of the release."""
    return json.loads((RELEASED / f"{name}.json").read_text(encoding="utf-8"))


def keys(*documents):
    """The keys of JSON documents at every depth. Those of a list's items are gathered under `[]`."""
    if objects := [each for each in documents if isinstance(each, dict)]:
        names = dict.fromkeys(name for each in objects for name in each)
        return {name: keys(*(each[name] for each in objects if name in each)) for name in names}
    items = [item for each in documents if isinstance(each, list) for item in each if isinstance(item, dict)]
    return {"[]": keys(*items)} if items else ANY


def values(document, key=""):
    """A JSON document without its prose, paths, times of day, and the energies of windows."""
    if key in PROSE | DISPLAY_NAMES | PLACES_AND_TIMES:
        return keys(document)
    if isinstance(document, list):
        return [values(each, key) for each in document]
    if not isinstance(document, dict):
        return document
    found = {name: values(each, name) for name, each in document.items()}
    if key == "windows":
        return {name: each if name in ("name", "id", "flags") else ANY for name, each in found.items()}
    if "name" in found and key not in ("device", "devices", "sensor", "gpus", "nodes", "plan"):
        found["name"] = ANY
    return found


def invoke(*arguments, status=0):
    """The JSON that a command prints, from this process."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def ending_now(history, to="history"):
    """A copy of a history whose last check was a minute ago."""
    files = {file: lines(file) for file in Path(shutil.copytree(history, to)).glob("*/*.jsonl")}
    shift_s = time.time() - 60 - max(entry["at"] for entries in files.values() for entry in entries)
    for file, entries in files.items():
        file.write_text("".join(json.dumps(entry | {"at": entry["at"] + shift_s}) + "\n" for entry in entries))
    return Path(to)


def parameter(declared):
    kind = declared.type_descriptor.annotation
    kind = next(iter(typing.get_args(kind)), kind) if typing.get_origin(kind) is list else kind
    found = {"required": declared.required, "multiple": declared.multiple, "nargs": declared.nargs}
    found["default"] = declared.default
    if typing.get_origin(kind) is typing.Literal:
        return found | {"type": "choice", "choices": list(typing.get_args(kind))}
    if isinstance(kind, enum.EnumType):
        return found | {"type": "choice", "choices": [each.value for each in kind]}
    return found | {"type": kind.__name__}


def command_line(command=None):
    command = command or get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    return {
        "arguments": {str(index): parameter(each) for index, each in enumerate(arguments)},
        "options": {
            spelling: parameter(each) | {"is_flag": each.is_flag, "spellings": each.opts + each.secondary_opts}
            for each in options
            for spelling in each.opts
        },
        "commands": {name: command_line(each) for name, each in getattr(command, "commands", {}).items()},
    }


def signature(function):
    found = {}
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        found[each.name] = {
            "kind": each.kind.name,
            "position": None if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else index,
            "default": "required" if each.default is each.empty else repr(each.default),
        }
    required = [name for name, each in found.items() if each["default"] == "required"]
    return {"parameters": found, "required": required}


def members(kind):
    protocols = ("__call__", "__enter__", "__exit__", "_repr_html_")
    found = {}
    for name in {*dir(kind), *getattr(kind, "__annotations__", ())} - set(dir(Exception)):
        if not name.startswith("_") or name in protocols:
            member = inspect.getattr_static(kind, name, None)
            found[name] = signature(member) if inspect.isfunction(member) else "attribute"
    return dict(sorted(found.items()))


def python_api():
    found = {"names": powerbench.__all__, "Flag": {each.name: each.value for each in powerbench.Flag}}
    found |= {name: signature(getattr(powerbench, name)) for name in ("load", "measure", "run")}
    found |= {name: members(getattr(powerbench, name)) for name in ("Energy", "Measurement", "Repeated", "Run")}
    for kind in (powerbench.Energy, powerbench.Repeated, powerbench.Run):
        found[f"{kind.__name__}()"] = signature(kind)
    for kind in (powerbench.Energy, powerbench.Repeated):
        found[f"dataclass {kind.__name__}"] = dataclasses.is_dataclass(kind)
    for kind in (powerbench.Flag, powerbench.PowerbenchError):
        found[f"class {kind.__name__}"] = {"bases": [base.__name__ for base in kind.__mro__]}
    return found | {"measure().name": powerbench.measure("step").name}


def python_api_2():
    functions = ("bench", "benchmark", "bit_metrics", "pattern", "profile", "recording")
    found = {name: signature(getattr(powerbench, name)) for name in functions}
    return python_api() | found | {"Profile": members(powerbench.Profile)}


def tables():
    found = {}
    for name in ("plan", "recording", "import", "study", "h100-quick"):
        run = powerbench.load(STORED / name)
        found[name] = {"complete": run.complete, "device": run.device}
        for table in ("cells", "experiments", "trials", "windows", "readings"):
            frame = getattr(run, table)
            found[name][table] = {"columns": list(frame.columns), "rows": len(frame)}
        for file in map(Path, invoke("export", STORED / name, "--out", name)["files"]):
            with file.open(encoding="utf-8-sig", newline="") as text:
                found[name][file.name] = {"columns": next(csv.reader(text))}
    return found


def show(name, folder=STORED):
    return values(invoke("show", folder / name))


def compare():
    pairs = (("plan", "plan"), ("h100-quick", "h100-quick"), ("h100-quick", "h100-patterns-full"))
    found = {f"{a} {b}": values(invoke("compare", STORED / a, STORED / b)) for a, b in pairs}
    return found | {"recordings": keys(invoke("compare", STORED / "recording", STORED / "recording"))}


def history():
    folder = ending_now(STORED / "history")
    return {
        "report": values(invoke("history", "report", folder)),
        "prune": keys(invoke("history", "prune", folder, "--keep-days", 1)),
        "accept": keys(invoke("history", "accept", folder, "all", "--note", "new driver")),
    }


def predict():
    waves = (np.arange(2 * 256 * 256) * 7919 % 2003 / 64 - 15).reshape(2, 256, 256).astype(np.float16)
    np.savez("m.npz", a=waves[0], b=waves[1], sparse=np.triu(waves[0]), zeros=np.zeros_like(waves[0]))
    model = ("--model", STORED / "model.json")
    found = {a: values(invoke("predict", f"m.npz:{a}", "m.npz:b", *model)) for a in ("a", "sparse", "zeros")}
    return found | {"try": keys(invoke("predict", "m.npz:a", "m.npz:b", *model, "--try"))}


def dry_run(name):
    """A built-in plan, with each key of its cells as a column."""
    document = invoke("run", name, *SIM, "--dry-run")
    cells = document["plan"].pop("cells")
    by_key = {key: [cell.get(key, ANY) for cell in cells] for key in keys(*cells)}
    return {"keys": keys(document), "plan": document["plan"], "trials": document["trials"], "cells": by_key}


def seeded_run():
    Path("plan.toml").write_text(SEEDED_PLAN)
    document = invoke("run", "plan.toml", *SIM, "--out", "run", "--no-report")
    trials = powerbench.load("run").trials
    bits = [name for name in trials.columns if name.startswith(("hamming", "toggle", "alignment", "zero_share"))]
    exact = trials[["round", "workload", "experiment", "parameter", "seed", *bits]]
    pi_cells = [cell for cell in document["cells"] if cell["workload"] == "pi"]
    return {
        "keys": keys(document),
        "trials": json.loads(exact.to_json(orient="records", double_precision=15)),
        "pi": [{key: cell[key] for key in ("generator", "samples", "pi")} for cell in pi_cells],
    }


def measuring_commands():
    quickly = (*SIM, "--rounds", 2, "--no-report")
    Path("gpu.csv").write_text(
        "timestamp, index, power.draw [W]\n"
        + "".join(f"2025/03/04 12:00:{second:02}.000, 0, {100 + second}.00 W\n" for second in range(20))
    )
    return {
        "run": keys(invoke("run", *quickly, "--out", "run")),
        "gemm": keys(invoke("gemm", "--experiment", 11, "--points", 3, "--size", 64, "--sms", 32, *quickly)),
        "pi": keys(invoke("pi", "--samples", 65536, "--style", "blocks", "--jobs", "1..16x2", *quickly)),
        "import": keys(invoke("import", "gpu.csv", "--out", "log")),
        "export": keys(invoke("export", "log")),
        "report": keys(invoke("report", "log")),
        "record": keys(cli_json("record", *SIM, "--duration", 1, "--out", "recording")),
        "exec": keys(json.loads(exec_document())),
    }


def exec_document():
    cli("exec", *SIM, "--json", "--out", "exec.json", "--", sys.executable, "-c", "")
    return Path("exec.json").read_text(encoding="utf-8")


def device_commands():
    doctor = subprocess.run([sys.executable, "-m", "powerbench", "doctor", "--json"], capture_output=True, cwd=ROOT)
    return {
        "calibrate": keys(invoke("calibrate", *SIM)),
        "devices": keys(invoke("devices")),
        "doctor": keys(json.loads(doctor.stdout)),
        "check": keys(cli_json("check", "--history", "history", *SIM, status=3)),
    }


OBSERVATIONS = {
    each.__name__.replace("_", "-"): each
    for each in (
        command_line,
        python_api,
        python_api_2,
        tables,
        compare,
        history,
        predict,
        seeded_run,
        measuring_commands,
        device_commands,
    )
}
OBSERVATIONS |= {f"show-{name}": partial(show, name) for name in RUNS + H100_RUNS}
OBSERVATIONS |= {f"show-2-{name}": partial(show, name, DATA / "format-2") for name in RUNS_2}
OBSERVATIONS |= {"command-line-2": command_line}
OBSERVATIONS |= {f"plan-{name}": partial(dry_run, name) for name in PLANS}


def resumed_fleet(folder):
    """The exit code and JSON of `fleet --resume` on a real Slurm."""
    # MUNGE refuses a folder that others cannot enter, and pytest's are such.
    with tempfile.TemporaryDirectory() as state:
        Path(state).chmod(0o755)
        slurm = ["unshare", "-n", "bash", ROOT / "tests" / "fleet" / "slurm-up.sh", state]
        resume = [
            "env",
            f"PYTHONPATH={ROOT}",
            sys.executable,
            "-m",
            "powerbench",
            "fleet",
            "--resume",
            folder,
            "--json",
        ]
        done = subprocess.run([*slurm, "sh", "-c", '"$@" > result.json', "sh", *resume], capture_output=True, text=True)
    assert Path("result.json").read_text(encoding="utf-8"), done.stdout + done.stderr
    return done.returncode, json.loads(Path("result.json").read_text(encoding="utf-8"))


def fleet_of_checks():
    file = Path(shutil.copytree(STORED / "fleet-check", "fleet"), "fleet.json")
    moved = {"history": str(ending_now(STORED / "fleet-history").resolve())}
    file.write_text(json.dumps(json.loads(file.read_text()) | moved))
    status, document = resumed_fleet("fleet")
    return {"status": status, "document": values(document)}


def fleet_of_shards():
    status, document = resumed_fleet(shutil.copytree(STORED / "fleet-plan", "fleet"))
    return {"status": status, "document": values(document)}


FLEETS = {"fleet-check": fleet_of_checks, "fleet-plan": fleet_of_shards}
