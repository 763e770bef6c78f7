"""A local model as a responder."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from sif.inputs.photos import decode
from sif.local.batches import in_batches
from sif.local.chat import after_thinking
from sif.local.vlm import VLM, Inputs
from sif.responders.base import Query, Replies, Reply, Turn

log = logging.getLogger(__name__)

BATCH = 8  # the fewest answers that can give `derived`, so a true copy is asked no more than it must be
CPU_TILES = 40
THINKING_TOKENS = 2048  # beyond the answer's own, for a model whose thinking cannot be turned off


@dataclass
class LocalResponder:
    """Answers as a server would. A model that must think does so, and only what it says afterwards is its answer."""

    vlm: VLM
    batch: int = BATCH
    _has_warned: bool = False

    def answer(self, queries: Iterable[Query]) -> Replies:
        """Yield the replies a batch at a time."""
        yield from in_batches(queries, self.vlm.batch_that_fits(self.batch, CPU_TILES), self._answer_batch)

    def _answer_batch(self, batch: list[Query]) -> list[Reply]:
        replies = []
        for _, alike in groupby(sorted(batch, key=_form), _form):
            queries = list(alike)
            first = queries[0]
            images = [decode(query.image) for query in queries if query.image]
            inputs = self.vlm.encode([query.prompt for query in queries], images, first.before)
            texts = self.vlm.decode(self._visible_answers(inputs, first))
            replies += [Reply(queries[row // first.samples].index, text) for row, text in enumerate(texts)]
        return replies

    def _visible_answers(self, inputs: Inputs, query: Query) -> list[list[int]]:
        vlm = self.vlm
        generate = partial(vlm.generate, temperature=query.temperature, top_p=query.top_p, samples=query.samples)
        if not vlm.chat.opens_thinking:
            answers = generate(inputs, query.max_tokens)
            if not any(map(vlm.is_thinking, answers)):
                return answers
        if not self._has_warned:
            log.warning("This model thinks before it answers, which is slow. Only what it says afterwards is scored.")
            self._has_warned = True
        answers = generate(inputs, query.max_tokens + THINKING_TOKENS)
        return [self._without_thinking(answer)[: query.max_tokens] for answer in answers]

    def _without_thinking(self, answer: list[int]) -> list[int]:
        if not self.vlm.is_thinking(answer):
            return answer
        whole = self.vlm.tokenizer.decode(answer, skip_special_tokens=False)
        return self.vlm.tokenize(after_thinking(whole))


def _form(query: Query) -> tuple[bool, tuple[Turn, ...], int, float, float, int]:
    """Queries that agree in this are generated together."""
    return bool(query.image), query.before, query.max_tokens, query.temperature, query.top_p, query.samples
