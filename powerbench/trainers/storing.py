"""Stores a training as one run, however its ranks were started."""

import logging
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.meter.launchers import this_task
from powerbench.meter.meter import METER
from powerbench.meter.recording import recording
from powerbench.meter.targets import Target
from powerbench.trainers.ranks import Ranks

_LOG = logging.getLogger("powerbench")
_WAIT_S = 30.0
"""Ranks begin training together, so one that is this late has no callback."""


@contextmanager
def storing(out: Path, targets: Sequence[Target], ranks: Ranks) -> Iterator[None]:
    """Inside this, the rank's windows are stored in a run. A folder that cannot be used costs only a warning."""
    task = this_task()
    with ExitStack() as exits:
        try:
            if ranks.size == 1 or (task is not None and task.tasks == ranks.size):
                exits.enter_context(recording(out, device=[target.id for target in targets]))
            else:
                _store_through_rank_zero(out, targets, ranks, exits)
        except PowerbenchError as error:
            _LOG.warning("powerbench: training goes on, but is not stored: %s", error)
        yield


def _store_through_rank_zero(out: Path, targets: Sequence[Target], ranks: Ranks, exits: ExitStack) -> None:
    """Have rank 0 record the GPUs of all ranks, and the others add their windows.

    This serves ranks that the trainer has started itself, which `recording` does not know for the tasks of one job.
    """
    node = platform.node()
    ranks.post("node", node)
    ranks.post("devices", [_address(target) for target in targets])
    if ranks.rank == 0:
        run = ""
        try:
            if not ranks.have_posted("devices", range(ranks.size), _WAIT_S):
                raise PowerbenchError("some ranks have no EnergyCallback with `out`. Give it to all of them.")
            if any(ranks.read("node", rank, str) != node for rank in range(ranks.size)):
                raise PowerbenchError("a job of several nodes is stored only if torchrun or srun starts its ranks.")
            devices = [device for rank in range(ranks.size) for device in ranks.read("devices", rank, list[str])]
            run = str(exits.enter_context(recording(out, device=devices)).absolute())
        finally:
            ranks.post("run", run)
    elif ranks.have_posted("run", [0], 2 * _WAIT_S) and (run := ranks.read("run", 0, str)):
        exits.enter_context(METER.storing_in(Path(run)))


def _address(target: Target) -> str:
    """Return the name by which another process on this node finds a device. Its indices may be other ones."""
    return (target.id.isdecimal() and (target.device.uuid or target.device.pci)) or target.id
