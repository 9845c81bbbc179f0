"""Stands in for NVML, in its units and with its errors. STANDIN_CARDS is a JSON list of cards.

A card draws `watts`. `lacks` names calls that it does not support, and `refuses` calls that are not permitted.
Those in `garbles` return text that is not UTF-8, and those in `predates` are not in its driver's library.
`unreachable` is the error that asking for its handle gives. `reasons` are its clock event reasons, by default idle.
With `module_watts` it is a GH200, whose counter covers the module, and `module_limit_w` is that module's highest
limit. STANDIN_PYNVML=py3 makes this the module of the package nvidia-ml-py3, and STANDIN_PYNVML=gone what is left
after uninstalling that.
"""

import json
import os
import re
import threading
import time
from types import SimpleNamespace

NVML_SUCCESS, NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NO_PERMISSION, NVML_ERROR_NOT_FOUND = 0, 3, 4, 6
NVML_ERROR_FUNCTION_NOT_FOUND = 13
NVML_TOTAL_POWER_SAMPLES, NVML_CLOCK_SM, NVML_CLOCK_MEM = 0, 1, 2
if os.environ.get("STANDIN_PYNVML") == "gone":
    raise ModuleNotFoundError("No module named 'pynvml'")
PY3 = os.environ.get("STANDIN_PYNVML") == "py3"
CARDS = [
    {"uuid": f"GPU-{str(index + 1) * 8}-aaaa-bbbb-cccc-dddddddddddd", "index": index, "watts": 100, **card}
    for index, card in enumerate(json.loads(os.environ.get("STANDIN_CARDS", "[]")))
]


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__({3: "Not Supported", 4: "Insufficient Permissions", 6: "Not Found"}.get(value, "Error"))
        self.value = value


class NVMLLibraryMismatchError(Exception):
    pass


def _call(name, answer):
    def call(card, *arguments):
        for key, code in (("lacks", NVML_ERROR_NOT_SUPPORTED), ("refuses", NVML_ERROR_NO_PERMISSION)):
            if name in card.get(key, ()):
                raise NVMLError(code)
        if name in card.get("garbles", ()):
            return b"\xf8\x95\xa0\x81\x8e".decode()
        if name in card.get("predates", ()):
            if name == "ComputeRunningProcesses":
                raise NVMLLibraryMismatchError("Unversioned function called and the pyNVML version does not match")
            raise NVMLError(NVML_ERROR_FUNCTION_NOT_FOUND)
        value = answer(card, *arguments)
        return value.encode() if PY3 and isinstance(value, str) else value

    globals()[f"nvmlDeviceGet{name}"] = call


def _milliwatts(card, tick):
    return 1000 * card["watts"] + tick % 7


def _samples(card, _kind, after_us):
    newest = time.time_ns() // 20_000_000
    ticks = [tick for tick in range(newest - 118, newest + 1) if tick * 20_000 > after_us]
    if not ticks:
        raise NVMLError(NVML_ERROR_NOT_FOUND)
    values = (SimpleNamespace(uiVal=_milliwatts(card, tick)) for tick in ticks)
    return 1, [SimpleNamespace(timeStamp=t * 20_000, sampleValue=v) for t, v in zip(ticks, values, strict=True)]


def _tenths():
    return time.monotonic_ns() // 100_000_000


def _fields(card, wanted):
    known = {(185, 0): _milliwatts(card, _tenths()), (186, 0): _milliwatts(card, _tenths()), (185, 2): 30_000}
    if "module_watts" in card:
        known |= dict.fromkeys([(185, 1), (186, 1)], 1000 * card["module_watts"])
    if "module_limit_w" in card:
        known = {} if "PowerUsage" in card.get("lacks", ()) else known
        known[188, 1] = 1000 * card["module_limit_w"]
    return [
        SimpleNamespace(nvmlReturn=0 if key in known else 3, value=SimpleNamespace(uiVal=known.get(key, 0)))
        for key in wanted
    ]


def nvmlInit():
    if not CARDS:
        raise NVMLError(9)


