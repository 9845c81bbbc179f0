"""Refuses a scheduler's table of jobs, whose elapsed times and mean powers look like the rows of a log."""

import re
from collections.abc import Iterable

from powerbench.core.errors import LogError
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.guessing.gpu_ids import guess_id_columns
from powerbench.importers.text.lines import LogLine

_JOB_WORDS = r"(slurm |pbs |lsf )?job( ?(id|number|no))?( raw)?|job ?name"
_PER_JOB_WORDS = "elapsed|duration|runtime|walltime|(run|wall) time|start|end|submit|consumed|exit"
"""These head what a job has once."""
_SACCT_HEADER = re.compile(r"\bJobID(Raw)?\b.*\b(ConsumedEnergy\w*|AllocCPUS|AllocTRES|ExitCode|Elapsed|JobName)\b")
_REFUSAL = "it is a table of summaries, with a row for each job, and no log of readings"


def check_not_jobs(sample: TableSample) -> None:
    """Refuse a table in which no job comes twice on one GPU. No option makes a log of it."""
    jobs = [column for column, heading in enumerate(sample.headings) if re.fullmatch(_JOB_WORDS, heading.words)]
    if not jobs:
        return
    rows = sample.joined_fields([*jobs, *(column for _, column in guess_id_columns(sample))])
    has_job_columns = any(heading.has_word(_PER_JOB_WORDS) for heading in sample.headings)
    # A large cluster's log may begin with one row for each GPU, but those rows are of one time or of one job.
    times = [column for column, heading in enumerate(sample.headings) if heading.has_word("time|date|ts")]
    is_snapshot = any(len(set(sample.joined_fields(columns))) <= len(rows) / 2 for columns in (times, jobs) if columns)
    if len(set(rows)) == len(rows) and (has_job_columns or (len(rows) > 1 and not is_snapshot)):
        raise LogError(f"{_REFUSAL}: its column {sample.list_headings(jobs[:1])} names another job in each row")


def check_not_sacct(lines: Iterable[LogLine]) -> None:
    """Refuse lines that have a header of Slurm's sacct among them, whose columns of fixed width may be empty."""
    for line in lines:
        if _SACCT_HEADER.search(line.text[:2000]):
            raise LogError(f"{_REFUSAL}: line {line.number} is a header of sacct")
