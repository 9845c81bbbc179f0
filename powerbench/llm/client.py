"""Talks to an OpenAI-style server: streams answers, and reads its list of models."""

import asyncio
import json
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Annotated, Any, NamedTuple, Self

import aiohttp
import msgspec

from powerbench.core.clock import Clock
from powerbench.core.errors import PowerbenchError
from powerbench.core.request import FailureKind
from powerbench.core.secret import API_KEY
from powerbench.llm.cell import LlmOptions, ServerFacts
from powerbench.llm.events import server_events
from powerbench.llm.prompts import Prompt

_GET_TIMEOUT_S = 10.0
_LEAST_LENGTH_SHARE = 0.9
"""An answer or a prompt that the server counts as shorter than this share of its intended length has failed."""
_SPARE_CHUNKS = 64
"""An answer with so many more chunks than it may have tokens is cut off, since it might never end."""
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class UnreachableError(PowerbenchError):
    """Nothing answers at the server's address."""


class _Delta(msgspec.Struct):
    """What one chunk adds to a chat's answer. Servers differ in the key that they use for reasoning."""

    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None


class _Choice(msgspec.Struct):
    """One chunk's part of the answer: `text` for completions, and `delta` for chat."""

    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None

    @property
    def has_tokens(self) -> bool:
        """Whether it carries output, unlike a chunk with only the role or the reason for finishing."""
        return bool(self.text or (self.delta and any(msgspec.structs.astuple(self.delta))))


class _PromptDetails(msgspec.Struct):
    """What a server adds about the prompt's tokens."""

    cached_tokens: _Count | None = None


class Usage(msgspec.Struct):
    """The server's own count of a request's tokens."""

    prompt_tokens: _Count = 0
    completion_tokens: _Count | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Chunk(msgspec.Struct):
    """One event of a streamed answer."""

    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None


_CHUNK_DECODER = msgspec.json.Decoder(_Chunk)


@dataclass
class Answer:
    """What has come back for one request so far, with times on the run's clock."""

    sent_ns: int
    chunks_ns: list[int] = field(default_factory=list)
    """When each chunk with output arrived."""
    ended_ns: int | None = None
    usage: Usage = field(default_factory=Usage)
    """The totals, which come with or after the reason for finishing. Earlier counts are partial, and are not kept."""
    finish_reason: str | None = None
    failure: FailureKind | None = None
    message: str = ""


