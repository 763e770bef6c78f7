"""A local model as a responder."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from sif.asking.responder import Query, Replies, Reply
from sif.local.batches import in_batches
from sif.local.vlm import VLM
from sif.photos import decode

BATCH = 8  # the fewest answers that can give `derived`, so a true copy is asked no more than it must be
CPU_TILES = 40


@dataclass(frozen=True)
class LocalResponder:
    vlm: VLM
    batch: int = BATCH

    def answer(self, queries: Iterable[Query]) -> Replies:
        yield from in_batches(queries, self.vlm.batch_that_fits(self.batch, CPU_TILES), self._answer_batch)

    def _answer_batch(self, batch: list[Query]) -> list[Reply]:
        replies = []
        for (system, max_tokens, temperature, top_p, samples), alike in groupby(batch, _decoding):
            queries = list(alike)
            inputs = self.vlm.encode([query.prompt for query in queries], [decode(q.image) for q in queries], system)
            answers = self.vlm.generate(inputs, max_tokens, temperature=temperature, top_p=top_p, samples=samples)
            replies += [Reply(queries[row // samples].index, text) for row, text in enumerate(self.vlm.decode(answers))]
        return replies


def _decoding(query: Query) -> tuple[str | None, int, float, float, int]:
    return query.system, query.max_tokens, query.temperature, query.top_p, query.samples
