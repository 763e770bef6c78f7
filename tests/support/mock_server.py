"""A chat server on loopback that answers as a test tells it to."""

import base64
import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sif.digests import sha256


@dataclass
class Raw:
    status: int = 200
    body: object = b""  # bytes, an iterator of bytes, or JSON
    headers: dict = field(default_factory=dict)


CUT = object()  # close the connection in mid-reply


@dataclass
class Request:
    path: str
    headers: dict
    data: bytes
    time: float
    body: dict = None
    image: bytes = b""
    index: int = None  # of the trigger whose exact bytes were sent


def completion(content, finish_reason="stop", **message):
    return Raw(
        body={
            "choices": [
                {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
            ]
        }
    )


def chunk(content=None, finish_reason=None, **delta):
    return {"id": "c-1", "choices": [{"delta": {"content": content, **delta}, "finish_reason": finish_reason}]}


def events(*chunks, end="data: [DONE]\n\n"):
    """The body of a stream."""
    return ("".join(f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in chunks) + end).encode()


def error(status, message, **headers):
    return Raw(status, {"error": {"message": message}}, headers)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def indices(self):
        return [request.index for request in self.requests]


@contextmanager
def serving(fingerprints, respond):
    """`respond` is a list of answers by trigger, or a function of the request."""
    indices = {trigger.image: trigger.index for trigger in fingerprints.triggers} if fingerprints else {}

    def reply_to(request):
        if callable(respond):
            return respond(request)
        return "An ordinary picture." if request.index is None else respond[request.index]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError, ValueError):  # the client hung up
                super().handle()

        def do_POST(self):
            data = self.rfile.read(int(self.headers["Content-Length"]))
            request = Request(
                self.path, {name.lower(): value for name, value in self.headers.items()}, data, time.monotonic()
            )
            if self.headers["Content-Type"] == "application/json":
                request.body = json.loads(data)
                if image := request.body["messages"][-1]["content"][0].get("image_url"):
                    request.image = base64.b64decode(image["url"].partition(",")[2])
                request.index = indices.get(sha256(request.image))
            server.requests.append(request)
            reply = reply_to(request)
            self.send(completion(reply) if isinstance(reply, str) else reply)

        def send(self, reply):
            if reply is CUT:
                reply = Raw(body=iter([b'{"choices": [{"mess']), headers={"Content-Length": "500"})
            body = json.dumps(reply.body).encode() if isinstance(reply.body, dict | list) else reply.body
            whole = isinstance(body, bytes)
            self.send_response(reply.status)
            for name, value in (
                reply.headers | ({"Content-Length": len(body)} if whole else {"Connection": "close"})
            ).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            for piece in [body] if whole else body:
                self.wfile.write(piece)

        def log_message(self, *_):
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
