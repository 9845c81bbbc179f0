"""The options of `powerbench run` that change a plan."""

from collections.abc import Mapping

from msgspec.structs import replace

from powerbench.campaign.plan_check import from_options
from powerbench.campaign.plan_schema import PlanFile
from powerbench.core.errors import PowerbenchError
from powerbench.workloads.gemm.entry import GemmEntry

_STUDY_CHANGES: dict[str, dict[str, object]] = {
    "gemm": {"iterations": "study"},
    "flip": {"iterations": "study"},
    "hold": {"hold_s": 300.0, "rounds": 1},
}
"""What `--study` sets in each workload's tables: the published study's counts of ops, and its one long hold."""
_STUDY_ROUNDS = 10


def with_options(file: PlanFile, rounds: int | None, study: bool, for_gemm: Mapping[str, str]) -> PlanFile:
    """Return a plan as the command line's options change it. `for_gemm` sets keys in every [[gemm]] table."""
    if for_gemm and not file.entries("gemm"):
        raise PowerbenchError(f"--{next(iter(for_gemm))} changes a plan's GEMMs, and this plan has none")
    options = from_options(for_gemm, GemmEntry)
    keys = set(for_gemm)
    # An option also displaces the keys that would contradict it.
    if "size" in keys:
        keys |= {"m", "n", "k"}
    if keys & {"regime", "sms"}:
        keys |= {"regime", "sms"}
    file = _with_keys_set(file, "gemm", {key: getattr(options, key) for key in keys})
    if study:
        for tag, changes in _STUDY_CHANGES.items():
            file = _with_keys_set(file, tag, changes)
        file = replace(file, rounds=_STUDY_ROUNDS)
    return file if rounds is None else replace(file, rounds=from_options({"rounds": rounds}, PlanFile).rounds)


def _with_keys_set(file: PlanFile, tag: str, changes: Mapping[str, object]) -> PlanFile:
    """Return a plan with these keys set in every table of the workload `tag`."""
    return file.with_entries(tag, [replace(entry, **changes) for entry in file.entries(tag)])
