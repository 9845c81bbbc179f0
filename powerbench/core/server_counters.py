"""Names the Prometheus counters by which servers count their work, and picks their series from a scrape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class MetricSeries:
    """A metric's name, with some labels."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)

    def selects(self, other: "MetricSeries") -> bool:
        """Whether another series has this name and at least these labels. Docs often drop a counter's `_total`."""
        return other.name in (self.name, f"{self.name}_total") and self.labels.items() <= other.labels.items()


@dataclass(frozen=True)
class WorkCounter:
    """The series that count one unit of work."""

    unit: str
    selector: MetricSeries


@dataclass(frozen=True)
class MetricsSource:
    """Where a recording read counters of work, as --metrics and --counter gave it."""

    url: str
    named: tuple[WorkCounter, ...] = ()
    """The counters that the user named. With none, those of the known servers are used."""

    @property
    def counters(self) -> tuple[WorkCounter, ...]:
        """The counters that count the work, in the order of their units."""
        return self.named or KNOWN_COUNTERS


class KnownServer(NamedTuple):
    """The names of one kind of server's metrics."""

    output_tokens: str
    input_tokens: str
    requests: str | None
    running: str | None
    """Its gauge of the requests in progress, if it counts a request's tokens only when that request ends."""
    digits: int | None = None
    """The significant digits to which it rounds its counters, if it does."""

    @property
    def counters(self) -> Mapping[str, str]:
        """The name of its counter for each unit of work."""
        names = {"output_tokens": self.output_tokens, "input_tokens": self.input_tokens, "requests": self.requests}
        return {unit: name for unit, name in names.items() if name}


KNOWN_SERVERS = {
    "vLLM": KnownServer(
        output_tokens="vllm:generation_tokens_total",
        input_tokens="vllm:prompt_tokens_total",
        requests="vllm:request_success_total",
        running=None,
    ),
    "SGLang": KnownServer(
        output_tokens="sglang:generation_tokens_total",
        input_tokens="sglang:prompt_tokens_total",
        requests="sglang:num_requests_total",
        running="sglang:num_running_reqs",
    ),
    "llama.cpp": KnownServer(
        output_tokens="llamacpp:tokens_predicted_total",
        input_tokens="llamacpp:prompt_tokens_total",
        requests=None,
        running="llamacpp:requests_processing",
        digits=6,
    ),
    "TGI": KnownServer(
        output_tokens="tgi_request_generated_tokens_sum",
        input_tokens="tgi_request_input_length_sum",
        requests="tgi_request_success",
        running="tgi_batch_current_size",
    ),
    "TensorRT-LLM": KnownServer(
        output_tokens="trtllm_generation_tokens_total",
        input_tokens="trtllm_prompt_tokens_total",
        requests="trtllm_request_success_total",
        running="trtllm_num_requests_running",
    ),
}
KNOWN_COUNTERS = tuple(
    WorkCounter(unit, MetricSeries(name)) for server in KNOWN_SERVERS.values() for unit, name in server.counters.items()
)
RUNNING_GAUGES = tuple(server.running for server in KNOWN_SERVERS.values() if server.running)
_ROUNDED_COUNTERS = {
    name: server.digits for server in KNOWN_SERVERS.values() if server.digits for name in server.counters.values()
}
"""The significant digits of each counter that its server rounds."""


def rounding_error(name: str, value: float) -> float:
    """Return the most by which its server's rounding may have changed a value of the counter with this name."""
    length = len(f"{value:.0f}")
    digits = _ROUNDED_COUNTERS.get(name, length)
    return 10.0 ** (length - digits) / 2 if length > digits else 0.0


def parse_samples(text: str, prefixes: Iterable[str]) -> list[tuple[MetricSeries, float]]:
    """Return the samples in Prometheus's text whose names begin with one of `prefixes`. Raise ValueError for a bad one.

    Only their lines are parsed, since a server's histograms may fill thousands of others.
    """
    # It is slow to import, and opening a run does not need it.
    from prometheus_client.parser import text_string_to_metric_families

    wanted = tuple(prefixes)
    lines = [line for line in map(str.strip, text.split("\n")) if line.startswith(wanted)]
    try:
        families = list(text_string_to_metric_families("\n".join(lines)))
    except LookupError as error:
        raise ValueError("a line is cut short") from error
    samples = (sample for family in families for sample in family.samples)
    return [(MetricSeries(sample.name, sample.labels), float(sample.value)) for sample in samples]
