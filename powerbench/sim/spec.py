"""Describes the simulated GPU, and which of its faults are switched on."""

import os

import msgspec
from msgspec.structs import replace

from powerbench.core.device import POWER_SOURCES, Source
from powerbench.core.errors import PowerbenchError
from powerbench.core.response import DEFAULT_MODEL, Response


class SimSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of one simulated GPU. Its fields are the keys of POWERBENCH_SIM."""

    uuid: str = "SIM-0"
    driver: str = "sim"
    vbios: str | None = None
    sources: tuple[Source, ...] = (*POWER_SOURCES, Source.STATUS, Source.PROCESSES)
    responses: dict[Source, Response] = msgspec.field(default_factory=lambda: dict(DEFAULT_MODEL.responses))
    noise: float = 0.005
    """The standard deviation of a power reading, as a share of it."""
    limit_w: float = 700.0
    swing_w: float = 100.0
    """At the cap, power oscillates by this much either way, with `swing_s` as its period."""
    swing_s: float = 1.07
    inlet_c: float = 30.0
    c_per_w: float = 0.04
    heating_w_per_c: float = 1.24
    drift_w_per_s: float = 0.0
    toggle_w: float = 1000.0
    """The power that a GEMM adds if every bit changes along k. With 0, inputs have no effect."""
    memory_idle_w: float | None = None
    """The part of idle power that its memory draws. With None, the sensor does not tell the memory's power."""
    pulse_w: float = 0.0
    """The power of a load that is on in every other second, for recordings to see."""
    seed: int = 0
    speed: float | None = None
    """The simulated seconds in one real second. With None, waiting takes no time."""

    buffer_lost: tuple[float, float] | None = None
    """The start and end of a time with no samples. All times are in seconds since the GPU was made."""
    frozen: tuple[float, float] | None = None
    frozen_sources: tuple[Source, ...] = tuple(Source)
    counter_reset_s: float | None = None
    counter_gain: float = 1.0
    sensor_lost_s: float | None = None
    gpu_error_s: float | None = None
    slowdown_c: float | None = None
    """From this temperature on, it reports a slowdown for heat."""
    ignores_sms: bool = False
    wrong_results: bool = False
    foreign_processes: int = 0
    hangs: bool = False
    extra_idle_w: float = 0.0
    load_gain: float = 1.0
    """The factor on the power that work adds."""
    clock_gain: float = 1.0
    bandwidth: float = 1.0
    memory_errors: dict[str, int] = {}


def specs_from_environment() -> list[SimSpec]:
    """Return the GPUs that POWERBENCH_SIM describes. Those with no `uuid` are numbered, under Slurm by node."""
    try:
        decoded = msgspec.json.decode(os.environ.get("POWERBENCH_SIM") or "{}", type=SimSpec | list[SimSpec])
    except msgspec.DecodeError as error:
        raise PowerbenchError(f"POWERBENCH_SIM is not valid: {error}") from error
    node = os.environ.get("SLURMD_NODENAME")
    first_gpu = os.environ.get("SLURM_JOB_GPUS", "0").partition(",")[0]
    prefix = f"SIM-{node}-{first_gpu}-" if node else "SIM-"
    specs = decoded if isinstance(decoded, list) else [decoded]
    return [
        replace(spec, uuid=f"{prefix}{index}") if spec.uuid == "SIM-0" else spec for index, spec in enumerate(specs)
    ]


def spec_from_environment() -> SimSpec:
    """Return the first GPU that POWERBENCH_SIM describes, or the default one."""
    return next(iter(specs_from_environment()), SimSpec())
