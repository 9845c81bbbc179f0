"""`powerbench check` gives a verdict on each GPU of this node."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from powerbench.cli import verdicts
from powerbench.cli.common import BackendOption, JsonOption


def check(
    history: Annotated[Path, Option(help="The folder of earlier checks. Many nodes may share it.")],
    device: verdicts.Gpus = None,
    backend: BackendOption = None,
    timeout: verdicts.Timeout = verdicts.TIMEOUT_S,
    reference: verdicts.ReferenceFile = None,
    junit: verdicts.Junit = None,
    prometheus: verdicts.Prometheus = None,
    html: verdicts.Html = None,
    as_json: JsonOption = False,
) -> None:
    """Judge this node's GPUs by their history and their model.

    Exits 0 for pass, 1 warn, 2 fail and 3 inconclusive.
    """
    from powerbench.health.check.node import check_node
    from powerbench.health.check.processes import longest_s
    from powerbench.health.diagnosis.assess import assess
    from powerbench.health.history import History, this_host
    from powerbench.health.reference.stored import References

    outputs = verdicts.VerdictOutputs(junit, prometheus, html, as_json)
    folder = History(history, must_exist=False)
    references = References(reference)
    with (
        ExitStack() as exits,
        outputs.reporting_failure(lambda: assess(folder, (), skipped_hosts=[this_host()], references=references)),
    ):
        outputs.prepare_for_kill(longest_s(timeout))
        fallback = exits.enter_context(tempfile.TemporaryDirectory(prefix="powerbench-", ignore_cleanup_errors=True))
        folder.create(Path(fallback))
        checked = check_node(folder, device or (), backend, timeout)
        outputs.write_and_exit(assess(folder, checked, references=references))
