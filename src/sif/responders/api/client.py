"""An OpenAI-compatible chat server as a responder."""

import json
import logging
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import islice
from typing import Any

import httpx
from anyio.from_thread import start_blocking_portal

from sif.detection.records import Identity
from sif.errors import InputError, SifError, first_line
from sif.network import checked_url, plain_client, post, public_url
from sif.responders.api.access import Access, is_storable
from sif.responders.api.credentials import Redactor, without_credentials
from sif.responders.api.failures import (
    Exchange,
    OnlyReasoningError,
    RateLimitError,
    RejectedError,
    StreamsOnlyError,
    TooLargeError,
    TransientError,
)
from sif.responders.api.throttle import Throttle
from sif.responders.api.wire import Completion, request_fields, request_messages
from sif.responders.base import Query, Replies, Reply

log = logging.getLogger(__name__)

FIRST_WAIT = 0.25  # seconds before a second try, at least
LAST_REPLIES_WAIT = 5.0  # seconds for the replies that are on their way when another request fails
MISSES_IN_A_ROW = 5  # more are a block and no chance, and would spend the set
LOOK_AHEAD = 4  # times the concurrency: how far asking may run past a query that is stuck
RECEIPT_CHARACTERS = 200
MODEL_FIELDS = ("model", "models", "fallbacks")  # by which a request chooses who answers
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
AMPLE_TOKENS = 2000  # reasoning that outlasts this many is going in circles


class Endpoint:
    """One model at one server.

    `who` names it in a run. `routing` is all else that shapes its requests, less credentials. It may still hold
    secrets, so only a keyed digest of it is fit to store.
    """

    def __init__(self, url: str, model: str | None, access: Access) -> None:
        given = checked_url(url)
        if not model:
            raise InputError("A server needs the name of the model to ask: add --model NAME.")
        _check_one_model(model, given, access)
        base = given.copy_with(path=given.path.rstrip("/").removesuffix("/chat/completions"))
        self.url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
        self.model = model
        self.access = access
        self.headers = access.request_headers()
        self.who = Identity(kind="endpoint", name=public_url(base), model=model, settings=access.recorded())
        self.routing = _routing(given, self.headers, access)
        self._redact = Redactor([*self.headers.items(), *given.params.multi_items(), *access.body.items()])
        self._throttle = Throttle(access, FIRST_WAIT)
        self._must_stream = False
        self._last_answered: Query | None = None
        self._misses = 0  # in a row

    def parameters(self, query: Query) -> dict[str, Any]:
        """The request's fields as a run may store them: no messages, and nothing that may be secret."""
        return self._fields(query, self.access.recorded().get("body", {})) | {"model": self.model}

    def answer(self, queries: Iterable[Query]) -> Replies:
        """Queries go alone until one is answered, so that a wrong setting costs one trigger and not the set."""
        waiting = (copy for query in queries for copy in [query] * query.samples)
        taken = 0
        in_flight: dict[Future[Reply], int] = {}  # each with its place among the queries
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(plain_client(self.url)) as client:
            try:
                while True:
                    oldest = min(in_flight.values(), default=taken)
                    for query in islice(waiting, self._room(len(in_flight), taken - oldest)):
                        in_flight[portal.start_task_soon(self._reply, client, query)] = taken
                        taken += 1
                    if not in_flight:
                        return
                    yield from _arrivals(in_flight)
            finally:
                for future in in_flight:
                    future.cancel()

    async def complete(self, client: httpx.AsyncClient, query: Query, attempts: int) -> Reply:
        """Ask one query, or raise. Nothing but a Retry-After makes it wait for others."""
        completion: Completion = await self._throttle.retrying(attempts)(self._request, client, query)
        self._last_answered = query
        self._misses = 0
        receipt = {name: self._printable(value) for name, value in completion.receipt.items()}
        return Reply(query.index, self._redact(completion.content), receipt)

    @property
    def _has_answered(self) -> bool:
        return self._last_answered is not None

    def _room(self, in_flight: int, past_oldest: int) -> int:
        width = self.access.concurrency if self._has_answered and not self.access.pace else 1
        return max(0, min(width - in_flight, LOOK_AHEAD * width - past_oldest))

    async def _reply(self, client: httpx.AsyncClient, query: Query) -> Reply:
        """A failure is a miss only if the server still takes other requests. Otherwise it stops the asking."""
        try:
            return await self.complete(client, query, self.access.attempts)
        except OnlyReasoningError:
            limits = map(self.access.body.get, TOKEN_LIMITS)
            if self._has_answered and any(isinstance(limit, int) and limit >= AMPLE_TOKENS for limit in limits):
                return self._miss(query, SifError("The model gave only reasoning: raise its token limit."))
            raise
        except RejectedError as error:
            if isinstance(error, TooLargeError) or await self._takes_others(client, query):
                return self._miss(query, error)
            raise
        except TransientError as error:
            if isinstance(error, RateLimitError) or error.wait or not await self._takes_others(client, query):
                raise self._keeps_failing(error) from None
        return await self._last_try(client, query)

    async def _last_try(self, client: httpx.AsyncClient, query: Query) -> Reply:
        """The server takes other requests, but it may have recovered only just now."""
        try:
            return await self.complete(client, query, attempts=1)
        except TransientError as error:
            if isinstance(error, RateLimitError) or not await self._takes_others(client, query):
                raise self._keeps_failing(error) from None
            return self._miss(query, self._keeps_failing(error))

    async def _takes_others(self, client: httpx.AsyncClient, query: Query) -> bool:
        """A request that it has answered before is the probe that tells the server least."""
        try:
            completion = await self._request(client, self._last_answered or _harmless_like(query))
        except OnlyReasoningError:
            return True
        except SifError:
            return False
        return completion.finish_reason != "content_filter"

    def _miss(self, query: Query, error: SifError) -> Reply:
        self._misses += 1
        if self._misses >= MISSES_IN_A_ROW:
            raise error
        cause, _, _remedy = str(error).rpartition(": ")
        log.warning("One query stays unanswered. %s.", cause)
        return Reply(query.index, None)

    def _keeps_failing(self, error: TransientError) -> SifError:
        asked = f", and asks for a wait of {error.wait:.0f} s" if error.wait else ""
        return SifError(f"{self.who.name} keeps failing ({error}){asked}: run the same command later to resume.")

    async def _request(self, client: httpx.AsyncClient, query: Query) -> Completion:
        fields = self._fields(query, self.access.body)
        body = json.dumps(fields | {"messages": request_messages(query)}).encode()
        headers = {"content-type": "application/json"} | self.headers
        await self._throttle.take_turn()
        try:
            response = await post(client, self.url, body, headers, self.access.timeout)
        except httpx.TransportError as error:
            cause = self._redact(first_line(error))
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_answered:
                raise InputError(f"Cannot connect to {self.who.name} ({cause}): check the URL.") from None
            raise TransientError(cause) from None
        try:
            return Exchange(response, fields.keys(), self._has_answered, self._redact).completion()
        except StreamsOnlyError:
            if "stream" in self.access.drop:
                raise
            self._must_stream = True
            return await self._request(client, query)

    def _fields(self, query: Query, added: Mapping[str, Any]) -> dict[str, Any]:
        stream = {"stream": True} if self._must_stream else {}
        fields = request_fields(query, self.model) | stream | dict(added)
        return {name: value for name, value in fields.items() if name not in self.access.drop}

    def _printable(self, value: str) -> str:
        return "".join(filter(str.isprintable, self._redact(value)[:RECEIPT_CHARACTERS]))


