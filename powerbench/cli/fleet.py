"""`powerbench fleet` runs checks, or a plan, across a Slurm partition."""

import secrets
import shlex
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from powerbench.cli import verdicts
from powerbench.cli.common import BackendOption, JsonOption, json_or_text, note
from powerbench.cli.report import PAGE_NAME
from powerbench.cli.stopping import unwind_on_termination
from powerbench.core.errors import PowerbenchError

_CHECKS_WAIT_S = 3600
"""The default --wait for checks. A check takes a minute, so a job that has waited an hour is on a busy node."""
_PLAN_WAIT_S = 86_400
"""The default --wait for a plan, whose jobs may both queue and run for hours."""


def fleet(
    plan: Annotated[
        str | None, Argument(help="A plan whose rounds are shared among GPUs. Default: check every node.")
    ] = None,
    partition: Annotated[str | None, Option(help="Slurm's partition.")] = None,
    history: Annotated[Path | None, Option(help="The folder of checks. Every node must see it.")] = None,
    shards: Annotated[int | None, Option(min=1, help="GPUs for the plan. Default: all, up to one a round.")] = None,
    out: Annotated[
        Path | None, Option(help="For its logs and report. Every node must see it. Default: under runs/.")
    ] = None,
    resume: Annotated[Path | None, Option(help="Finish the fleet in this folder.")] = None,
    wait: Annotated[
        float | None, Option(min=1, help="Seconds until jobs are cancelled. Default: an hour; a day for a plan.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, Option(help="An option for sbatch: --sbatch=--account=ops. May be repeated.")
    ] = None,
    device: Annotated[str | None, Option(help="sim, to try it with no GPU.")] = None,
    backend: BackendOption = None,
    timeout: verdicts.Timeout = verdicts.TIMEOUT_S,
    max_age_days: verdicts.MaxAge = verdicts.MAX_AGE_DAYS,
    reference: verdicts.ReferenceFile = None,
    junit: verdicts.Junit = None,
    prometheus: verdicts.Prometheus = None,
    html: verdicts.Html = None,
    as_json: JsonOption = False,
) -> None:
    """Check a Slurm partition's GPUs, or share a plan among them.

    Exits as `check` does.
    """
    from powerbench.health.reference.stored import References
    from powerbench.health.slurm.checks import assess_fleet, assess_history
    from powerbench.health.slurm.dispatch import Dispatcher, start
    from powerbench.health.slurm.fleet import Fleet, open_fleet

    outputs = verdicts.VerdictOutputs(junit, prometheus, html, as_json)
    if plan and (junit or prometheus):
        raise PowerbenchError("--junit and --prometheus are for the verdicts of a check, and a PLAN gives none")
    if resume is not None:
        if plan or partition or history or shards or out or sbatch or device or backend:
            raise PowerbenchError("--resume finishes the fleet as it began. Leave out the options that change it.")
        with outputs.reporting_failure() if junit or prometheus else nullcontext():
            jobs = open_fleet(resume)
    elif partition is None:
        raise PowerbenchError("name Slurm's partition with --partition. `sinfo -o '%P %G'` lists them.")
    else:
        jobs = Fleet(
            name=f"powerbench-{secrets.token_hex(4)}",
            partition=partition,
            options=sbatch or [],
            devices=[device] if device else [],
            backend=backend,
            timeout_s=timeout,
        )
    if jobs.history:
        checks_folder: Path | None = Path(jobs.history)
    else:
        checks_folder = None if plan else history
    if reference and (plan or jobs.plan):
        raise PowerbenchError("--reference is for the verdicts of a check, and a PLAN gives none")
    references = References(reference)
    unwind_on_termination()
    with ExitStack() as exits:
        wait = wait or (_CHECKS_WAIT_S if checks_folder else _PLAN_WAIT_S)
        if checks_folder:
            earlier_verdicts = partial(assess_history, checks_folder, max_age_days, references)
            exits.enter_context(outputs.reporting_failure(earlier_verdicts))
            outputs.prepare_for_kill(wait)
        folder = resume or start(jobs, plan, history, shards, out)
        resume_command = f"powerbench fleet --resume {shlex.quote(str(folder))}"
        if reference:
            resume_command += f" --reference {shlex.quote(str(reference))}"
        note(
            f"{len(jobs.tasks)} jobs, named {jobs.name}. "
            f"If this is stopped they go on, and `{resume_command}` gathers them."
        )
        Dispatcher(folder, jobs, note).run(wait)
        if any(task.state != "done" for task in jobs.tasks):
            note(f"To try the rest again: {resume_command}")
        page = html or folder / PAGE_NAME
        note(f"Report: {page}")
        if checks_folder:
            replace(outputs, html=page).write_and_exit(assess_fleet(folder, jobs, max_age_days, references))
    from powerbench.health.slurm.pooled import PooledReport
    from powerbench.store.files import write_output

    pooled = PooledReport(folder, jobs)
    print(json_or_text(as_json, pooled.document, pooled.render), flush=True)
    write_output(page, pooled.page().encode())
    raise Exit(verdicts.INCONCLUSIVE if pooled.unfinished else 0)