def nvmlDeviceGetCount():
    return len(CARDS)


def nvmlSystemGetDriverVersion():
    return CARDS[0].get("driver", "580.1")


def nvmlDeviceGetHandleByIndex(index):
    if code := CARDS[index].get("unreachable"):
        raise NVMLError(code)
    return CARDS[index]


def nvmlDeviceGetHandleByUUID(uuid):
    if PY3 and isinstance(uuid, str):
        raise TypeError("bytes or integer address expected instead of str instance")
    for card in CARDS:
        if card["uuid"] == uuid:
            return card
    raise NVMLError(NVML_ERROR_NOT_FOUND)


_call("UUID", lambda card: card["uuid"])
_call("Name", lambda card: card.get("name", f"Stand-in {card['index']}"))
_call("PciInfo", lambda card: SimpleNamespace(busId=f"00000000:{0x3B + card['index']:02X}:00.0"))
_call("MigMode", lambda card: [card.get("mig", 0)] * 2)
_call("CudaComputeCapability", lambda card: tuple(card.get("capability", (9, 0))))
_call("MemoryInfo", lambda card: SimpleNamespace(total=card.get("memory", 80 << 30)))
_call("NumGpuCores", lambda card: 16896)
_call("Samples", _samples)
_call("TotalEnergyConsumption", lambda card: 100 * card.get("module_watts", card["watts"]) * _tenths())
_call("PowerUsage", lambda card: _milliwatts(card, _tenths()))
_call("FieldValues", _fields)
_call("ClockInfo", lambda card, kind: 1980 if kind == NVML_CLOCK_SM else 2619)
_call("Temperature", lambda card, _sensor: 41)
_call("CurrentClocksEventReasons", lambda card: card.get("reasons", 1))
_call("CurrentClocksThrottleReasons", lambda card: card.get("reasons", 1))
_call("ComputeRunningProcesses", lambda card: [object()] * card.get("processes", 0))
_call("ComputeRunningProcesses_v2", lambda card: [object()] * card.get("processes", 0))
_call("EnforcedPowerLimit", lambda card: 700_000)
_call("VbiosVersion", lambda card: "96.00")


NVML_GPM_METRICS_GET_VERSION = 1
nvmlGpmSampleAlloc = SimpleNamespace


def nvmlGpmQueryDeviceSupport(card):
    return SimpleNamespace(isSupportedDevice="gpm" in card)


_IN_GPM = threading.Lock()


def nvmlGpmSampleGet(card, sample):
    """It takes the card's `gpm_s`. A second thread in it crashes the process, whichever card that asks for."""
    if not _IN_GPM.acquire(blocking=False):
        os._exit(139)
    time.sleep(card.get("gpm_s", 0.0006))
    _IN_GPM.release()
    sample.card, sample.t_s = card, time.monotonic()


def c_nvmlGpmMetricsGet_t():
    return SimpleNamespace(metrics=[SimpleNamespace() for _ in range(9)])


def nvmlGpmMetricsGet(request):
    """A card's `gpm` has a percentage for each metric's id."""
    assert request.sample2.t_s - request.sample1.t_s > 0.1
    for metric in request.metrics[: request.numMetrics]:
        metric.value = request.sample2.card["gpm"].get(str(metric.metricId))
        metric.nvmlReturn = NVML_ERROR_NOT_SUPPORTED if metric.value is None else NVML_SUCCESS
    return request


_call("TotalEccErrors", lambda card, kind, _since: card.get("ecc", [0, 0])[kind])
_call("RemappedRows", lambda card: card.get("remapped", [0, 0, 0, 0]))
_call("UtilizationRates", lambda card: SimpleNamespace(gpu=card.get("utilization", 0)))

if PY3:
    _NEWER = "Gpm|FieldValues|TotalEnergy|Capability|MigMode|NumGpuCores|EventReasons|RemappedRows|_v2|Mismatch"
    for _name in [name for name in globals() if re.search(_NEWER, name)]:
        del globals()[_name]
