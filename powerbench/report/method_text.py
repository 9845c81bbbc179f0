"""Writes a paragraph on how a run was measured, for a paper. It says only what the run's own records show."""

from collections import Counter
from collections.abc import Sequence

from powerbench.core.cell import Stage
from powerbench.core.device import Device
from powerbench.core.energy import NOT_MEASURED, Energy
from powerbench.core.flags import Flag
from powerbench.core.formats import listing, printable, quantity
from powerbench.core.version import __version__
from powerbench.report import summaries
from powerbench.report.cost import NO_RATES, Rates
from powerbench.results.cells import by_cell
from powerbench.results.recordings import command_of
from powerbench.results.records import RunResult

_SENSORS = {"nvml": "NVML", "dcgmi": "DCGM", "rapl": "RAPL", "sim": "the simulated sensor"}
_SCOPES = {
    "board": "the board with its memory, and not the host",
    "module": "the module with its CPU",
    "package": "the package without its memory",
    "chip": "the chip without the rest of its board",
    "wall": "all that is plugged into the meter",
}
_SOURCES = {
    "samples": "the driver's power samples",
    "counter": "the energy counter",
    "average-power": "polls of averaged power",
    "instant-power": "polls of instant power",
    "slow-samples": "the driver's slow power samples",
    "trapezoid": "the trapezoidal integral of the logged power",
    "assumed-interval": "the logged power, at an assumed interval between rows",
}
"""These are the first parts of the estimator's methods."""
_REFINEMENTS = {
    "idle": "Short bursts were fitted against the idle power around them.",
    "phases": "The power of phases that repeat was fitted to the samples over all their repeats.",
}


def method_paragraph(result: RunResult, rates: Rates = NO_RATES) -> str:
    """Return a paragraph on a run's hardware, sensor, estimator, trials, intervals and caveats."""
    energies = [trial.energy for trial in result.trials] or [
        *result.totals,
        *(total.energy for total in result.window_totals),
    ]
    sentences = _hardware(result) + _sensor(result) + _estimation(energies)
    sentences += _trials(result) if result.manifest.plan else _recording(result)
    if any(energy.power_w is not None for energy in energies):
        sentences += _intervals(result, energies)
    sentences += _caveats(result)
    if result.manifest.plan is None:
        sentences += _assumed_rates(rates)
    return printable(" ".join(sentences))


def _hardware(result: RunResult) -> list[str]:
    """Name the devices, and the version of powerbench that derived the results."""
    devices = result.manifest.devices
    kinds = Counter(map(_device_phrase, devices))
    named = listing(
        (f"one {name}" if count == 1 else f"{count:,} × {name}" for name, count in kinds.items()), 4, "; ", 200
    )
    sentences = [f"The measurements were made on {named}, and analysed with powerbench {__version__}."]
    if any(device.simulated for device in devices):
        sentences.insert(0, "These values are SIMULATED, and say nothing about any hardware.")
    if len(result.nodes) > 1:
        sentences.append(f"The devices were on {len(result.nodes):,} nodes, which were aligned by their wall clocks.")
    return sentences


def _device_phrase(device: Device) -> str:
    """Name a device, with its driver and its power limit where they are known."""
    driver = device.sensor and device.sensor.driver
    details = [driver and f"driver {driver}", device.power_limit_w and f"power limit {device.power_limit_w:g} W"]
    known = ", ".join(detail for detail in details if detail)
    return f"{device.name} ({known})" if known else device.name


def _sensor(result: RunResult) -> list[str]:
    """Say where the readings came from, and what hardware they cover."""
    manifest = result.manifest
    sensors = [device.sensor for device in manifest.devices if device.sensor]
    if not sensors:
        return ["Energy was not measured, since no power sensor could be read."]
    if manifest.imported is not None:
        parts = manifest.imported.parts
        source = f"Readings were imported from logs ({listing(dict.fromkeys(part.tool for part in parts))})"
        scopes = dict.fromkeys(str(part.scope) for part in parts)
    else:
        names = dict.fromkeys(_SENSORS.get(sensor.name, sensor.name) for sensor in sensors)
        source = f"Readings were taken through {' and '.join(names)}"
        scopes = dict.fromkeys(sensor.scope for sensor in sensors)
    if not scopes.keys() <= _SCOPES.keys():
        return [f"{source}, and the hardware that they cover is not known."]
    return [f"{source}, and cover {', or '.join(_SCOPES[scope] for scope in scopes)}."]


