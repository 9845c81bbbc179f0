"""Gets what `run` was asked for ready to start: a plan, or the rest of a stored run, whichever command began it."""

from pathlib import Path

from powerbench.campaign.plan_file import PlanSource, read_plan
from powerbench.campaign.prepare import PlanChange, Prepared, prepare_file, prepare_resumed
from powerbench.core.errors import PowerbenchError
from powerbench.store.reader import open_run


def prepare(
    source: PlanSource | None,
    device: str | None,
    backend: str | None,
    out: Path | None,
    resume: bool,
    change: PlanChange | None = None,
    sensor: str | None = None,
) -> Prepared:
    """Return a run that is ready to start. `source` is a plan, `quick` by default, and `change` applies options to it.

    With `resume`, the run's folder is `out`, or else `source`.
    """
    if not resume:
        name, file = read_plan("quick" if source is None else source)
        if change:
            file = change(file)
        return prepare_file(name, file, device, backend, out, sensor)
    if out is None and isinstance(source, str | Path) and Path(source).is_dir():
        out = Path(source)
        source = None
    if out is None:
        raise PowerbenchError("name the run to resume: powerbench run --resume DIR")
    if source is None and change is not None:
        raise PowerbenchError("--resume finishes the plan as it began. Leave out the options that change it.")
    stored = open_run(out)
    plan = stored.manifest.plan
    if plan is None or stored.manifest.imported:
        raise PowerbenchError(f"{out} is a recording or an import, which has no plan to finish")
    workload = plan.cells[0].tag
    if workload == "profile":
        raise PowerbenchError("a profile cannot be resumed, since its tensors are gone. Profile the step again.")
    command = {"own": "bench", "command": "bench", "llm": "llm"}.get(workload)
    if command is None:
        return prepare_resumed(stored, source, device, backend, change, sensor)
    if source is not None:
        raise PowerbenchError(f"{out} is a run of `{command}`, which has no plan to name. Give its folder alone.")
    if workload == "command":
        from powerbench.benchmarking.commands.preparing import prepare_resumed as prepare_commands

        return prepare_commands(stored, device)
    if workload == "llm":
        from powerbench.llm.preparing import prepare_rest

        return prepare_rest(stored, [device] if device else [])
    from powerbench.benchmarking import preparing

    return preparing.prepare_resumed(stored, None, device)
