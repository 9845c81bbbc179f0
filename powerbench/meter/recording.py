"""`powerbench.recording`: a block of Python code and all its windows, stored as a run."""

import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from powerbench.core.formats import printable, shortened
from powerbench.core.run import Failure
from powerbench.meter.launchers import this_task
from powerbench.meter.meter import METER
from powerbench.meter.recorder import Recorder
from powerbench.meter.targets import Devices, device_names, find_targets
from powerbench.store.job_folder import claim_place
from powerbench.store.window_log import FAILED, FOLDER

_LOG = logging.getLogger("powerbench")
_LONGEST_REASON = 400


@contextmanager
def recording(out: str | os.PathLike[str] | None = None, *, device: Devices = None) -> Iterator[Path]:
    """Store the GPUs' readings, and every `measure` window of this process and its new children, as they come.

    If an exception leaves the block, the run is stored as failed. If the disk is full, the block still runs, with a
    warning.

    Args:
        out: The run's folder, which must be new or empty. The default is a dated one under runs/. The ranks of a job
            may all name the same one, and so may its attempts after Slurm or torchrun has restarted it.
        device: The GPUs to read, as in `measure`. The default is every visible GPU.

    Yields:
        The run's path, for `powerbench.load`.

    Example:
        >>> with powerbench.recording(device="sim") as path:
        ...     for _ in range(3):
        ...         with powerbench.measure("step", device="sim"):
        ...             time.sleep(0.2)
        >>> list(powerbench.load(path).window_totals["count"])
        [3]
    """
    targets, wanted = find_targets(device_names(device)), None if out is None else Path(out)
    place = claim_place(wanted, "recording", this_task())
    path = None if place.failure else place.folder
    task = place.task
    pid = os.getpid()
    # The block may change the working directory.
    windows_folder = place.folder.absolute() / FOLDER
    with ExitStack() as exits:
        recorder = exits.enter_context(Recorder(targets, METER.clock, path, task=task, sampling=METER.feeding))
        if not recorder.began_storing:
            _LOG.warning("powerbench: nothing is recorded: %s", place.failure or recorder.storage_failure)
        try:
            yield place.run
        except BaseException as error:
            if os.getpid() == pid and not _is_clean_exit(error):
                recorder.fail(_failure(error))
            raise
        finally:
            # The run is the parent's to finish.
            if os.getpid() != pid:
                exits.pop_all()
            # After an error a kernel may be hung, and waiting for it would keep the program from ending.
            elif not recorder.failures:
                METER.wait_for_gpus()
    # Raising here would skip what the program does next, such as saving its model.
    stopped_early = recorder.began_storing and recorder.storage_failure is not None
    if stopped_early and os.getpid() == pid and not _has_warned_of_windows(windows_folder):
        _LOG.warning("powerbench: the recording stopped early: %s", recorder.storage_failure)


def _has_warned_of_windows(folder: Path) -> bool:
    """Whether a process has already warned that it cannot store its windows in this folder."""
    with suppress(OSError):
        return any(folder.glob(f"*{FAILED}"))
    return False


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)


def _failure(error: BaseException) -> Failure:
    raised = " ".join("".join(traceback.format_exception_only(error)).split())
    reason = f"it raised {printable(shortened(raised, _LONGEST_REASON))}"
    return Failure("the recorded block", message=reason, reason=reason)
