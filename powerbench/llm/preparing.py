"""Turns a server and the options of `llm` into a run that is ready to start, new or resumed."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from powerbench.campaign.prepare import Prepared, refuse_another_rig
from powerbench.campaign.rig import SensedDevice, choice_of
from powerbench.campaign.runner import Chores
from powerbench.campaign.session import Progress, Session
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.core.run import FORMAT_VERSION, Manifest
from powerbench.core.secret import API_KEY
from powerbench.llm.background import run_to_end
from powerbench.llm.cell import LlmCell, LlmOptions
from powerbench.llm.devices import BACKEND, open_devices
from powerbench.llm.probing import probe
from powerbench.llm.prompts import PromptFile, read_prompts
from powerbench.llm.rounds import LoadRounds
from powerbench.stats.stopping import LEAST_TRIALS
from powerbench.store.calibrations import model_for
from powerbench.store.stored_run import StoredRun

_LONGEST_SETTLE_S = 1.0
"""A ramp lasts at least this long, or half as long as a measurement that is shorter than twice that."""
_SEED = 0
"""Every run has the same order of levels, arrivals and samples of a file, so that two runs get the same load."""


@dataclasses.dataclass(frozen=True)
class _PreparedLlm(Prepared):
    """A run of `llm`. `rig` is the first of its devices."""

    other_devices: Sequence[SensedDevice]
    prompts: PromptFile | None

    def _measure(self, session: Session, progress: Progress, chores: Chores) -> None:
        """Put the levels' loads on the server, in rounds."""
        LoadRounds(session, self.other_devices, self.prompts, progress).run()


def prepare(
    options: LlmOptions,
    concurrencies: Sequence[int],
    rates: Sequence[float],
    duration_s: float,
    prompts: PromptFile | None,
    device_names: Sequence[str],
    out: Path | None,
) -> Prepared:
    """Probe a running server, and return a run of these levels on it. Each trial measures for `duration_s` or more."""
    server = run_to_end(probe(options))
    targets = open_devices(device_names, server.is_local)

    def level(concurrency: int | None, rate: float | None) -> LlmCell:
        return LlmCell(
            role="level",
            options=options,
            server=server,
            concurrency=concurrency,
            request_rate=rate,
            input_tokens=options.input_tokens,
            output_tokens=options.output_tokens,
        )

    cells = (
        LlmCell(role="idle", options=options, server=server),
        *(level(concurrency, None) for concurrency in concurrencies),
        *(level(None, rate) for rate in rates),
    )
    plan = Plan(
        name="llm",
        seed=_SEED,
        rounds=options.rounds or LEAST_TRIALS,
        settle_s=min(duration_s / 2, _LONGEST_SETTLE_S),
        count_s=duration_s,
        cells=cells,
    )
    manifest = Manifest(
        format=FORMAT_VERSION,
        kind="plan",
        devices=tuple(target.device for target in targets),
        models=tuple(model_for(target.device) for target in targets),
        plan=plan,
        backend=BACKEND,
        device_was_default=not device_names,
        ids=tuple(target.device.card for target in targets) if len(targets) > 1 else (),
    )
    return _PreparedLlm(targets[0], plan, manifest, out, targets[1:], prompts)


def require_same_server(stored: StoredRun, url: str | None, command_sha256: str | None) -> LlmCell:
    """Return the first cell of a stored run of `llm`. Raise PowerbenchError unless it had this URL and command."""
    first = stored.manifest.plan.cells[0] if stored.manifest.plan else None
    if not isinstance(first, LlmCell):
        raise PowerbenchError(f"{stored.path} is not a run of `llm`")
    options = first.options
    if url not in (None, options.url) or command_sha256 != options.command_sha256:
        command = resume_command(options.url, stored.path, options.command_sha256 is not None)
        raise PowerbenchError(f"only the same server can finish this run: {command}")
    return first


def resume_command(url: str, path: Path, starts_server: bool) -> str:
    """Return the command that finishes a run. The server's own command is not spelled out, since it may hold a key."""
    command = printable(shlex.join(["powerbench", "llm", url, "--resume", str(path)]))
    return f"{command} -- COMMAND, with the command that started its server" if starts_server else command


def prepare_rest(stored: StoredRun, device_names: Sequence[str], command_sha256: str | None = None) -> Prepared:
    """Return a stopped run, ready to go on. Raise PowerbenchError if its server, prompts or devices have changed."""
    manifest = stored.manifest
    assert manifest.plan is not None
    first = require_same_server(stored, None, command_sha256)
    options = first.options
    prompts = None
    if options.prompts_file is not None:
        prompts = read_prompts(Path(options.prompts_file), options.api, options.output_tokens)
        if prompts.sha256 != options.prompts_sha256:
            raise PowerbenchError(
                f"{printable(options.prompts_file)} has changed since the run began. Start a new run."
            )
    model = run_to_end(probe(options)).model
    if model != first.server.model:
        models = f"{API_KEY.safe_line(first.server.model)}, and the server now has {API_KEY.safe_line(model)}"
        raise PowerbenchError(f"{stored.path} began with the model {models}. Start a new run.")
    targets = open_devices(device_names or list(filter(None, map(choice_of, manifest.devices))), first.server.is_local)
    if len(targets) != len(manifest.devices):
        raise PowerbenchError(f"{stored.path} began on {len(manifest.devices)} devices. Leave out --device.")
    for target, began_on in zip(targets, manifest.devices, strict=True):
        refuse_another_rig(stored.path, dataclasses.replace(manifest, devices=(began_on,)), target)
    return _PreparedLlm(targets[0], manifest.plan, manifest, stored.path, targets[1:], prompts)
