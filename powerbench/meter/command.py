"""The energy of a command, run once or several times."""

from collections.abc import Callable
from dataclasses import replace

from powerbench.core.clock import NS
from powerbench.core.device import Source
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.run import FAILED_SUFFIX, IDLE_BEFORE, Failure
from powerbench.meter.child import Launcher
from powerbench.meter.command_marks import CommandMarks
from powerbench.meter.recorder import Recorder
from powerbench.meter.stdin import RepeatedStdin
from powerbench.results.records import CommandRun

_IDLE_S = 1.0
_PIPE_WAS_READ = (
    "the run before it read its standard input from a pipe, which cannot be rewound. Save the input to a file, and "
    "give it with `< FILE`"
)


def measure_command(
    recorder: Recorder,
    launcher: Launcher,
    marks: CommandMarks,
    runs: int,
    at_edge: Callable[[], None],
) -> tuple[list[Energy], list[CommandRun]]:
    """Run a command up to `runs` times. Return each device's idle second before it, and the runs.

    A run that fails is the last. The recorder is told of that, and of any other reason for stopping early.
    `at_edge` is called just after each run's start and end, and must not wait.
    """
    idle = _idle_before(recorder)
    stdin = RepeatedStdin()
    done: list[CommandRun] = []
    while len(done) < runs and not recorder.failures:
        label = f"run {len(done) + 1}"
        if launcher.stopped_by is not None:
            recorder.fail(_failure(label, f"signal {launcher.stopped_by} came before it began"))
        elif done and not stdin.rewind():
            recorder.fail(_failure(label, _PIPE_WAS_READ))
        else:
            run = _run_once(recorder, launcher, marks, at_edge, label, is_first=not done)
            # Under --metrics the server's contexts may well be open before the command begins.
            energies = run.energies if recorder.manifest.metrics else tuple(map(_with_foreign, run.energies, idle))
            done.append(replace(run, energies=energies))
    return idle, done


def _run_once(
    recorder: Recorder, launcher: Launcher, marks: CommandMarks, at_edge: Callable[[], None], label: str, is_first: bool
) -> CommandRun:
    with marks.watcher() as watcher:
        environment = watcher.environment
        start_ns = watcher.begin()
        at_edge()
        window = recorder.open(start_ns)
        status = launcher.run(environment)
        end_ns = watcher.end()
        at_edge()
        # A backlog of marks may take longer to read than the recorder keeps its readings for.
        recorder.end(window, end_ns)
    failure = None
    if status:
        failure = _failure(label, f"exit status {status}" if status > 0 else f"ended by signal {-status}", status)
    elif launcher.stopped_by is not None:
        # It may have shut down cleanly, but it was asked to before its work was done.
        failure = _failure(label, f"stopped by signal {launcher.stopped_by}", status)
    if failure is not None:
        recorder.fail(failure)
    name = label if failure is None or is_first else label + FAILED_SUFFIX
    return CommandRun(tuple(recorder.close(window, name, start_ns, end_ns)), failure)


def _failure(label: str, reason: str, status: int | None = None) -> Failure:
    return Failure(label, message=reason, reason=reason, status=status)


def _idle_before(recorder: Recorder) -> list[Energy]:
    """The energy of one idle second. A sample buffer already holds it; without one, it is waited for."""
    # The newest samples are still on their way.
    end_ns = recorder.clock.now_ns() - NS // 10
    idle = recorder.recent(end_ns - round(_IDLE_S * NS), end_ns, own_processes=0)
    unseen = any(Flag.SENSOR_GAP in energy.flags for energy in idle)
    if unseen or any(target.sources and Source.BUFFER not in target.sources for target in recorder.targets):
        end_ns = recorder.clock.now_ns() + round(_IDLE_S * NS)
        recorder.catch_up(end_ns)
        idle = recorder.recent(end_ns - round(_IDLE_S * NS), end_ns, own_processes=0)
    recorder.store_window(IDLE_BEFORE, end_ns - round(_IDLE_S * NS), end_ns)
    return idle


def _with_foreign(energy: Energy, idle: Energy) -> Energy:
    """Flag a run if contexts were open before it. Later ones may be the command's own."""
    return energy.flagged(Flag.FOREIGN_PROCESS) if Flag.FOREIGN_PROCESS in idle.flags else energy
