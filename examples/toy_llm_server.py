"""A toy OpenAI-style server, with which to try `powerbench llm` where there is no model. Its tokens are words.

Usage: python examples/toy_llm_server.py PORT [REQUESTS]

Given a number of requests, it sends itself so many and then ends, which is a load for `powerbench exec --metrics`.
"""

import json
import sys
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN_S = 0.005
answer_lengths = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/metrics":
            self.start("text/plain")
            self.wfile.write(f"toy_words_total {sum(answer_lengths)}\n".encode())
        else:
            self.start("application/json")
            self.wfile.write(json.dumps({"data": [{"id": "toy"}]}).encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt_tokens = sum(len(message["content"].split()) for message in request["messages"])
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": request["max_tokens"]}
        with suppress(ConnectionError):
            self.start("text/event-stream")
            for _ in range(request["max_tokens"]):
                time.sleep(TOKEN_S)
                self.send_event({"choices": [{"delta": {"content": " word"}}]})
            answer_lengths.append(request["max_tokens"])
            self.send_event({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage})

    def start(self, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def send_event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass


def ask(port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", json.dumps({"messages": [], "max_tokens": 20}))
    connection.getresponse().read()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    if len(sys.argv) > 2:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for _ in range(int(sys.argv[2])):
            ask(server.server_port)
    else:
        server.serve_forever()