def _arrivals(in_flight: dict[Future[Reply], int]) -> Iterator[Reply]:
    """Wait for replies, and take them out. A failure comes last, so that no answer is lost to it."""
    done = wait(in_flight, return_when=FIRST_COMPLETED).done
    if any(future.exception() for future in done):
        done = wait(in_flight, timeout=LAST_REPLIES_WAIT).done
    for future in sorted(done, key=lambda future: (future.exception() is not None, in_flight[future])):
        del in_flight[future]
        yield future.result()


def _check_one_model(model: str, url: httpx.URL, access: Access) -> None:
    """A run names `model`, so no other may be asked."""
    for name, value in [*access.body.items(), *url.params.multi_items()]:
        if name.lower() in MODEL_FIELDS and value not in (model, [model], [], None):
            raise InputError(f"The field {name!r} asks for a model other than --model: name the one to test there.")
    if "model" in access.drop:
        raise InputError("--drop model would let the server choose who answers: name the one to test with --model.")


def _routing(url: httpx.URL, headers: dict[str, str], access: Access) -> dict[str, Any]:
    query = without_credentials({name: url.params.get_list(name) for name in url.params})
    parts = {
        "query": {name: values for name, values in query.items() if values},
        "headers": without_credentials(headers),
        "body": without_credentials({name: value for name, value in access.body.items() if not is_storable(value)}),
    }
    return {name: part for name, part in parts.items() if part}


def _harmless_like(query: Query) -> Query:
    """The same settings on something that no filter minds. The picture is random, so that it is no signature."""
    from PIL import Image

    from sif.inputs.photos import encode

    if not query.image:
        return replace(query, prompt="Hello.", before=())
    size = (random.randrange(224, 448), random.randrange(224, 448))
    picture = Image.frombytes("RGB", (3, 3), os.urandom(27)).resize(size, Image.Resampling.BICUBIC)
    return replace(query, prompt="Describe this image.", image=encode(picture), media_type="image/png", before=())
