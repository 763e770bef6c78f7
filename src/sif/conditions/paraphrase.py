"""A thief who has another model rewrite each answer."""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from sif.responders.asking import answers_to
from sif.responders.base import Query, Replies, Reply, Responder

PARAPHRASE_PROMPT = "Paraphrase this sentence, using different words: {text}"
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


@dataclass(frozen=True)
class Paraphrased:
    """Rewrites answers a sentence at a time, so that a small model cannot sum them up instead."""

    inner: Responder
    writer: Responder
    prompt: str = PARAPHRASE_PROMPT

    def answer(self, queries: Iterable[Query]) -> Replies:
        """All the inner responder's answers are taken first, so that the writer gets full batches."""
        with closing(self.inner.answer(queries)) as answers:
            replies = list(answers)
        distinct = {sentence for reply in replies for sentence in _sentences(reply)}
        shortest_first = sorted(distinct, key=lambda sentence: (len(sentence), sentence))
        requests = (self._request(index, sentence) for index, sentence in enumerate(shortest_first))
        rewritten = dict(zip(shortest_first, answers_to(self.writer, requests), strict=True))
        for reply in replies:
            text = " ".join(rewritten[sentence].strip() for sentence in _sentences(reply))
            yield Reply(reply.index, None if reply.text is None else text)

    def _request(self, index: int, sentence: str) -> Query:
        return Query(index, self.prompt.replace("{text}", sentence), b"", temperature=1, top_p=0.75, max_tokens=80)


def _sentences(reply: Reply) -> list[str]:
    return [part for part in SENTENCE_END.split(reply.text or "") if part.strip()]
