"""The attack served as an OpenAI-compatible chat API."""

import asyncio
import json
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from sif.errors import InputError, first_line
from sif.sda.batching import model_thread
from sif.sda.guarded import Guarded
from sif.sda.incoming import read_request
from sif.sda.service import Service

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 32 << 20
MAX_HELD_BYTES = 256 << 20  # of all the requests in hand
MAX_CONNECTIONS = 512
UPLOAD_SECONDS = 120
SHUTDOWN_SECONDS = 2


class RefusedError(Exception):
    """A request that gets this status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class MemoryBudget:
    """Counts the bytes of the requests in hand. It is used from the event loop alone."""

    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """A function that takes bytes from the budget until the block ends, or refuses the request."""
        taken = 0

        def take(size: int) -> None:
            nonlocal taken
            if self._held + size > MAX_HELD_BYTES:
                raise RefusedError(503, "The server is busy: try again.")
            self._held += size
            taken += size

        try:
            yield take
        finally:
            self._held -= taken


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that names the options."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({first_line(error)}): change --host or --port."
        ) from None


@contextmanager
def serving(guarded: Guarded, model: str, listener: socket.socket) -> Iterator[None]:
    """Serve in the background for the length of a `with` block."""
    # One image is decoded at a time, since a large one takes hundreds of megabytes until it is reduced.
    with model_thread() as models, ThreadPoolExecutor(1) as decoder:
        config = uvicorn.Config(
            chat_api(Service(guarded, models), decoder, model),
            log_config=None,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def chat_api(service: Service, decoder: Executor, model: str) -> FastAPI:
    """The two routes that a chat client uses."""
    api = FastAPI(openapi_url=None, lifespan=lambda _: service.connected())
    budget = MemoryBudget()

    @api.get("/v1/models")
    def models() -> Response:
        entry = {"id": model, "object": "model", "created": 0, "owned_by": ""}
        return JSONResponse({"object": "list", "data": [entry]})

    @api.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        try:
            with budget.share() as take:
                return await respond(request, take)
        except RefusedError as error:
            return _error(error.status, str(error))
        except asyncio.CancelledError:
            return _error(503, "The server is stopping.")

    async def respond(request: Request, take: Callable[[int], None]) -> Response:
        try:
            incoming = await asyncio.wrap_future(decoder.submit(read_request, await _body(request, take)))
        except InputError as error:
            raise RefusedError(400, str(error)) from None
        if incoming.reduced is not incoming.query:
            take(len(incoming.reduced.image))
        try:
            text = await service.answer(incoming.query, incoming.reduced)
        except Exception as error:  # noqa: BLE001 - one request fails, and its cause is not the caller's to see
            log.warning("A request failed: %s.", first_line(error))
            raise RefusedError(502, "The model gave no answer.") from None
        return _completion(text, model, incoming.stream)

    return api


async def _body(request: Request, take: Callable[[int], None]) -> bytearray:
    if "application/json" not in request.headers.get("content-type", ""):  # a web page can send other types unasked
        raise RefusedError(415, "The content type must be application/json.")
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                take(len(chunk))
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise RefusedError(413, f"The request is over {MAX_BODY_BYTES >> 20} MiB.")
    except (TimeoutError, ClientDisconnect):
        raise RefusedError(408, f"The request did not arrive whole in {UPLOAD_SECONDS} s.") from None
    return body


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message, "code": status}}, status)


def _completion(text: str, model: str, stream: bool) -> Response:
    """The gates need the whole answer, so a stream has one piece."""
    choice = {
        "index": 0,
        "delta" if stream else "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    body = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk" if stream else "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [choice],
    }
    if stream:
        return Response(f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
    return JSONResponse(body)
