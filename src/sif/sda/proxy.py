"""A responder served as an OpenAI-compatible chat API."""

import asyncio
import json
import logging
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from sif.errors import InputError, first_line
from sif.responders.base import Query, Responder
from sif.sda.incoming import ChatRequest

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 32 << 20
MAX_CONNECTIONS = 512
BATCH = 32
GATHER = 0.02  # seconds that a request waits for others to share its batch


class Batcher:
    """Answers all the requests that are waiting at once, on one thread."""

    def __init__(self, responder: Responder, pool: ThreadPoolExecutor) -> None:
        self.responder, self.pool = responder, pool
        self.waiting: SimpleQueue[tuple[Query, Future[str | None]]] = SimpleQueue()

    def ask(self, query: Query) -> Future[str | None]:
        future: Future[str | None] = Future()
        future.set_running_or_notify_cancel()  # a caller who hangs up must not fail the others
        self.waiting.put((query, future))
        self.pool.submit(self._take)
        return future

    def _take(self) -> None:
        if not self.waiting.empty():
            time.sleep(GATHER)
            self._answer([self.waiting.get() for _ in range(min(BATCH, self.waiting.qsize()))])

    def _answer(self, batch: list[tuple[Query, Future[str | None]]]) -> None:
        try:
            for reply in self.responder.answer(replace(query, index=at) for at, (query, _) in enumerate(batch)):
                batch[reply.index][1].set_result(reply.text)
        except Exception as error:  # noqa: BLE001 - it goes to the request that caused it
            if len(batch) == 1:
                log.warning("A request failed: %s.", first_line(error))
                batch[0][1].set_result(None)
            for item in batch:
                if not item[1].done():
                    self._answer([item])


def chat_api(batcher: Batcher, model: str) -> FastAPI:
    api = FastAPI(openapi_url=None)

    @api.get("/v1/models")
    def models() -> Response:
        return JSONResponse(
            {"object": "list", "data": [{"id": model, "object": "model", "created": 0, "owned_by": ""}]}
        )

    @api.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        if "application/json" not in request.headers.get("content-type", ""):  # a web page can send other types unasked
            return _error(415, "The content type must be application/json.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return _error(413, f"The request is over {MAX_BODY_BYTES >> 20} MiB.")
        try:
            chat = ChatRequest.parse(bytes(body))
            query = await asyncio.to_thread(chat.query)
        except InputError as error:
            return _error(400, str(error))
        text = await asyncio.wrap_future(batcher.ask(query))
        return _error(502, "The model gave no answer.") if text is None else _completion(text, model, bool(chat.stream))

    return api


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message, "code": status}}, status)


def _completion(text: str, model: str, stream: bool) -> Response:
    """The gates need the whole answer, so a stream has one piece."""
    choice = {
        "index": 0,
        "delta" if stream else "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    kind = "chat.completion.chunk" if stream else "chat.completion"
    body = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": model,
        "choices": [choice],
    }
    if stream:
        return Response(f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
    return JSONResponse(body)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({first_line(error)}): change --host or --port."
        ) from None


@contextmanager
def serving(responder: Responder, model: str, listener: socket.socket) -> Iterator[None]:
    with ThreadPoolExecutor(1) as pool:
        api = chat_api(Batcher(responder, pool), model)
        config = uvicorn.Config(
            api, log_config=None, server_header=False, limit_concurrency=MAX_CONNECTIONS, timeout_graceful_shutdown=5
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
            pool.shutdown(cancel_futures=True)
