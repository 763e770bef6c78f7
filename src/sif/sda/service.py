"""The attack as a live service, in which no request waits for another's upstream reply."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import AsyncExitStack, asynccontextmanager

from sif.network import plain_client
from sif.responders.api.client import Endpoint
from sif.responders.base import Query, Reply
from sif.sda.batching import Batcher
from sif.sda.guarded import Guarded, greedy


class Service:
    """Answers one query at a call, on an event loop."""

    def __init__(self, guarded: Guarded, thread: Executor) -> None:
        self._guarded = guarded
        self._thread = thread
        self._reference = Batcher(guarded.reference, thread)
        self._local_upstream = Batcher(guarded.inner, thread)
        self._server = guarded.inner if isinstance(guarded.inner, Endpoint) else None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Hold the connections to an upstream server."""
        async with AsyncExitStack() as held:
            if self._server:
                self._client = await held.enter_async_context(plain_client(self._server.url))
                self._slots = asyncio.Semaphore(self._server.access.concurrency)
            yield

    async def answer(self, query: Query, reduced: Query) -> str:
        """The text to serve. `reduced` is the query with its image at a size for local models."""
        asking = [
            asyncio.create_task(self._upstream(query, reduced)),
            asyncio.create_task(self._reference.ask(greedy(reduced))),
        ]
        try:
            reply, reference = await asyncio.gather(*asking)
        finally:
            for task in asking:
                task.cancel()
        choosing = self._thread.submit(self._guarded.choose, query.prompt, reply.text or "", reference.text or "")
        return await asyncio.wrap_future(choosing)

    async def _upstream(self, query: Query, reduced: Query) -> Reply:
        if self._server is None:
            return await self._local_upstream.ask(reduced)
        async with self._slots:
            return await self._server.complete(self._client, query, attempts=1)  # to retry is the caller's choice
