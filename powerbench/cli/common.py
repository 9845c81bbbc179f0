"""The commands share these options and ways to print."""

import json
import sys
from collections.abc import Callable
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
MetricsOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Count a server's work, such as its tokens, from its Prometheus counters."),
]
CountersOption = Annotated[
    list[str] | None,
    typer.Option(
        "--counter",
        metavar="UNIT=NAME",
        help="A counter at --metrics to go by, such as images=images_total. May be repeated. "
        "Default: the tokens and requests of vLLM, SGLang, llama.cpp, TGI or TensorRT-LLM.",
    ),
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


def json_or_text(as_json: bool, document: Callable[[], Any], text: Callable[[], str]) -> str:
    """Return `document()` as JSON if `as_json` is set, and else `text()`. Only the one that is needed is called."""
    return json.dumps(document(), indent=2, allow_nan=False) if as_json else text()


def note(message: str) -> None:
    """Print a line for the user on stderr, so that stdout holds only results."""
    print(message, file=sys.stderr, flush=True)
