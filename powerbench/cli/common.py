"""What the commands share: options, and the ways out to the terminal."""

import json
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated, Any

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        help="An index from `powerbench devices`, a UUID, a PCI address, cpu or sim. "
        "Default: the first GPU; with none, the CPU."
    ),
]
BackendOption = Annotated[str | None, typer.Option(help="cuda, pycuda, opencl or cpu. Default: the device's first.")]
SensorOption = Annotated[
    str | None,
    typer.Option(help="dcgmi, or dcgmi:155,156 with your own field ids. Default: the device's own, such as NVML."),
]
DevicesOption = Annotated[
    list[str] | None,
    typer.Option("--device", help="A GPU to watch, cpu or sim. May be repeated. Default: every visible GPU."),
]
PerOption = Annotated[
    str | None, typer.Option(metavar="UNIT", help="The counted unit to go by, such as tokens. Default: the first.")
]
PriceOption = Annotated[
    float | None, typer.Option(help="The price of a kWh, in your currency. Default: POWERBENCH_PRICE, or none.")
]
CarbonOption = Annotated[
    float | None, typer.Option(help="Grams of CO2e for each kWh. Default: POWERBENCH_CARBON_INTENSITY, or none.")
]
PueOption = Annotated[
    float | None, typer.Option(help="The facility's energy over its computers'. Default: POWERBENCH_PUE, or none.")
]


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwind as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


def unwind_on_termination(*more: str) -> None:
    """Makes SIGTERM, SIGHUP and any signals named in `more` raise `Terminated`."""

    def terminate(number: int, _frame: FrameType | None) -> None:
        raise Terminated(number)

    for name in ("SIGTERM", "SIGHUP", *more):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), terminate)


def status_of(interrupt: KeyboardInterrupt) -> int:
    return 128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)


def rendered(as_json: bool, document: Callable[[], Any], text: Callable[[], str]) -> str:
    return json.dumps(document(), indent=2, allow_nan=False) if as_json else text()


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
