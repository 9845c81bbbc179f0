"""`powerbench bench4gpu` runs Pi for scripts that were written for Bench4GPU."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from powerbench.cli.common import JsonOption, json_or_text, note
from powerbench.cli.run import measure_and_store

if TYPE_CHECKING:
    from powerbench.campaign.prepare import Prepared


def _help_with_devices(context: Context, asked: bool) -> None:
    """Print the help and the devices as Bench4GPU numbers them, then exit, if -h was given."""
    if asked:
        from powerbench.backends.discovery import all_devices
        from powerbench.core.formats import printable

        print(f"{context.get_help()}\n\nDevices:")
        for number, device in enumerate(all_devices(), start=1):
            print(printable(f"  {number}  {device.kind.upper():<11} {device.name} ({', '.join(device.backends)})"))
        raise Exit


def bench4gpu(
    alu: Annotated[str | None, Option("-a", "--alu", help="CPU (the default), GPU or ACCELERATOR.")] = None,
    device: Annotated[int, Option("-d", "--device", help="As -h lists them. 0 is the first of that kind.")] = 0,
    gpustyle: Annotated[str, Option("-g", "--gpustyle", help="CUDA or OpenCL.")] = "OpenCL",
    parastyle: Annotated[str, Option("-p", "--parastyle", help="Blocks, Threads or Hybrid.")] = "Blocks",
    iterations: Annotated[str, Option("-i", "--iterations", help="Points in all.")] = "100000000",
    jobstart: Annotated[int, Option("-s", "--jobstart", min=1, help="The first number of jobs.")] = 1,
    jobend: Annotated[int, Option("-e", "--jobend", min=1, help="The last.")] = 16,
    jobstep: Annotated[int, Option("-t", "--jobstep", min=1, help="The step between them.")] = 1,
    redo: Annotated[int, Option("-r", "--redo", min=1, max=1000, help="Repeats of each.")] = 1,
    outside: Annotated[bool, Option("-o", help="Time the whole call, with compiling and copies.")] = False,
    curves: Annotated[bool, Option("-c", help="Plot the curves, into a PNG file.")] = False,
    out: Annotated[Path | None, Option(help="The run directory. Default: a new one under runs/.")] = None,
    as_json: JsonOption = False,
    _help: Annotated[
        bool, Option("-h", help="Show this, and list the devices.", callback=_help_with_devices, is_eager=True)
    ] = False,
) -> None:
    """Run Pi with Bench4GPU's flags and output files.

    It writes Bench4GPU's two files here, and stores a normal run too.
    """
    from powerbench.workloads.pi.bench4gpu import prepare_bench4gpu

    jobs = range(jobstart, jobend + 1, jobstep)
    prepared, stem = prepare_bench4gpu(alu, device, gpustyle, parastyle, iterations, jobs, redo, outside, out, note)
    _run_and_write_files(prepared, Path(stem), outside, curves, as_json)


def _run_and_write_files(prepared: "Prepared", stem: Path, outside: bool, curves: bool, as_json: bool) -> None:
    """Measure the plan, print it, and write Bench4GPU's files under names that start with `stem`.

    With `outside` the times are those of whole calls, with compiling. With `curves` a plot is written too.
    """
    from dataclasses import replace

    from powerbench.report import documents, text
    from powerbench.report.plan_text import render_run
    from powerbench.results.derive import derive
    from powerbench.store.files import write_keeping
    from powerbench.store.reader import open_run
    from powerbench.workloads.pi import bench4gpu_files
    from powerbench.workloads.pi.scaling import scalings

    path = prepared.directory()
    measure_and_store(prepared, path)
    note(f"Stored in {path}")
    result = derive(open_run(path))
    time_of = bench4gpu_files.outside_s if outside else bench4gpu_files.inside_s
    result = replace(result, details={"scalings": scalings(result.trials, time_of)})
    timed = "whole calls, with compiling" if outside else "the host times"
    shown = text.blocks([render_run(result, prepared.plan)], [f"The files and the fits of time are of {timed}."])
    print(json_or_text(as_json, lambda: documents.run(result), lambda: shown))
    for suffix, content in bench4gpu_files.files(result, time_of, curves).items():
        file = Path(f"{stem}{suffix}")
        backup = write_keeping(file, content)
        note(f"Wrote {file}" + (f". The earlier one is now {backup}" if backup else ""))
