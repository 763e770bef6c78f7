"""The one loop that puts a set's triggers to a responder, and the choice of that responder."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from sif.detection.records import Identity, TargetRule
from sif.errors import InputError, require_extra
from sif.files import StrPath
from sif.responders.api.access import Access
from sif.responders.base import ANSWER_TOKENS, Query, Responder
from sif.store.sets import FingerprintSet
from sif.store.transcript import Transcript


def is_url(name: str) -> bool:
    return "://" in name


def open_responder(
    name: StrPath,
    model: str | None,
    processor: Mapping[str, Any] | None,
    access: Access | None,
    *,
    known_only: bool = False,
    batch: int | None = None,
) -> tuple[Identity, Responder]:
    name = os.fspath(name)
    if is_url(name):
        from sif.responders.api.client import Endpoint

        if processor:
            raise InputError("--processor is for local models: a server runs its own.")
        endpoint = Endpoint(name, model, access or Access())
        return endpoint.who, endpoint
    if model or access not in (None, Access()):
        raise InputError("--model and the request options are for servers: begin the URL with http:// or https://.")
    require_extra("local", "A local model")
    from sif.local.responder import BATCH, LocalResponder
    from sif.local.vlm import VLM

    vlm = VLM.load(name, processor, known_only=known_only)
    return vlm.identity(name), LocalResponder(vlm, batch or BATCH)


def query_for(fingerprints: FingerprintSet, index: int) -> Query:
    rule = fingerprints.manifest.rule
    max_tokens = rule.max_tokens if isinstance(rule, TargetRule) else ANSWER_TOKENS
    template = fingerprints.manifest.making.source.template
    prompt = fingerprints.triggers[index].prompt
    return Query(index, prompt, fingerprints.image(index), max_tokens=max_tokens, template=template)


def question(
    fingerprints: FingerprintSet,
    responder: Responder,
    transcript: Transcript,
    on_asking: Callable[[int], None] = lambda count: None,
) -> Generator[str, None, None]:
    """Yield an answer for each trigger in order, empty if there is none. Each is stored as soon as it arrives.

    What the transcript already holds is not asked again. Close the generator to stop asking.
    """
    triggers, answers = fingerprints.triggers, transcript.answers
    durable = transcript.header.who.kind != "sheet"  # a sheet can be read again
    turned_down = set()

    def queries() -> Iterator[Query]:
        # A gap may be a trigger that the server turns down, which must not be mistaken for a wrong setting.
        fresh = max(answers, default=-1) + 1
        for index in sorted(range(len(triggers)), key=lambda index: index != fresh):
            if index not in answers:
                on_asking(index + 1)
                yield query_for(fingerprints, index)

    with closing(responder.answer(queries())) as replies:
        for index in range(len(triggers)):
            while index not in answers and index not in turned_down:
                reply = next(replies)
                if reply.text is None:
                    turned_down.add(reply.index)
                else:
                    trigger = triggers[reply.index]
                    transcript.add(reply.index, trigger.prompt, trigger.image, reply.text, durable=durable)
            yield answers[index].text if index in answers else ""