class _FailedError(Exception):
    """Ends a request that has failed."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class HttpReply(NamedTuple):
    """A whole response."""

    status: int
    text: str


def new_connection() -> aiohttp.ClientSession:
    """Return an HTTP client that goes through no proxy and never retries.

    It connects anew for each request. llama.cpp closes a connection after a stream without saying so, and a request
    that is sent on it just then is lost.
    """
    return aiohttp.ClientSession(
        headers={"Accept-Encoding": "identity", **API_KEY.headers()},
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Client:
    """Streams answers from one server."""

    def __init__(self, options: LlmOptions, server: ServerFacts, clock: Clock) -> None:
        self._options = options
        self._server = server
        self.clock = clock

    async def __aenter__(self) -> Self:
        self._connection = new_connection()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._connection.close()

    async def ask(self, prompt: Prompt, answer: Answer) -> None:
        """Send one request, once, and fill in `answer` as it streams back. A failure is noted there, and not raised."""
        try:
            async with asyncio.timeout(self._options.timeout_s) as deadline:
                await self._stream(prompt, answer, deadline)
            _check_whole(prompt, answer)
        except _FailedError as error:
            answer.failure, answer.message = error.kind, API_KEY.safe_line(str(error))
        except TimeoutError:
            answer.failure, answer.message = "stalled", f"no output came for {self._options.timeout_s:g} s"
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            answer.failure, answer.message = "error", API_KEY.safe_line(f"{type(error).__name__}: {error}")
        answer.ended_ns = self.clock.now_ns()

    async def _stream(self, prompt: Prompt, answer: Answer, deadline: asyncio.Timeout) -> None:
        """Read one answer's events to their end. Only output moves the deadline, so pings do not hide a stall."""
        path, body = self._request(prompt)
        loop = asyncio.get_running_loop()
        async with self._connection.post(f"{self._options.url}/{path}", json=body, allow_redirects=False) as response:
            if response.status != HTTPStatus.OK:
                reply = HttpReply(response.status, await response.text(errors="replace"))
                raise _FailedError("error" if _is_fault(reply) else "refused", _status_text(reply))
            async for event in server_events(response.content.iter_any()):
                if event.data.strip() in ("", "[DONE]"):
                    continue
                chunk = _CHUNK_DECODER.decode(event.data)
                if chunk.error or event.name == "error":
                    raise _FailedError("error", event.data)
                for choice in chunk.choices or ():
                    answer.finish_reason = choice.finish_reason or answer.finish_reason
                    if choice.has_tokens:
                        answer.chunks_ns.append(self.clock.now_ns())
                        deadline.reschedule(loop.time() + self._options.timeout_s)
                if chunk.usage and answer.finish_reason:
                    answer.usage = chunk.usage
                if len(answer.chunks_ns) > prompt.output_tokens + _SPARE_CHUNKS:
                    raise _FailedError("error", "the answer ran on past max_tokens")

    def _request(self, prompt: Prompt) -> tuple[str, dict[str, Any]]:
        """Return the path and the body of a prompt's request."""
        body: dict[str, Any] = {
            "model": self._server.model,
            "max_tokens": prompt.output_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if self._server.takes_ignore_eos:
            body["ignore_eos"] = True
        if self._options.api == "completions":
            return "completions", body | {"prompt": prompt.messages[0].content}
        return "chat/completions", body | {"messages": msgspec.to_builtins(prompt.messages)}


def _check_whole(prompt: Prompt, answer: Answer) -> None:
    """Raise _FailedError unless a stream that has ended holds the whole answer to the whole prompt."""
    usage = answer.usage
    if answer.finish_reason is None:
        raise _FailedError("error", "the stream ended with no finish_reason")
    if answer.finish_reason in ("abort", "error", "cancelled"):
        raise _FailedError("error", f"the finish_reason was {answer.finish_reason}")
    if answer.finish_reason == "content_filter":
        raise _FailedError("refused", "the finish_reason was content_filter")
    if usage.completion_tokens is None or not usage.prompt_tokens:
        raise _FailedError("error", "the server sent no usage, so its tokens cannot be counted")
    if usage.completion_tokens < _LEAST_LENGTH_SHARE * prompt.output_tokens:
        cure = ", since the model stopped. Lower --output-tokens." if answer.finish_reason == "stop" else ""
        message = f"it had {usage.completion_tokens} of the {prompt.output_tokens} tokens asked for{cure}"
        raise _FailedError("short", message)
    if usage.completion_tokens > prompt.output_tokens + _SPARE_CHUNKS:
        raise _FailedError("error", "the answer ran on past max_tokens")
    if usage.prompt_tokens < _LEAST_LENGTH_SHARE * (prompt.input_tokens or 0):
        raise _FailedError("truncated", f"the server read {usage.prompt_tokens} tokens of {prompt.input_tokens}")
    if not answer.chunks_ns:
        raise _FailedError("error", "the answer had no text")


def _is_fault(response: HttpReply) -> bool:
    """Whether a status says that the server broke, and not that it declined the request."""
    return response.status >= HTTPStatus.INTERNAL_SERVER_ERROR and response.status != HTTPStatus.SERVICE_UNAVAILABLE


def _status_text(response: HttpReply) -> str:
    """Describe a response whose status is not 200, with the cure if it asks for a key."""
    wants_key = response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    cure = f" (check {API_KEY.variable})" if wants_key else ""
    return f"HTTP {response.status}{cure}: {response.text}"


async def get(url: str) -> HttpReply:
    """Fetch one address. Raise UnreachableError if no response comes."""
    try:
        async with (
            asyncio.timeout(_GET_TIMEOUT_S),
            new_connection() as connection,
            connection.get(url, allow_redirects=False) as response,
        ):
            return HttpReply(response.status, await response.text(errors="replace"))
    except (aiohttp.ClientError, OSError) as error:
        cause = API_KEY.safe_line(str(error) or type(error).__name__)
        raise UnreachableError(f"no server answers at {url}: {cause}") from None


async def model_names(url: str) -> list[str]:
    """Return the names of the models that a server offers."""
    response = await get(f"{url}/models")
    if response.status != HTTPStatus.OK:
        raise PowerbenchError(f"{url}/models gave {API_KEY.safe_line(_status_text(response))}")
    try:
        # Ollama's list is null until it has a model.
        return [str(model["id"]) for model in json.loads(response.text)["data"] or ()]
    except (ValueError, LookupError, TypeError):
        raise PowerbenchError(f"{url}/models is not a list of models. Check the URL, or give --model.") from None
