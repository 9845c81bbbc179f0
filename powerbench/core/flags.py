"""Everything that can be wrong with a measured value, and what to do about it."""

from collections.abc import Iterable
from enum import StrEnum


class Flag(StrEnum):
    """A caveat on a measured value. Flagged values are kept."""

    POWER_CAPPED = "power-capped"
    THERMALLY_THROTTLED = "thermally-throttled"
    NOT_SETTLED = "not-settled"
    NOT_BUSY = "not-busy"
    NOT_UNCAPPED = "not-uncapped"
    CLOCK_DIFFERS = "clock-differs"
    NON_FINITE_OUTPUT = "non-finite-output"
    GENERATOR_REPEATS = "generator-repeats"
    WAITS_FOR_PYTHON = "waits-for-python"
    INPUTS_IN_CACHE = "inputs-in-cache"
    INPUTS_CHANGE = "inputs-change"
    WORKS_ONCE = "works-once"
    NO_WORK_SEEN = "no-work-seen"
    UNEXPLAINED = "unexplained"
    NOT_REPLAYED = "not-replayed"
    STEP_VARIES = "step-varies"
    REPLAY_DRIFTS = "replay-drifts"
    REQUESTS_FAILED = "requests-failed"
    FEW_REQUESTS_FAILED = "few-requests-failed"
    GPU_UNUSED = "gpu-unused"
    SERVER_WANDERS = "server-wanders"
    OVERLOADED = "overloaded"
    OTHER_TRAFFIC = "other-traffic"
    CLIENT_LAGS = "client-lags"
    WORK_UNSEEN = "work-unseen"
    ROUGH_COUNT = "rough-count"
    FOREIGN_PROCESS = "foreign-process"
    SHARED_CARD = "shared-card"
    OVERLAPPING = "overlapping"
    NESTING_GUESSED = "nesting-guessed"
    MARKED_ON_HOST = "marked-on-host"
    COMPILED = "compiled"
    SEVERAL_RANKS = "several-ranks"
    NOT_RECORDED = "not-recorded"
    NO_SENSOR = "no-sensor"
    SENSOR_GAP = "sensor-gap"
    SAMPLER_STALLED = "sampler-stalled"
    SAMPLER_DIED = "sampler-died"
    DCGMI_STALLED = "dcgmi-stalled"
    FROZEN_SENSOR = "frozen-sensor"
    COUNTER_RESET = "counter-reset"
    SOURCES_DISAGREE = "sources-disagree"
    IMPOSSIBLE_READING = "impossible-reading"
    ALIASING = "aliasing"
    TIMINGS_ASSUMED = "timings-assumed"
    WINDOW_TOO_SHORT = "window-too-short"
    PRECISION_NOT_REACHED = "precision-not-reached"
    NO_TIMES = "no-times"
    INTERVAL_ASSUMED = "interval-assumed"
    COARSE_TIMES = "coarse-times"
    LOGS_JOINED = "logs-joined"
    LINES_SKIPPED = "lines-skipped"
    POWER_LOST = "power-lost"
    OUTSIDE_LOG = "outside-log"
    SLOW_READINGS = "slow-readings"
    DAMAGED = "damaged"

    @property
    def advice(self) -> str:
        """The sentences that tell a user what the flag means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Flag.POWER_CAPPED: "The GPU was at its power limit and lowered its clock. Compare joules per op, not watts.",
    Flag.THERMALLY_THROTTLED: "The GPU slowed down because of heat or a power brake. Check its cooling and its supply.",
    Flag.NOT_SETTLED: "Power or clock was still moving while it was counted. Raise settle_s in the plan.",
    Flag.NOT_BUSY: "The GPU waited for the host for over 2% of the time. Use larger ops, or free a CPU core.",
    Flag.NOT_UNCAPPED: "No part of the chip kept the hungriest input under the cap at one clock, so the whole chip "
    "was used. Compare joules per op, not watts.",
    Flag.CLOCK_DIFFERS: "A trial ran at another clock than the rest, which changes its power apart from its inputs. "
    "Give the plan a smaller `sms`.",
    Flag.NON_FINITE_OUTPUT: "The product held infinities or NaNs, as its inputs imply. Arithmetic on them can draw "
    "less than on numbers.",
    Flag.GENERATOR_REPEATS: "Pi drew more points than its generator has, so items shared points, and its standard "
    "error has stopped falling. Time and energy are sound. Use mwc64, kiss or philox.",
    Flag.WAITS_FOR_PYTHON: "The host takes as long to queue this op as the GPU to run it, so the figure includes the "
    "GPU's wait, and none of the CPU's energy. Capture it in a CUDA graph with --graph (graph=True), or give it more "
    "work.",
    Flag.INPUTS_IN_CACHE: "The op's arrays fit in the GPU's L2 cache, so its repeats read nothing from memory. If in "
    "use they come from memory, have a @powerbench.benchmark function make them, and add --rotate (rotate=True).",
    Flag.INPUTS_CHANGE: "An array of the op's keeps changing as it or another op repeats, so the figure is not of "
    "the inputs that you gave, and they may have become zeros or infinities. Write to another array.",
    Flag.WORKS_ONCE: "The op's repeats skip work that its first call did, as those of a cached function or a sort in "
    "place do, so it is compared with nothing. Call the function under the cache, or work on a copy of the input.",
    Flag.NO_WORK_SEEN: "The op left the GPU idle, or returned an object with no result in it, so it is compared with "
    "nothing. Have it finish its work and return the result. For work on the CPU, name the device cpu.",
    Flag.UNEXPLAINED: "The profile's parts differ from the step by over 5%, so its rows are rough. Look for work that "
    "was not replayed, for kernels that PyTorch does not dispatch, and for a step at the power limit.",
    Flag.NOT_REPLAYED: "Some operators were not replayed, and their time and energy are in no row but the unexplained. "
    "The findings say why.",
    Flag.STEP_VARIES: "The step's operators or shapes changed from call to call, so the rows are of its last call, and "
    "the whole is a mean. Give it the same batch each time, and reset any cache that it grows.",
    Flag.REPLAY_DRIFTS: "An operator that works in place ran its copies to zeros or infinities as it repeated, and may "
    "draw less on those than in the step.",
    Flag.REQUESTS_FAILED: "Over 5% of the level's requests failed, so it has no figure. The findings say how they "
    "failed.",
    Flag.FEW_REQUESTS_FAILED: "Up to 5% of the level's requests failed. Their energy counts and their tokens do not, "
    "so a token seems to cost more than it does.",
    Flag.GPU_UNUSED: "Power did not rise above idle under load, so the server seems to run elsewhere, and only its "
    "timings are given. To measure a device anyway, name it with --device.",
    Flag.SERVER_WANDERS: "The server's throughput varied by over 10% between trials of one level. Raise --duration, "
    "and look for a cause in the server's settings or on its host.",
    Flag.OVERLOADED: "Requests arrived faster than the server answered them, so latency grows for as long as the load "
    "lasts. Use a lower rate.",
    Flag.OTHER_TRAFFIC: "The server generated tokens for someone else, whose energy is included. Repeat on a server "
    "that nobody else uses.",
    Flag.CLIENT_LAGS: "powerbench read the answers late, so latencies are too long and the load may be too light. Free "
    "a CPU core, or have the server put more tokens in each chunk.",
    Flag.WORK_UNSEEN: "The server's counters do not cover the whole run, so its energy gives no cost of a unit. The "
    "notes say why. Go by the windows named (serving), which cover only the time that was counted.",
    Flag.ROUGH_COUNT: "Over 5% of the counted work may have been done outside the counted time, or the reverse, since "
    "requests were in progress at its ends, or the server answered late or rounded its counters. Record for longer, or "
    "from idle to idle.",
    Flag.FOREIGN_PROCESS: "Another context was open on the GPU, and its power is included. "
    "Repeat on a free GPU, from a fresh process.",
    Flag.SHARED_CARD: "This GPU is a slice or a die of a card, and the sensor reads all of that card.",
    Flag.OVERLAPPING: "Other windows were open beside it, so adding their energies would count the same joules again. "
    "Add their shares, which divide each moment evenly. That is a convention: the sensor cannot tell who drew what.",
    Flag.NESTING_GUESSED: "A window was taken to lie inside another, whose share then includes it, only because that "
    "one was open. For a window of another thread, give `parent=` the window that it lies in, or None.",
    Flag.MARKED_ON_HOST: "The marks are the host's times, so the GPU's work may lie outside them. A CUDA graph was "
    "being captured, the process ended first, or a line of marks had no time of its own for so short a window.",
    Flag.COMPILED: "The window is part of a compiled graph, and a kernel that was fused across one of its marks counts "
    "on one side only. A decorator ends the graph, so nothing is fused across its marks.",
    Flag.SEVERAL_RANKS: "Several ranks run on this node, and this one may count another's GPU. Name its device, or "
    "store a run, which counts each GPU once.",
    Flag.NOT_RECORDED: "The window names a device that the run did not record. Give that device to `recording` or "
    "`exec` too.",
    Flag.NO_SENSOR: "This device has no readable power sensor. `powerbench doctor` says what to try.",
    Flag.SENSOR_GAP: "Readings are missing for part of the window. The energy counter bridged them "
    "where it could, and the interval allows for the rest.",
    Flag.SAMPLER_STALLED: "The sampler did not run for over a second, so clocks and temperatures are stale. "
    "Look for code that holds the GIL, or use `powerbench exec`.",
    Flag.SAMPLER_DIED: "The sampler stopped on an error, and nothing was read after it. Run `powerbench doctor`.",
    Flag.DCGMI_STALLED: "dcgmi printed nothing for over a second. Check the load on its host engine, or ask for "
    "fewer fields.",
    Flag.FROZEN_SENSOR: "A power source held one value while the card was changing. Only a log's figures use it there. "
    "Run `powerbench doctor`; a driver reload often cures it.",
    Flag.COUNTER_RESET: "The energy counter jumped, as it does when the driver reloads. It was not used "
    "across the jump.",
    Flag.SOURCES_DISAGREE: "The energy counter and the power readings differ by over 5%. The interval "
    "covers both. Run `powerbench calibrate`.",
    Flag.IMPOSSIBLE_READING: "The sensor gave readings that cannot be true, such as several times the card's power "
    "limit. They were left out. Run `powerbench doctor`; a driver reload often cures it.",
    Flag.ALIASING: "The sensor sees only part of the time, and its readings wander as they do when it aliases "
    "a repeating load. The interval allows for that. Measure for longer, or vary the pauses between repeats.",
    Flag.TIMINGS_ASSUMED: "Power changes near the window's ends, and this sensor's lag and averaging were assumed, "
    "not measured. The interval allows for that. Use a longer window, or run `powerbench calibrate` on an NVIDIA card.",
    Flag.WINDOW_TOO_SHORT: "The sensor cannot resolve a window this short, so its figure is rough. "
    "Repeat the work in one window, as `measure().repeat()` does.",
    Flag.PRECISION_NOT_REACHED: "Time ran out before the interval was as tight as was asked. Raise max_s.",
    Flag.NO_TIMES: "The log has no timestamps that tell its rows apart. For a duration, and for energy where it has "
    "no counter, import it with --interval, such as --interval 1s.",
    Flag.INTERVAL_ASSUMED: "The rows were taken to be --interval apart. Real rows come later than asked, dcgmi's by "
    "up to half, so log a timestamp or the energy counter.",
    Flag.COARSE_TIMES: "Several rows share each timestamp, and were spread evenly over it. Import the log as it was "
    "first saved, since spreadsheets drop digits.",
    Flag.LOGS_JOINED: "The log pauses or starts again. Each stretch is counted, and the time between them is not.",
    Flag.POWER_LOST: "The log has no power of this GPU for part of its time, which is not counted. The notes say how "
    "long.",
    Flag.OUTSIDE_LOG: "The mark reaches beyond the log, so it has no energy. The notes say where the log ends.",
    Flag.SLOW_READINGS: "The energy is from scrapes of power, which miss what lies between them. The interval allows "
    "for that, unless the load repeats in step with them. Collect DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION too.",
    Flag.LINES_SKIPPED: "Some lines of the log or of the marks could not be read, and are left out. The notes show the "
    "first.",
    Flag.DAMAGED: "A file of the run has changed since it was written. Copy the run again, if you have another copy.",
}
ENERGY_WITHHELD = frozenset({Flag.REQUESTS_FAILED, Flag.GPU_UNUSED})
"""A trial with one of these is given no energy, since what the sensor read is not the cost of the work asked for."""
WORK_MISSING = frozenset({Flag.WORKS_ONCE, Flag.NO_WORK_SEEN, Flag.REQUESTS_FAILED, Flag.WORK_UNSEEN})
"""A value with one of these is not the cost of the op's work, so no change to it or from it counts."""
_ORDER = tuple(Flag)


def in_order(flags: Iterable[Flag]) -> tuple[Flag, ...]:
    """Return these flags without repeats, in the order in which Flag declares them."""
    present = set(flags)
    return tuple(filter(present.__contains__, _ORDER))
