"""Stands in for a Prometheus endpoint, with the names, labels and habits that each server has."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

INPUT_TOKENS, OUTPUT_TOKENS = 100, 30
"""The lengths of every request."""


def _python_server(names, labels, requests, lazily=False):
    """Return the text of a server that uses prometheus_client, which adds `_total` and `_created` by itself."""
    registry = CollectorRegistry()
    prompt, generation, finished, running = names
    Gauge(running, "Requests in progress.", list(labels), registry=registry).labels(**labels).set(0)
    Histogram(f"{generation}_histogram", "Lengths of answers.", registry=registry).observe(7)
    for name, amount in ((prompt, INPUT_TOKENS), (generation, OUTPUT_TOKENS), (f"{prompt}_cached", 3)):
        counter = Counter(name, "Tokens.", list(labels), registry=registry)
        if requests or not lazily:
            counter.labels(**labels).inc(amount * requests)
    counter = Counter(finished, "Finished requests.", [*labels, "finished_reason"], registry=registry)
    for number in range(requests):
        counter.labels(**labels, finished_reason=("stop", "length")[number % 2]).inc()
    return generate_latest(registry).decode()


def _vllm(requests):
    names = ("vllm:prompt_tokens", "vllm:generation_tokens", "vllm:request_success", "vllm:num_requests_running")
    return _python_server(names, {"engine": "0", "model_name": 'org/a "b", {c}'}, requests)


def _sglang(requests):
    names = ("sglang:prompt_tokens", "sglang:generation_tokens", "sglang:num_requests", "sglang:num_running_reqs")
    return _python_server(names, {"model_name": "tiny"}, requests, lazily=True)


def _tensorrt(requests):
    names = ("prompt_tokens", "generation_tokens", "request_success", "num_requests_running")
    return _python_server([f"trtllm_{name}" for name in names], {"model_name": "tiny"}, requests)


def _llamacpp(requests):
    values = {
        "prompt_tokens_total": INPUT_TOKENS * requests,
        "tokens_predicted_total": OUTPUT_TOKENS * requests,
        "tokens_predicted_seconds_total": 0.25 * requests,
        "requests_processing": 0,
    }
    return "".join(f"# HELP llamacpp:{name} Text.\nllamacpp:{name} {value:g}\n" for name, value in values.items())


def _tgi(requests):
    """Its tokens are the sums of histograms, and it has no line at all before its first request."""
    lines = [f"# TYPE tgi_request_success counter\ntgi_request_success {requests}\n\ntgi_batch_current_size 0\n"]
    for name, amount in (("tgi_request_input_length", INPUT_TOKENS), ("tgi_request_generated_tokens", OUTPUT_TOKENS)):
        lines.append(f'# TYPE {name} histogram\n{name}_bucket{{le="+Inf"}} {requests}')
        lines.append(f"{name}_sum {amount * requests}\n{name}_count {requests}\n")
    return "\n".join(lines) if requests else ""


EXPOSITIONS = {"vLLM": _vllm, "SGLang": _sglang, "llama.cpp": _llamacpp, "TGI": _tgi, "TensorRT-LLM": _tensorrt}
"""For each server, its text after so many requests."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        with server.changed:
            if self.path == "/work":
                # However busy the machine is, the work comes after the scrape for the start of its command.
                seen = len(server.authorizations)
                server.changed.wait_for(lambda: len(server.authorizations) > seen)
                server.requests += 3
                reply = ""
            else:
                reply = server.exposition(server.requests) if self.path == "/metrics" else (404, {}, "")
                server.authorizations.append(self.headers["Authorization"])
                server.changed.notify_all()
        if reply is None:
            server.closing.wait()
            return
        status, headers, text = reply if isinstance(reply, tuple) else (200, {}, reply)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(text.encode())} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving_metrics(exposition, requests=0):
    """Yield a server on loopback, with its address as `url`. Each visit to /work adds three requests.

    `exposition(requests)` gives its text, or a status, headers and text, or None for an answer that never comes.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.exposition, server.requests, server.authorizations = exposition, requests, []
        server.changed, server.closing = threading.Condition(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
