"""A scriptable HTTP server on loopback, and builders of chat completions."""

import json
import math
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.engines.server import client

API_KEY = "sk-test-0123456789"


def build_response(text="fine", finish_reason="stop", **fields):
    choice = {"message": {"content": text}, "finish_reason": finish_reason, **fields}
    return {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


def build_scored_response(*steps, **fields):
    """Build a response with log-probabilities. A step maps tokens to probabilities; its first token is generated."""
    candidates = [[{"token": token, "logprob": math.log(value)} for token, value in step.items()] for step in steps]
    tokens = [top[0] | {"top_logprobs": top} for top in candidates]
    return build_response("".join(token["token"] for token in tokens), logprobs={"content": tokens}, **fields)


class MockHandler(BaseHTTPRequestHandler):
    """Records each POST, and responds with the next of `server.faults`, or with `server.respond` if none is left."""

    def log_message(self, *_):
        pass

    def send_json(self, body, status=200, content_length=None, **headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": content_length or len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.send_json({"data": [{"id": "model"}]})

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.request_times.append(time.monotonic())
        self.server.request_bodies.append(self.body)
        (self.server.faults.pop(0) if self.server.faults else self.server.respond)(self)


@contextmanager
def serve_mock(monkeypatch):
    """Yield a server at `server.url`, with `API_KEY` in the environment and a short backoff."""
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.01)
    monkeypatch.setenv("HARNESS_API_KEY", API_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.request_times, server.request_bodies, server.faults = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.respond = lambda handler: handler.send_json(build_response(f"seed {handler.body.get('seed')}"))
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