def _estimation(energies: Sequence[Energy]) -> list[str]:
    """Say how joules were derived from the readings, the commonest way first."""
    methods = Counter(method for energy in energies for method in energy.method.split(", ") if method != NOT_MEASURED)
    if list(methods) == ["mean of rows"]:
        return ["Power is the mean of the logged rows."]
    sources: dict[str, None] = {}
    refinements: dict[str, None] = {}
    for method, _ in methods.most_common():
        source, *added = method.split("+")
        scaled = ", scaled to the energy counter" if "counter" in added else ""
        sources[_SOURCES.get(source, source) + scaled] = None
        refinements |= {_REFINEMENTS[part]: None for part in added if part in _REFINEMENTS}
    if not sources:
        return []
    return [f"Energy was derived from {', or else from '.join(sources)}, and includes idle power.", *refinements]


def _trials(result: RunResult) -> list[str]:
    """Say how many trials each load had, how long they were, and whether their order changed."""
    loads = [
        trial for trial in result.trials if trial.cell.traits.stage is Stage.LOAD and trial.trial.cell in result.cells
    ]
    if not loads or result.manifest.imported:
        return []
    counts = [len(trials) for trials in by_cell(loads).values()]
    lengths_s = [trial.energy.duration_s for trial in loads]
    subject = "The load" if len(counts) == 1 else f"Each of {len(counts):,} loads"
    trials = _range(f"{min(counts):,}", f"{max(counts):,}") + (" trial" if max(counts) == 1 else " trials")
    lengths = _range(quantity(min(lengths_s), "s"), quantity(max(lengths_s), "s"))
    orders: dict[int, list[int]] = {}
    for trial in loads:
        orders.setdefault(trial.trial.round, []).append(trial.trial.cell)
    whole_orders = {tuple(order) for order in orders.values() if len(order) == len(counts)}
    order = ", in rounds of changing order" if len(whole_orders) > 1 else ""
    return [f"{subject} was measured in {trials} of {lengths}{order}."]


def _recording(result: RunResult) -> list[str]:
    """Say how long a recording was or how often its command ran, and how overlapping windows were treated."""
    executed = command_of(result)
    sentences = []
    if executed is not None and len(executed.counted) > 1:
        sentences.append(f"The command was measured in {len(executed.counted):,} runs.")
    elif result.total.duration_s:
        sentences.append(f"The readings are of one run of {quantity(result.total.duration_s, 's')}.")
    if any(Flag.OVERLAPPING in total.energy.flags for total in result.window_totals):
        sentences.append("Windows that were open at the same time share the energy of that time evenly.")
    return sentences


def _intervals(result: RunResult, energies: Sequence[Energy]) -> list[str]:
    """Say what the intervals allow for, and what they leave out."""
    executed = command_of(result)
    has_intervals = any(energy.sigma_j is not None for energy in energies)
    sentences = []
    if any(cell.trials > 1 for cell in result.cells.values()):
        sentences.append("Intervals are at 95% confidence, and rest on the scatter between trials.")
    elif executed is not None and len(executed.counted) > 1:
        sentences.append("Intervals are at 95% confidence, and that of the mean run rests on the scatter between runs.")
    elif has_intervals:
        sentences.append(
            "Intervals are at 95% confidence, for the error of the estimate and not for variation between runs."
        )
    tolerances = [device.sensor_tolerance for device in result.manifest.devices if device.sensor]
    size = "is not known" if None in tolerances else f"can reach {max(filter(None, tolerances), default=0):.0%}"
    return [*sentences, f"The sensor's own offset {size}, and is not allowed for."]


def _caveats(result: RunResult) -> list[str]:
    """Name the run's flags, and say if it is incomplete or was restarted."""
    counts = [(flag, how_often) for flag, how_often in summaries.flag_counts(result) if flag is not Flag.NO_SENSOR]
    flags = [f"{flag} ({how_often})" if result.trials else flag for flag, how_often in counts]
    sentences = [f"Results with these flags were kept: {listing(flags, most=10)}."] if flags else []
    if result.attempts > 1:
        sentences.append(f"The job was started {result.attempts:,} times, and all attempts are added up.")
    if not result.complete:
        sentences.append("The run is incomplete.")
    return sentences


def _assumed_rates(rates: Rates) -> list[str]:
    """State the rates at which energy was turned into money and emissions."""
    given = [
        template.format(rate)
        for template, rate in (
            ("a price of {:g} a kWh", rates.price_per_kwh),
            ("{:g} g of CO₂e a kWh", rates.co2e_g_per_kwh),
            ("a PUE of {:g}", rates.pue),
        )
        if rate is not None
    ]
    return [f"Costs assume {', '.join(given)}, and cover the measured devices alone."] if given else []


def _range(low: str, high: str) -> str:
    """Write a range, or one value if its ends are the same."""
    return low if low == high else f"{low} to {high}"
