"""`powerbench llm` measures what a token costs on a running server, at each level of load."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from powerbench.cli import plan_options as shared
from powerbench.cli.common import DevicesOption, JsonOption, note
from powerbench.cli.run import measure_and_store, show_new_run
from powerbench.cli.stopping import status_of, unwind_on_termination
from powerbench.core.errors import PowerbenchError
from powerbench.core.percentages import percentage

if TYPE_CHECKING:
    from powerbench.campaign.prepare import Prepared

_DEFAULT_INPUT_TOKENS = 256
_LONGEST_S = 86_400
_ALLOWED_ON_RESUMING = ("url", "command", "resume", "device", "report", "as_json")


def llm(
    context: Context,
    url: Annotated[str, Argument(help="An OpenAI-style server, such as http://localhost:8000.")],
    command: Annotated[
        list[str] | None, Argument(help="After --, a command that starts the server. It is ended afterwards.")
    ] = None,
    concurrency: Annotated[
        str | None, Option(help="Requests in flight, such as 1,8,64. Default: doubled until throughput stops rising.")
    ] = None,
    rate: Annotated[str | None, Option(help="Requests a second that arrive at random, such as 2,10.")] = None,
    input_tokens: Annotated[int | None, Option(help="The length of each prompt. Default: 256.")] = None,
    output_tokens: Annotated[int, Option(help="The length of each answer.")] = 128,
    prompts: Annotated[Path | None, Option(help="A file of prompts: JSON lines, or ShareGPT.")] = None,
    slo: Annotated[
        list[str] | None, Option(help="A limit on latency, such as ttft_p99=500ms or tpot_p50=30ms. May be repeated.")
    ] = None,
    prices: Annotated[
        bool, Option("--prices", help="Measure six more mixes, and price input and output tokens apart.")
    ] = False,
    model: Annotated[str | None, Option(help="The model to ask for. Default: the server's only one.")] = None,
    api: Annotated[str, Option(help="chat or completions.")] = "chat",
    device: DevicesOption = None,
    duration: Annotated[float, Option(help="The least seconds that each trial is measured for.")] = 2.0,
    precision: Annotated[str, Option(help="The interval to aim for, on either side of a token's energy.")] = "2%",
    max_s: Annotated[float, Option(help="Add no round that would end after so many seconds. Three always run.")] = 170,
    rounds: Annotated[int | None, Option(help="Run so many rounds, whatever --precision and --max-s say.")] = None,
    timeout: Annotated[float, Option(help="A request has stalled after so many seconds with no output.")] = 60.0,
    out: shared.Out = None,
    resume: Annotated[Path | None, Option(metavar="DIR", help="Finish this run, with the options that it had.")] = None,
    report: shared.Report = True,
    as_json: JsonOption = False,
) -> None:
    """Measure what a token costs on an LLM server, against latency.

    A key for the server is read from POWERBENCH_API_KEY.
    """
    from powerbench.llm import options as parse
    from powerbench.llm import preparing
    from powerbench.llm.cell import LlmOptions
    from powerbench.llm.devices import open_devices
    from powerbench.llm.prompts import read_prompts
    from powerbench.llm.server import command_sha256
    from powerbench.store.files import check_unused
    from powerbench.store.reader import open_run

    url = parse.base_url(url)
    command, device = command or [], device or []
    _keep_command_from_store(command)
    if device:
        # A wrong name is refused now, and not once a server has taken minutes to start.
        open_devices(device, is_local=True)
    if resume is not None:
        _refuse_changed_options(context)
        stored = open_run(resume)
        preparing.require_same_server(stored, url, command_sha256(command))
        prepare = partial(preparing.prepare_rest, stored, device, command_sha256(command))
        show_new_run(_measure(prepare, command, url), as_json, report)
        return

    parse.require_within("--input-tokens", input_tokens, 1, parse.MOST_TOKENS)
    parse.require_within("--output-tokens", output_tokens, 2, parse.MOST_TOKENS)
    parse.require_within("--duration", duration, 0.1, _LONGEST_S)
    parse.require_within("--max-s", max_s, 1, _LONGEST_S)
    parse.require_within("--timeout", timeout, 0.1, _LONGEST_S)
    parse.require_within("--rounds", rounds, 2, 1000)
    if prompts is not None and (prices or input_tokens is not None):
        raise PowerbenchError("--prices and --input-tokens need prompts that are made to length. Leave out --prompts.")
    if prices and rate is not None and concurrency is None:
        raise PowerbenchError("--prices is fitted to levels of concurrency. Add --concurrency, or leave out --rate.")
    if out is not None:
        check_unused(out)
    climbs = concurrency is None and rate is None
    concurrencies = [1] if climbs else [] if concurrency is None else parse.concurrencies(concurrency)
    rates = [] if rate is None else parse.rates(rate)
    prompt_file = None if prompts is None else read_prompts(prompts, parse.api_named(api), output_tokens)
    options = LlmOptions(
        url=url,
        model=model,
        api=parse.api_named(api),
        input_tokens=None if prompts else input_tokens or _DEFAULT_INPUT_TOKENS,
        output_tokens=output_tokens,
        prompts_file=str(prompts.resolve()) if prompts else None,
        prompts_sha256=prompt_file.sha256 if prompt_file else None,
        slo=parse.slo_limits(slo or ()),
        climbs=climbs,
        prices=prices,
        rounds=rounds,
        precision=percentage("--precision", precision),
        max_s=max_s,
        timeout_s=timeout,
        command_sha256=command_sha256(command),
    )
    prepare = partial(preparing.prepare, options, concurrencies, rates, duration, prompt_file, device, out)
    show_new_run(_measure(prepare, command, url), as_json, report)


def _measure(prepare: Callable[[], "Prepared"], command: Sequence[str], url: str) -> Path:
    """Start the server if there is a command, prepare and measure a run, and return the run's folder."""
    from powerbench.llm.preparing import resume_command
    from powerbench.llm.server import running_server

    unwind_on_termination("SIGQUIT")
    if command:
        note(f"Starting the server, and waiting for it at {url}")
    try:
        with running_server(command, url):
            prepared = prepare()
            path = prepared.directory()
            measure_and_store(prepared, path, resume_command=resume_command(url, path, bool(command)))
    except KeyboardInterrupt as interrupt:
        note("powerbench: stopped")
        raise Exit(status_of(interrupt)) from None
    return path


def _keep_command_from_store(command: Sequence[str]) -> None:
    """Take the server's command out of `sys.argv`, which a run stores, since it may hold a key."""
    if not command:
        return
    if sys.argv[-len(command) - 1 :] != ["--", *command]:
        raise PowerbenchError("llm takes one URL. Put the command that starts the server last, after --.")
    sys.argv = [*sys.argv[: -len(command)], "..."]


def _refuse_changed_options(context: Context) -> None:
    """Raise PowerbenchError if an option was given that a resumed run would ignore."""
    for name in context.params:
        source = context.get_parameter_source(name)
        if name not in _ALLOWED_ON_RESUMING and source is not None and source.name == "COMMANDLINE":
            raise PowerbenchError(f"--resume finishes the run as it began. Leave out --{name.replace('_', '-')}.")
