"""Shows what opening a stored run gives after one of its files has a bit flipped or is cut short.

Usage: python scripts/benchmarks/bench_damage.py [TRIES]

TRIES is for each file and each kind of damage. The runs are simulated.
"""

import logging
import math
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typer.testing import CliRunner

import powerbench
from powerbench.cli.main import app
from powerbench.core.flags import Flag
from powerbench.meter.recorder import Recorder
from powerbench.meter.targets import find_targets
from powerbench.report import documents
from powerbench.results.derive import derive
from powerbench.results.records import RunResult
from powerbench.sim.clock import SimClock
from powerbench.store.reader import open_run

PLAN = "rounds = 3\nidle = ['context']\n[[gemm]]\nexperiment = 11\nparameter = [0, 0.5, 1]\nsize = 64\nsms = 32\n"
Harm = Callable[[bytes, random.Random], bytes]


def planned(folder: Path) -> Path:
    (folder / "plan.toml").write_text(PLAN)
    return powerbench.run(folder / "plan.toml", device="sim", out=folder / "plan").path


def recorded(folder: Path) -> Path:
    (path := folder / "recording").mkdir()
    with Recorder(find_targets(["sim"]), clock := SimClock(), path) as recorder:
        for number in range(8):
            window = recorder.open(start_ns := clock.now_ns())
            clock.sleep(7)
            recorder.close(window, f"step {number}", start_ns, clock.now_ns())
    return path


def imported(folder: Path) -> Path:
    """Two GPUs for an hour, with a mark every five minutes."""
    rows = (
        f"2025/03/04 12:{t // 60:02}:{t % 60:02}.000, {gpu}, {250 + 150 * math.sin(t / 97 + gpu):.2f} W, {40 + t % 9}\n"
        for t in range(3600)
        for gpu in (0, 1)
    )
    (folder / "gpu.csv").write_text("timestamp, index, power.draw [W], temperature.gpu\n" + "".join(rows))
    marks = (f"step {at},2025/03/04 12:{at:02}:10,2025/03/04 12:{at + 4:02}:00\n" for at in range(0, 60, 5))
    (folder / "marks.csv").write_text("name,start,end\n" + "".join(marks))
    arguments = ["import", folder / "gpu.csv", "--marks", folder / "marks.csv", "--out", folder / "import"]
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return folder / "import"


def flip(data: bytes, rng: random.Random) -> bytes:
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


def cut(data: bytes, rng: random.Random) -> bytes:
    return data[: rng.randrange(len(data))]


@dataclass
class Outcomes:
    """What became of the tries on one file."""

    counts: Counter[str] = field(default_factory=Counter)
    """`same`, `told` of the damage, `refused` with the file's name, or `silent`: changed without a word."""
    kept: list[float] = field(default_factory=list)
    """For each try that told of damage, the share of the run's energies that it still gave with no flag."""
    worst: float = 0.0
    """The largest relative change in one of those energies."""


def energies_j(result: RunResult) -> dict[Any, float]:
    found = {each.trial.step: each.energy for each in result.trials}
    named: dict[Any, powerbench.Energy] = {(name, gpu): energy for name, gpu, energy in result.marked()}
    # A recording that lost the mark of its end is timed by its readings, so its total is that of another span.
    totals = {(gpu, energy.duration_s): energy for gpu, energy in enumerate(result.totals)}
    every = (found | named | totals).items()
    return {key: each.energy_j for key, each in every if each.energy_j and Flag.DAMAGED not in each.flags}


def damage(file: Path, harm: Harm, tries: int, seed: int = 1) -> Outcomes:
    true, content, rng = derive(open_run(file.parent)), file.read_bytes(), random.Random(seed)
    found, true_j = Outcomes(), energies_j(true)
    for _ in range(tries):
        file.write_bytes(harm(content, rng))
        try:
            result = derive(open_run(file.parent))
        except powerbench.PowerbenchError as error:
            found.counts["refused" if file.name in str(error) else "silent"] += 1
            continue
        finally:
            file.write_bytes(content)
        if any(file.name in note for note in result.damage):
            found.counts["told"] += 1
            changes = [abs(joules / true_j[key] - 1) for key, joules in energies_j(result).items() if key in true_j]
            found.kept.append(len(changes) / len(true_j))
            found.worst = max([found.worst, *changes])
        else:
            found.counts["same" if documents.run(result) == documents.run(true) else "silent"] += 1
    return found


def files(folder: Path) -> Iterator[Path]:
    for make in (planned, recorded, imported):
        yield from sorted(make(folder).iterdir())


def main() -> None:
    tries = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    logging.disable()
    print(f"{'SIMULATED':28}harm   same  told  refused  silent  energies kept  largest change")
    with tempfile.TemporaryDirectory() as folder:
        for file in files(Path(folder)):
            for harm in (flip, cut):
                found = damage(file, harm, tries)
                counts = "{same:6}{told:6}{refused:9}{silent:8}".format_map(found.counts)
                kept = sum(found.kept) / max(len(found.kept), 1)
                print(f"{file.relative_to(folder)!s:28}{harm.__name__:5}{counts}{kept:15.0%}{found.worst:16.3%}")


if __name__ == "__main__":
    main()
