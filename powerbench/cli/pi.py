"""`powerbench pi` builds a plan of Pi estimates from options, and runs it."""

from typing import Annotated

from typer import Option

from powerbench.cli import plan_options as shared
from powerbench.cli.common import BackendOption, DeviceOption, JsonOption, SensorOption
from powerbench.cli.run import run_prepared


def pi(
    samples: Annotated[
        str | None, Option(help="Points in one estimate, such as 1e13. Default: 2^30, 1e8 in a sweep, 2^20 on a CPU.")
    ] = None,
    style: Annotated[
        str | None, Option(help="Sweep the jobs as blocks (N groups of one), threads (one group of N) or hybrid.")
    ] = None,
    jobs: Annotated[
        str | None, Option(help="N, or a range: 1..16, 1..1024+32 (linear) or 1..1024x2 (logarithmic).")
    ] = None,
    generator: Annotated[str | None, Option(help="mwc64 (the default), mwc, shr3, cong, kiss or philox.")] = None,
    dtype: Annotated[str | None, Option(help="Count in fp32 (the default), fp64, int32 or int64.")] = None,
    groups: Annotated[
        int | None, Option(help="Groups, in place of a sweep. Default: enough to fill the device.")
    ] = None,
    group_size: Annotated[int | None, Option(help="Items in each of those groups. Default: 256.")] = None,
    rounds: Annotated[int, Option("--rounds", "--repeats", help="How many times each is measured.")] = 3,
    seed: Annotated[int | None, Option(help="Fixes the points and the order of trials. Default: 1.")] = None,
    device: DeviceOption = None,
    backend: BackendOption = None,
    sensor: SensorOption = None,
    out: shared.Out = None,
    dry_run: shared.DryRun = False,
    report: shared.Report = True,
    as_json: JsonOption = False,
) -> None:
    """Measure a Monte Carlo estimate of Pi, and how it scales.

    It uses the whole device, or sweeps the number of jobs and fits laws of scaling. Commas make a list.
    """
    from powerbench.campaign.plan_check import from_options, plan_from_options
    from powerbench.campaign.prepare import prepare_file
    from powerbench.campaign.rig import multicore_backend
    from powerbench.workloads.pi.planning import PiEntry

    grid = {"style": style, "jobs": jobs, "groups": groups, "group_size": group_size}
    entry = from_options({"samples": samples, "generator": generator, "dtype": dtype} | grid, PiEntry)
    is_sweep = style is not None or jobs is not None
    plan_file = plan_from_options({"seed": seed, "rounds": rounds, "short_trials": is_sweep}, "pi", entry)
    backend = backend or (multicore_backend(device) if is_sweep else None)
    run_prepared(prepare_file("pi", plan_file, device, backend, out, sensor), dry_run, as_json, report)
