"""Putting a set's triggers to a suspect, with each answer stored as it arrives."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from sif.detection.records import TargetRule
from sif.responders.asking import ask
from sif.responders.base import ANSWER_TOKENS, Query, Reply
from sif.store.transcript import Transcript
from sif.store.triggers import TriggerStore
from sif.verification.suspect import Suspect


def query_for(store: TriggerStore, index: int, suffix: str = "") -> Query:
    """The query that puts this trigger."""
    max_tokens = store.rule.max_tokens if isinstance(store.rule, TargetRule) else ANSWER_TOKENS
    prompt = store.triggers[index].prompt + suffix
    return Query(index, prompt, store.image(index), max_tokens=max_tokens, template=store.made_for.template)


def question(
    store: TriggerStore, suspect: Suspect, transcript: Transcript, on_sent: Callable[[int], None]
) -> Generator[str, None, None]:
    """Yield an answer for each trigger in order, empty if there is none. Close the generator to stop asking.

    What the transcript holds is not asked again. `on_sent` is told how many triggers have been sent, once any is
    answered: a request that met a wrong setting was no test.
    """
    is_live = suspect.answered is None
    count = suspect.answered or len(store.triggers)
    # A gap may be a trigger that the server turns down. Asked first, it would look like a wrong setting.
    fresh = transcript.length
    unasked = sorted(set(range(count)) - transcript.answers.keys(), key=lambda index: (index != fresh, index))
    sent = 0

    def queries() -> Iterator[Query]:
        nonlocal sent
        for index in unasked:
            sent = max(sent, index + 1)
            if transcript.answers and is_live:
                on_sent(sent)
            yield query_for(store, index, suspect.who.suffix)

    def keep(reply: Reply) -> None:
        if reply.text is not None:
            trigger = store.triggers[reply.index]
            if is_live:
                on_sent(sent)
            transcript.add(reply.index, trigger.prompt, trigger.image, reply.text, reply.receipt, durable=is_live)

    stored = [Reply(index, answer.text) for index, answer in transcript.answers.items()]
    with closing(ask(suspect.responder, queries(), stored, keep)) as answered:
        for replies in answered:
            yield replies[0].text or ""
