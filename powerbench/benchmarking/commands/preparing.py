"""Gets a run of shell commands ready to start, or to go on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from powerbench.backends.discovery import cpu_device, nvidia_devices, other_gpus
from powerbench.benchmarking.cell import BenchOptions
from powerbench.benchmarking.commands.cell import CommandCell, CommandOptions
from powerbench.benchmarking.commands.named_files import unchanged
from powerbench.benchmarking.commands.parameters import parameter_lists
from powerbench.benchmarking.commands.planning import command_cells
from powerbench.benchmarking.commands.turns import CommandRounds
from powerbench.benchmarking.preparing import MOST_ROUNDS, MOST_TRIALS, most_rounds
from powerbench.campaign.lengths import default_lengths
from powerbench.campaign.prepare import Prepared, refuse_another_rig
from powerbench.campaign.rig import SensedDevice, choice_of, sim_rig
from powerbench.campaign.runner import Chores
from powerbench.campaign.session import Progress, Session
from powerbench.core.clock import HostClock
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.core.formats import listing, printable
from powerbench.core.plan import Plan
from powerbench.core.run import FORMAT_VERSION, Manifest
from powerbench.sensors.registry import open_sensors
from powerbench.sim.gpu import SimGpu
from powerbench.stats.stopping import LEAST_TRIALS
from powerbench.store.calibrations import model_for
from powerbench.store.files import check_unused
from powerbench.store.stored_run import StoredRun
from powerbench.usercode.benchmarks import checked_name
from powerbench.usercode.devices import named_device, order_seed, sim_in_use

_BACKEND = "shell"
_MOST_WARMUPS = 1000


@dataclass(frozen=True)
class _PreparedCommands(Prepared):
    """A run of commands. `sim` is its GPU, if that is simulated."""

    sim: SimGpu | None

    def _measure(self, session: Session, progress: Progress, chores: Chores) -> None:
        """Have the commands take their turns, in rounds."""
        CommandRounds(session, self.sim, progress).run()


def checked_command_options(warmup: int, runs: int | None, window: str | None) -> CommandOptions:
    """Return the options that only commands have as a record. Raise PowerbenchError for one that is out of range."""
    if not 0 <= warmup <= _MOST_WARMUPS:
        raise PowerbenchError(f"--warmup is a number of runs from 0 to {_MOST_WARMUPS:,}")
    if runs is not None and not LEAST_TRIALS <= runs <= MOST_ROUNDS:
        raise PowerbenchError(f"--runs is a number from {LEAST_TRIALS} to {MOST_ROUNDS:,}")
    name = None if window is None else checked_name(" ".join(window.split()))
    return CommandOptions(directory=os.getcwd(), warmup=warmup, runs=runs, window=name)


def prepare(
    commands: Sequence[str],
    names: Sequence[str],
    parameters: Sequence[tuple[str, str]],
    options: BenchOptions,
    command_options: CommandOptions,
    device: str | None,
    out: Path | None,
) -> Prepared:
    """Return a run of some commands that is ready to start. All that can be refused is refused before one runs."""
    if os.name != "posix":
        raise PowerbenchError("--command needs a POSIX shell. Use `powerbench exec --runs` and `compare`.")
    _require_utf8([*commands, *(values for _, values in parameters), command_options.directory])
    if command_options.runs is not None and options.max_s is not None:
        raise PowerbenchError("--runs fixes the number of rounds, so leave out --max-s")
    cells = command_cells(commands, names, parameter_lists(parameters), options, command_options)
    if (command_options.runs or 0) * len(cells) > MOST_TRIALS:
        raise PowerbenchError(f"a run has at most {MOST_TRIALS:,} trials. Give it fewer --runs or values.")
    if out is not None:
        check_unused(out)
    rig, sim = _rig_of(_only_device() if device is None else named_device(device))
    # The time of a whole command includes its start-up, which the host sets.
    paced_by_host = command_options.window is None or sim is not None
    cells = [replace(cell, paced_by_host=paced_by_host) for cell in cells]
    model = model_for(rig.device)
    lengths = default_lengths(rig.device, model, short=True)
    lengths = lengths.after_pause() if rig.sensor else lengths
    plan = Plan(
        name="commands",
        seed=order_seed(rig.device),
        rounds=command_options.runs or most_rounds(options, len(cells), lengths),
        settle_s=lengths.settle_s,
        count_s=lengths.count_s,
        cells=tuple(cells),
    )
    manifest = Manifest(
        format=FORMAT_VERSION,
        kind="plan",
        devices=(rig.device,),
        models=(model,),
        plan=plan,
        backend=_BACKEND,
        device_was_default=device is None,
    )
    return _PreparedCommands(rig, plan, manifest, out, sim)


def prepare_resumed(stored: StoredRun, device: str | None) -> Prepared:
    """Return a stopped run of commands, ready to go on. Refuse if a file that one of them names has changed."""
    manifest = stored.manifest
    assert manifest.plan is not None
    stamps = tuple({stamp for cell in manifest.plan.cells for stamp in cast(CommandCell, cell).files or ()})
    if changed := sorted({path for path, *_ in set(stamps) - set(unchanged(stamps))}):
        raise PowerbenchError(
            f"files that the commands name have changed since the run began: {printable(listing(changed, most=3))}. "
            "Start a new run."
        )
    name = device or choice_of(manifest.devices[0])
    rig, sim = _rig_of(_only_device() if name is None else named_device(name))
    refuse_another_rig(stored.path, manifest, rig)
    return _PreparedCommands(rig, manifest.plan, manifest, stored.path, sim)


def _require_utf8(texts: Sequence[str]) -> None:
    """Refuse a text that a run could not store, and so could not run again."""
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise PowerbenchError(f"{printable(text)} is not UTF-8, so a run cannot store it") from None


def _only_device() -> Device:
    """Return the one visible GPU, or else the CPU. Refuse to guess which of several GPUs a command uses."""
    gpus = nvidia_devices() or other_gpus()
    if len(gpus) > 1:
        raise DeviceError(f"{len(gpus)} GPUs are visible, and a run reads one. Name the commands' GPU with --device.")
    return gpus[0] if gpus else cpu_device()


def _rig_of(device: Device) -> tuple[SensedDevice, SimGpu | None]:
    """Open a device's sensor. Also return the simulated GPU, if the device is that."""
    if device.simulated:
        gpu = sim_in_use()
        rig = sim_rig(gpu)
        return SensedDevice(rig.device, _BACKEND, rig.clock, rig.sensor), gpu
    clock = HostClock()
    (sensor,) = open_sensors([device], clock, None)
    return SensedDevice(device, _BACKEND, clock, sensor), None
