"""An OpenAI-compatible chat server as a responder."""

import json
import logging
import random
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any

import anyio
import httpx
from anyio.from_thread import start_blocking_portal

from sif.detection.records import Identity
from sif.errors import InputError, SifError, first_line
from sif.network import checked_url, plain_client, post, public_url
from sif.responders.api.access import Access
from sif.responders.api.wire import RejectedError, TransientError, answer_of, request_body
from sif.responders.base import Query, Replies, Reply

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 0.25, 30.0
LONGEST_RETRY_AFTER = 900
REJECTIONS_IN_A_ROW = 5
LOOK_AHEAD = 4  # times the concurrency: how far asking may run past a query that is stuck
SHORTEST_SECRET = 8  # hiding shorter values, such as the placeholder key EMPTY, would cut words out of answers


class Endpoint:
    def __init__(self, url: str, model: str | None, access: Access) -> None:
        given = checked_url(url)
        if not model:
            raise InputError("A server needs the name of the model to ask: add --model NAME.")
        base = given.copy_with(path=given.path.rstrip("/").removesuffix("/chat/completions"))
        self.url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
        self.who = Identity(kind="endpoint", name=public_url(base), model=model, settings=access.recorded())
        self.model, self.access, self.headers = model, access, access.request_headers()
        private = [*self.headers.values(), *given.params.values(), *_credentials(dict(access.body))]
        secrets = {part for value in private for part in (value, *value.split()[-1:]) if len(part) >= SHORTEST_SECRET}
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._next_start = self._held_until = 0.0
        self._has_answered = False
        self._rejections = 0

    def answer(self, queries: Iterable[Query]) -> Replies:
        """The first query goes alone, so that a wrong setting costs one trigger and not the set."""
        waiting, taken = iter(queries), 0
        flying: dict[Future[Reply], int] = {}
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(plain_client()) as client:
            try:
                while True:
                    width = self.access.concurrency if self._has_answered and not self.access.pace else 1
                    room = min(width - len(flying), min(flying.values(), default=taken) + LOOK_AHEAD * width - taken)
                    for query in islice(waiting, max(0, room)):
                        flying[portal.start_task_soon(self._ask, client, query)] = taken
                        taken += 1
                    if not flying:
                        return
                    done = wait(flying, return_when=FIRST_COMPLETED).done
                    if any(future.exception() for future in done):  # keep what is on its way before failing
                        done = wait(flying, timeout=LONGEST_WAIT / 6).done
                    for future in sorted(done, key=lambda future: (future.exception() is not None, flying[future])):
                        del flying[future]
                        yield future.result()
            finally:
                for future in flying:
                    future.cancel()

    async def _ask(self, client: httpx.AsyncClient, query: Query) -> Reply:
        fields = request_body(query, self.model) | dict(self.access.body)
        body = json.dumps({name: value for name, value in fields.items() if name not in self.access.drop}).encode()
        try:
            text = await self._ask_until_answered(client, body)
        except RejectedError as error:
            self._rejections += 1
            if not self._has_answered or self._rejections >= REJECTIONS_IN_A_ROW:
                raise
            log.warning("One query stays unanswered. %s", error)
            return Reply(query.index, None)
        self._has_answered, self._rejections = True, 0
        return Reply(query.index, text)

    async def _ask_until_answered(self, client: httpx.AsyncClient, body: bytes) -> str:
        headers = {"content-type": "application/json"} | self.headers
        for attempt in range(1, self.access.attempts + 1):
            await self._take_turn()
            try:
                return answer_of(await post(client, self.url, body, headers, self.access.timeout), self._redact)
            except httpx.TransportError as error:
                failure = TransientError(self._redact(first_line(error)))
                if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_answered:
                    raise InputError(f"Cannot connect to {self.who.name} ({failure}): check the URL.") from None
            except TransientError as error:
                failure = error
            if attempt == self.access.attempts or (failure.wait or 0) > LONGEST_RETRY_AFTER:
                break
            # A server that names a time means it for every request.
            self._held_until = max(self._held_until, time.monotonic() + (failure.wait or 0))
            delay = failure.wait or min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(attempt, 16)) * random.uniform(0.5, 1)
            log.info("Trying again in %.1f s (%s).", delay, failure)
            await anyio.sleep(delay)
        asked = f", and asks for a wait of {failure.wait:.0f} s" if failure.wait else ""
        raise SifError(f"{self.who.name} keeps failing ({failure}){asked}: run the same command later to resume.")

    async def _take_turn(self) -> None:
        while (delay := max(self._next_start, self._held_until) - time.monotonic()) > 0:
            await anyio.sleep(delay)
        self._next_start = time.monotonic() + max(1 / self.access.rate, self.access.pace * random.uniform(0.5, 1.5))

    def _redact(self, text: str) -> str:
        """A server may echo a credential, and what it says is stored and printed."""
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text


def _credentials(value: Any) -> Iterator[str]:
    """The values of body fields that are named like credentials."""
    for name, inner in value.items():
        if isinstance(inner, dict):
            yield from _credentials(inner)
        elif isinstance(inner, str) and any(
            word in name.lower() for word in ("key", "token", "secret", "auth", "pass")
        ):
            yield inner
