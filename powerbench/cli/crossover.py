"""`powerbench crossover` runs the same work on several devices."""

from typing import Annotated

from typer import Argument, Option

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, note
from powerbench.cli.run import measure_and_store
from powerbench.cli.show import show


def crossover(
    workload: Annotated[str, Argument(help="pi or gemm.")],
    device: Annotated[
        list[str] | None,
        Option(help="Repeat it for each device. /BACKEND may follow, as in cpu/opencl. Default: all of them."),
    ] = None,
    sizes: Annotated[
        str | None, Option(help="Pi's points, or a GEMM's side. Default: 1e2..1e8x10, or 16..2048x2.")
    ] = None,
    dtype: Annotated[str, Option(help="A type that every device has.")] = "fp32",
    rounds: Annotated[int, Option(help="Trials of each size.")] = 3,
    out: shared.Out = None,
    as_json: JsonOption = False,
) -> None:
    """Find the size of work from which a GPU beats the CPU.

    It runs the same work on each device, and compares their time and their energy.
    """
    from powerbench.core.formats import printable
    from powerbench.crossover.prepare import prepare_crossover
    from powerbench.store.files import new_directory
    from powerbench.store.run_sets import write_index

    runs = prepare_crossover(workload, device or (), sizes, dtype, rounds)
    path = new_directory(out, f"crossover-{workload}")
    names = [f"{index}-{run.rig.device.kind}-{run.rig.backend}" for index, run in enumerate(runs)]
    write_index(path, names)
    for name, run in zip(names, runs, strict=True):
        note(printable(f"{run.rig.device.name}, {run.rig.backend} backend"))
        measure_and_store(run, new_directory(path / name, name))
    show(path, as_json)
    note(f"Stored in {path}")
