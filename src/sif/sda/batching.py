"""The one thread on which the proxy's local models work, and the batches that they take."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from torch.nn.modules.module import register_module_forward_pre_hook

from sif.responders.base import Query, Reply, Responder
from sif.sda.guarded import BATCH
from sif.sda.incoming import pixels_in

BATCH_PIXELS = 16_000_000  # a processor holds each pixel several times over, as floats
GATHER = 0.02  # seconds that a request waits for others to share its batch


class StoppedError(BaseException):
    """Ends a model's work. Like KeyboardInterrupt, it is no fault of the request in hand."""


class Waiting(NamedTuple):
    query: Query
    pixels: int
    reply: Future[Reply]


@contextmanager
def model_thread() -> Iterator[Executor]:
    """A thread whose work ends with the block, at the next layer of any model that it is running."""
    pool = ThreadPoolExecutor(1)
    worker = pool.submit(threading.get_ident).result()

    def interrupt(*_: object) -> None:
        if threading.get_ident() == worker:
            raise StoppedError

    try:
        yield pool
    finally:
        with register_module_forward_pre_hook(interrupt):
            pool.shutdown(cancel_futures=True)


class Batcher:
    """Gives a responder all the queries that are waiting at once."""

    def __init__(self, responder: Responder, thread: Executor) -> None:
        self._responder = responder
        self._thread = thread
        self._waiting: deque[Waiting] = deque()

    async def ask(self, query: Query) -> Reply:
        """If this is cancelled before its batch begins, the query is left out."""
        reply: Future[Reply] = Future()
        self._waiting.append(Waiting(query, pixels_in(query), reply))
        self._thread.submit(self._take)
        return await asyncio.wrap_future(reply)

    def _take(self) -> None:
        if not self._waiting:
            return
        time.sleep(GATHER)
        batch: list[Waiting] = []
        pixels = 0
        while self._waiting and len(batch) < BATCH and pixels < BATCH_PIXELS:
            item = self._waiting.popleft()
            if item.reply.set_running_or_notify_cancel():
                batch.append(item)
                pixels += item.pixels
        self._answer(batch)

    def _answer(self, batch: list[Waiting]) -> None:
        queries = [replace(item.query, index=place) for place, item in enumerate(batch)]
        try:
            for reply in self._responder.answer(queries):
                batch[reply.index].reply.set_result(reply)
        except Exception as error:  # noqa: BLE001 - it goes to the request that caused it
            if len(batch) == 1:
                batch[0].reply.set_exception(error)
            for item in batch:
                if not item.reply.done():
                    self._answer([item])
