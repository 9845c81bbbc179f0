"""`powerbench gemm` builds a plan of GEMMs from options, and runs it."""

from typing import Annotated

import typer

from powerbench.cli import plan_options as shared
from powerbench.cli.common import BackendOption, DeviceOption, JsonOption, SensorOption
from powerbench.cli.run import run_prepared


def gemm(
    experiment: Annotated[
        str | None, typer.Option(help="A name such as 11-sparsity, its number, or all. Default: baseline.")
    ] = None,
    parameter: Annotated[str | None, typer.Option(help="Its parameter, such as 0.4. Default: its whole sweep.")] = None,
    points: Annotated[int | None, typer.Option(help="Thin a sweep to so many values.")] = None,
    pattern: Annotated[
        str | None, typer.Option(help="Your own steps, such as 'sort-rows=1, sparsity=x'. x is the parameter.")
    ] = None,
    pattern_a: Annotated[str | None, typer.Option(help="Steps for A alone.")] = None,
    pattern_b: Annotated[str | None, typer.Option(help="Steps for B alone.")] = None,
    a: Annotated[
        str | None, typer.Option("--a", help="Your own A, M by K: a .npy, .npz or safetensors FILE[:NAME].")
    ] = None,
    b: Annotated[str | None, typer.Option("--b", help="Your own B, K by N.")] = None,
    transpose_a: shared.TransposeA = False,
    transpose_b: shared.TransposeB = False,
    dtype: shared.Dtype = None,
    unit: shared.Unit = None,
    kernel: shared.Kernel = None,
    accumulate: shared.Accumulate = None,
    size: shared.Size = None,
    m: Annotated[str | None, typer.Option("--m", "-m", help="Rows of A and C. Default: --size.")] = None,
    n: Annotated[str | None, typer.Option("--n", "-n", help="Columns of B and C. Default: --size.")] = None,
    k: Annotated[str | None, typer.Option("--k", "-k", help="The length of each sum. Default: --size.")] = None,
    regime: shared.Regime = None,
    sms: shared.Sms = None,
    rounds: shared.Rounds = None,
    iterations: Annotated[int | None, typer.Option(help="Measure so many GEMMs in a trial, not a time.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the inputs and the order of trials. Default: 1.")] = None,
    device: DeviceOption = None,
    backend: BackendOption = None,
    sensor: SensorOption = None,
    out: shared.Out = None,
    dry_run: shared.DryRun = False,
    report: shared.Report = True,
    as_json: JsonOption = False,
) -> None:
    """Measure one GEMM, or a sweep of its inputs.

    Commas make a list: --dtype fp16,int8.
    """
    from powerbench.campaign.plan_check import from_options, plan_from_options
    from powerbench.campaign.prepare import prepare_file
    from powerbench.workloads.gemm.entry import GemmEntry

    inputs = {"experiment": experiment, "parameter": parameter, "pattern": pattern, "a": pattern_a, "b": pattern_b}
    files = {"a_file": a, "b_file": b, "transpose_a": transpose_a, "transpose_b": transpose_b}
    engine = {"dtype": dtype, "unit": unit, "kernel": kernel, "accumulate": accumulate}
    op = {"size": size, "m": m, "n": n, "k": k, "regime": regime, "sms": sms}
    entry = from_options(inputs | files | engine | op | {"points": points, "iterations": iterations}, GemmEntry)
    plan_file = plan_from_options({"seed": seed, "rounds": rounds, "short_trials": True}, "gemm", entry)
    run_prepared(prepare_file("gemm", plan_file, device, backend, out, sensor), dry_run, as_json, report)
